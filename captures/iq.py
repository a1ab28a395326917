"""Reads anyone's IQ: SigMF in any datatype, its archives, and raw files."""

import hashlib
import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path, PurePosixPath
from typing import IO, Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from sigmf.sigmffile import dtype_info

from semlink.captures.folders import ARCHIVES, Folder, in_archive, on_disk
from semlink.phy.errors import InputError

META, DATA = ".sigmf-meta", ".sigmf-data"
MAX_METADATA_BYTES = 256 * 2**20

_DATATYPE = r"[cr](([iu]8(_[lb]e)?)|(f32|f64|[iu]16|[iu]32)_[lb]e)"

Natural = Annotated[int, Field(ge=0)]


class _Core(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: f"core:{name}", allow_inf_nan=False)


class _Global(_Core):
    datatype: str
    sample_rate: Annotated[float, Field(gt=0)] | None = None
    num_channels: Annotated[int, Field(ge=1, le=1024)] = 1
    offset: Natural = 0
    trailing_bytes: Natural = 0
    dataset: str | None = None
    sha512: str | None = None
    description: str = ""


class _Segment(_Core):
    sample_start: Natural = 0
    header_bytes: Natural = 0
    frequency: float | None = None


class _Metadata(BaseModel):
    core: _Global = Field(alias="global")
    captures: list[_Segment] = []
    annotations: list[dict[str, Any]] = []


class Recording:
    """Samples in an open file, and their SigMF metadata."""

    def __init__(
        self, path: Path, metadata: dict[str, Any], data: IO[bytes], folder: Folder, name: str
    ) -> None:
        self.path, self.metadata, self._data = path, metadata, data
        self.folder, self.name = folder, name
        parsed = _parsed(path, metadata)
        self.core, self.annotations = parsed.core, parsed.annotations
        if not re.fullmatch(_DATATYPE, self.core.datatype):
            raise InputError(
                f"{path}: {self.core.datatype!r:.40} is not a SigMF datatype, such as ci16_le, "
                "cf32_le or cu8"
            )
        self._type = dtype_info(self.core.datatype)
        self.is_complex: bool = self._type["is_complex"]
        self._stride: int = self._type["sample_size"] * self.core.num_channels
        self.frequency_hz = parsed.captures[0].frequency if parsed.captures else None
        headed = [segment for segment in parsed.captures if segment.header_bytes]
        self._starts = [max(0, segment.sample_start - self.core.offset) for segment in headed]
        self._skipped = [0, *accumulate(segment.header_bytes for segment in headed)]
        size = max(0, data.seek(0, 2) - self._skipped[-1] - self.core.trailing_bytes)
        self.samples, self.spare_bytes = divmod(size, self._stride)

    def read(self, start: int, count: int, channel: int = 0) -> NDArray[np.complex64]:
        """Up to `count` samples. Integers are scaled so that full scale is 1."""
        pieces, end = [], min(start + count, self.samples)
        while start < end:
            headers = bisect_right(self._starts, start)
            stop = min([end, *self._starts[headers : headers + 1]])
            self._data.seek(self._skipped[headers] + start * self._stride)
            pieces.append(self._data.read((stop - start) * self._stride))
            start = stop
        stored = np.frombuffer(b"".join(pieces), self._type["component_dtype"])
        stored = stored.reshape(-1, self.core.num_channels, 1 + self.is_complex)[:, channel]
        half = 2.0 ** (8 * stored.itemsize - 1)
        values = (stored - half if self._type["is_unsigned"] else stored).astype(np.float32, "C")
        if self._type["is_fixedpoint"]:
            values *= np.float32(1 / half)
        return (values.view if self.is_complex else values.astype)(np.complex64)[:, 0]

    def matches_checksum(self) -> bool:
        """True also if the metadata has none."""
        if not self.core.sha512:
            return True
        self._data.seek(0)
        digest = hashlib.sha512()
        while piece := self._data.read(2**22):
            digest.update(piece)
        return digest.hexdigest() == self.core.sha512.lower()


@contextmanager
def open_recording(
    path: str | Path, datatype: str | None = None, sample_rate_hz: float | None = None
) -> Iterator[Recording]:
    """Open either of a recording's files, an archive, or a folder that holds a capture.

    A raw file needs a SigMF `datatype`. `sample_rate_hz` replaces the metadata's.
    """
    path = _located(Path(path))
    with ExitStack() as stack:
        try:
            if datatype:
                folder, name = on_disk(path.parent), path.name
                metadata: Any = {"global": {"core:datatype": datatype}}
                data: IO[bytes] = stack.enter_context(path.open("rb"))
            else:
                if path.suffix.lower() in ARCHIVES:
                    folder, name = stack.enter_context(in_archive(path, partial(_only, path)))
                else:
                    path = path if path.suffix == META else _metadata_of(path)
                    folder, name = on_disk(path.parent), path.name
                with path.open("rb") if path.suffix == META else folder.open(name) as file:
                    metadata = _json(path, file)
                dataset = _parsed(path, metadata).core.dataset or name.removesuffix(META) + DATA
                data = stack.enter_context(folder.open(dataset))
            if sample_rate_hz is not None:
                metadata["global"]["core:sample_rate"] = sample_rate_hz
            recording = Recording(path, metadata, data, folder, name.removesuffix(META))
        except FileNotFoundError as error:
            raise InputError(f"{error.filename} is missing") from None
        yield recording


def _located(path: Path) -> Path:
    if not path.is_dir():
        return path.with_name(path.name + META) if not path.suffix and not path.exists() else path
    for folder in (path, path / "captures"):
        found = [
            p for p in sorted(folder.glob("[!.]*.sigmf*")) if p.name.endswith((META, *ARCHIVES))
        ]
        found = [p for p in found if p.name != f"sent{META}"]
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(f"{folder} has {len(found)} recordings; name one, such as {found[0]}")
    raise InputError(f"{path} holds no SigMF recording; a run makes one with link.record = true")


def _metadata_of(path: Path) -> Path:
    if path.stat() and not path.with_suffix(META).exists():
        raise InputError(
            f"{path} has no {META} file beside it; for raw samples, give --format (such as "
            "ci16_le) and --rate"
        )
    return path.with_suffix(META)


def _json(path: Path, file: IO[bytes]) -> Any:
    if file.seek(0, 2) > MAX_METADATA_BYTES:
        raise InputError(f"{path} has over {MAX_METADATA_BYTES >> 20} MiB of metadata")
    file.seek(0)
    try:
        return json.load(file)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: its metadata is not JSON ({error})") from None


def _parsed(path: Path, metadata: Any) -> _Metadata:
    try:
        return _Metadata.model_validate(metadata)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"])) or "the metadata"
        raise InputError(f"{path} is not valid SigMF: {key}: {fault['msg']}") from None


def _only(archive: Path, members: list[PurePosixPath]) -> PurePosixPath:
    names = [name for name in members if name.suffix == META and not name.name.startswith(".")]
    names = [name for name in names if name.stem != "sent"] or names
    if len(names) != 1:
        raise InputError(f"{archive} holds {len(names)} recordings; unpack it and name one")
    return names[0]
