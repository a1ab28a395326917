"""Reads anyone's IQ: SigMF in any datatype, its archives, and raw files."""

import hashlib
import json
import os
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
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
MAX_CHANNELS = 1024

_PIECE_BYTES = 2**22
_DATATYPE = r"[cr](([iu]8(_[lb]e)?)|(f32|f64|[iu]16|[iu]32)_[lb]e)"

Natural = Annotated[int, Field(ge=0, lt=2**63)]


class _Core(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: f"core:{name}", allow_inf_nan=False)


class _Global(_Core):
    datatype: str
    sample_rate: Annotated[float, Field(ge=1e-9, le=1e12)] | None = None
    num_channels: Annotated[int, Field(ge=1, le=MAX_CHANNELS)] = 1
    offset: Natural = 0
    trailing_bytes: Natural = 0
    dataset: str | None = None
    sha512: str | None = None
    description: str | None = None
    metadata_only: bool = False


class _Segment(_Core):
    sample_start: Natural = 0
    header_bytes: Natural = 0
    frequency: Annotated[float, Field(ge=-1e12, le=1e12)] | None = None


class _Span(_Core):
    sample_start: Natural = 0
    sample_count: Natural = 0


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
        segments = sorted(parsed.captures, key=lambda segment: segment.sample_start) or [_Segment()]
        self.frequency_hz = segments[0].frequency
        """That of the first segment."""
        # Indices count from core:offset. The sigmf library counts segments' from the file's start.
        first = self.core.offset if segments[0].sample_start >= self.core.offset else 0
        size = max(0, data.seek(0, 2) - self.core.trailing_bytes)
        self._starts: list[int] = []
        self._skipped = [0]
        for segment in segments:
            start, header = segment.sample_start - first, segment.header_bytes
            if header and start * self._stride < size:  # else it lies past the end of the file
                self._starts.append(start)
                self._skipped.append(self._skipped[-1] + header)
                size = max(start * self._stride, size - header)
        self.samples, self.spare_bytes = divmod(size, self._stride)

    def read(self, start: int, count: int, channel: int = 0) -> NDArray[np.complex64]:
        """Up to `count` samples. Integers are scaled so that full scale is 1."""
        pieces, end = [], min(start + count, self.samples)
        while start < end:
            headers = bisect_right(self._starts, start)
            ends = end, start + _PIECE_BYTES // self._stride, *self._starts[headers : headers + 1]
            self._data.seek(self._skipped[headers] + start * self._stride)
            pieces.append(
                self._values(self._data.read((min(ends) - start) * self._stride), channel)
            )
            start = min(ends)
        return pieces[0] if len(pieces) == 1 else np.concatenate([self._values(b"", 0), *pieces])

    @np.errstate(over="ignore", invalid="ignore")
    def _values(self, content: bytes, channel: int) -> NDArray[np.complex64]:
        stored = np.frombuffer(content, self._type["component_dtype"])
        stored = stored.reshape(-1, self.core.num_channels, 1 + self.is_complex)[:, channel]
        half = 2.0 ** (8 * stored.itemsize - 1)
        values = (stored - half if self._type["is_unsigned"] else stored).astype(np.float32, "C")
        if self._type["is_fixedpoint"]:
            values *= np.float32(1 / half)
        return (values.view if self.is_complex else values.astype)(np.complex64)[:, 0]

    def annotations_past_end(self) -> int:
        """How many reach past the last sample. Those with no valid place are not counted."""
        count = 0
        for entry in self.annotations:
            with suppress(ValidationError):
                span = _Span.model_validate(entry)
                count += span.sample_start + span.sample_count > self.core.offset + self.samples
        return count

    def needed_extensions(self) -> list[str]:
        """Other people's extensions that the metadata says a reader must support."""
        declared = self.metadata["global"].get("core:extensions")
        return [
            f"{one.get('name')!r:.40}"
            for one in (declared if isinstance(declared, list) else [])
            if isinstance(one, dict) and one.get("optional") is False
        ]

    def matches_checksum(self) -> bool:
        """True also if the metadata has none."""
        if not self.core.sha512:
            return True
        self._data.seek(0)
        digest = hashlib.sha512()
        while piece := self._data.read(_PIECE_BYTES):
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
    packed = path.suffix.lower() in ARCHIVES
    with ExitStack() as stack:
        if datatype:
            if packed or path.suffix.lower() == META:
                raise InputError(f"--format is for raw samples, which {path} is not; leave it out")
            folder, name, dataset = on_disk(path.parent, path.name), path.name, path.name
            metadata: Any = {"global": {"core:datatype": datatype}}
        else:
            given = path.name
            if packed:
                folder, name = stack.enter_context(in_archive(path, partial(_only, path)))
            else:
                path = path if path.suffix.lower() == META else _metadata_of(path)
                folder, name = on_disk(path.parent, path.name, given), path.name
            metadata = _json(path, read_metadata(path, folder, name))
            dataset = _dataset(path, _parsed(path, metadata).core, folder, name)
            if not packed and given not in (name, dataset):
                raise InputError(
                    f"{path} describes {dataset!r:.80}, not {given!r}; for raw samples, give "
                    "--format and --rate"
                )
        if sample_rate_hz is not None:
            metadata["global"]["core:sample_rate"] = sample_rate_hz
        data = stack.enter_context(folder.open(dataset))
        yield Recording(path, metadata, data, folder, PurePosixPath(name).stem)


def read_metadata(path: Path, folder: Folder, name: str) -> bytes:
    """A file of the recording at `path`. One above the limit is refused unread."""
    if (size := folder.size(name)) > MAX_METADATA_BYTES:
        raise InputError(
            f"{path}: {name!r:.80} has {size:,} bytes, above the limit of "
            f"{MAX_METADATA_BYTES >> 20} MiB for metadata"
        )
    with folder.open(name) as file:
        return file.read()


def _located(path: Path) -> Path:
    if not os.path.exists(path):  # noqa: PTH110, since this one never raises
        if not os.path.exists(whole := f"{path}{META}"):  # noqa: PTH110
            raise InputError(f"{path} is missing")
        return Path(whole)
    if not path.is_dir():
        return path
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
    if not path.with_suffix(META).exists():
        raise InputError(
            f"{path} has no {path.with_suffix(META).name} beside it; rename the two files alike "
            "or, for raw samples, give --format (such as ci16_le) and --rate"
        )
    return path.with_suffix(META)


def _dataset(path: Path, core: _Global, folder: Folder, name: str) -> str:
    """The name of the samples' file."""
    dataset = core.dataset or PurePosixPath(name).stem + DATA
    try:
        folder.size(dataset)
    except InputError as error:
        if core.metadata_only:
            raise InputError(f"{path} comes with no samples: it is core:metadata_only") from None
        why = "gives it as core:dataset" if core.dataset else "needs samples of the same name"
        raise InputError(f"{error}; {name!r:.80} {why}") from None
    return dataset


def _json(path: Path, content: bytes) -> Any:
    try:
        metadata = json.loads(content)
        json.dumps(metadata, ensure_ascii=False).encode()  # "\ud800" is JSON, and no character
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save its metadata as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: its metadata is not JSON ({error})") from None
    return metadata


def _parsed(path: Path, metadata: Any) -> _Metadata:
    try:
        return _Metadata.model_validate(metadata)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"])) or "the metadata"
        value = "" if isinstance(fault["input"], dict | list) else f" = {fault['input']!r:.40}"
        raise InputError(f"{path} is not valid SigMF: {key}{value}: {fault['msg']}") from None


def _only(archive: Path, members: list[PurePosixPath]) -> PurePosixPath:
    names = [name for name in members if name.suffix == META and not name.name.startswith(".")]
    names = [name for name in names if name.stem != "sent"] or names
    if len(names) != 1:
        raise InputError(f"{archive} holds {len(names)} recordings; unpack it and name one")
    return names[0]
