"""The `semlink` extension to SigMF. Its version is `FORMAT`."""

import hashlib
import json
import zlib
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from semlink.captures.iq import DATA, META, Natural
from semlink.phy.modem import layout
from semlink.phy.modem.layout import Header
from semlink.phy.radio.settings import PlutoSettings, SoftwareSettings

FORMAT = 1
DECLARATION = {"name": "semlink", "version": f"{FORMAT}.0.0", "optional": True}
NAME, SENT, JOURNAL, MODELS = "capture", "sent", ".journal", "models"
FILES = (NAME + META, NAME + DATA, NAME + JOURNAL, SENT + META, SENT + DATA)
MODEM = {
    "fft": layout.FFT,
    "prefix": layout.PREFIX,
    "subcarriers": len(layout.CARRIERS),
    "pilots_per_symbol": layout.PILOTS_PER_ROW,
    "preamble_symbols": layout.PREAMBLE_ROWS,
    "header_symbols": layout.HEAD_ROWS - layout.PREAMBLE_ROWS,
}
MAX_FRAMES = 400_000  # whose annotations fit in MAX_METADATA_BYTES

SnrCdb = Annotated[int, Field(ge=-5000, le=10_000)]
TooLarge = tuple[Natural, Natural, list[Natural]]
"""A scheme's number, a k, and the images that it could not fit."""


def _whole(value: Any) -> Any:
    """JSON has one kind of number, and other tools rewrite 4000000.0 as 4000000, or back."""
    if isinstance(value, dict):
        return {name: _whole(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_whole(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


Tables = Annotated[dict[str, Any], BeforeValidator(_whole)]


class _Fields(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda name: (
            f"{'core' if name.startswith('sample_') else 'semlink'}:{name}"
        ),
        populate_by_name=True,
        frozen=True,
        allow_inf_nan=False,
    )

    def stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def _canonical(self, *left_out: str) -> bytes:
        values = self.model_dump(mode="json", exclude=set(left_out))
        return json.dumps(_whole(values), sort_keys=True).encode()


class About(_Fields):
    """The fields in `global`."""

    format: Literal[1] = 1
    modem: dict[str, int] = MODEM
    link: Tables
    radio: dict[str, str]
    """Its settings as read back."""
    emulated: bool
    snr_cdb: Annotated[list[SnrCdb], Field(min_length=1)]
    """The sweep's SNRs, in hundredths of a decibel."""
    run: Tables
    """The experiment, the models' hashes and the images' labels."""
    sha256: str = ""
    """Of the fields above."""
    too_large: list[TooLarge] = []
    finished: bool = False

    def digest(self) -> str:
        return hashlib.sha256(self._canonical("sha256", "too_large", "finished")).hexdigest()

    def settings(self) -> SoftwareSettings | PlutoSettings:
        kind = PlutoSettings if self.link.get("kind") == "pluto" else SoftwareSettings
        return kind.model_validate(self.link)


class Note(_Fields):
    """One frame's annotation. Its samples are all that the receiver was given for it."""

    sample_start: Natural
    sample_count: Annotated[Natural, Field(le=2**24)]
    experiment: Natural
    number: Natural
    scheme: Natural
    k: Natural
    first_image: Natural
    images: Natural
    snr_cdb: SnrCdb
    fault: Annotated[str, Field(max_length=40)]
    emulated: bool
    add_noise: bool
    tx_gain_db: float | None = None
    rx_gain_db: float | None = None
    sent_start: Natural | None = None
    """Where its `images` × `k` symbols stand in the recording `sent`."""
    peak: Annotated[Natural, Field(le=2048)]
    """The largest converter code, by which the codes are known again after any rescaling."""
    crc32: int = 0

    @property
    def header(self) -> Header:
        return Header(*(getattr(self, name) for name in Header._fields))

    def checksum(self, codes: NDArray[np.int16]) -> int:
        """Of the annotation and its samples."""
        return zlib.crc32(codes.data, zlib.crc32(self._canonical("crc32", "sample_start")))
