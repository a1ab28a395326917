"""What a finished run stores, and how it is written and read back."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from semlink.phy.errors import InputError
from semlink.phy.files import write_bytes
from semlink.phy.settings import Settings
from semlink.semantic.storage import read_versioned
from semlink.testbed.datasets.settings import MAX_SIDE
from semlink.testbed.readers import reading

if TYPE_CHECKING:
    import pyarrow

RECORD, RESULTS, PAIRS, SAMPLES = "run.json", "results.csv", "pairs.csv", "samples.npz"

_Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Command = Literal["run", "rx", "replay"]
Arrays = dict[str, NDArray[Any]]

# A spreadsheet runs a cell that starts with one of the first six; the last marks it as text.
_NEEDS_MARK = ("=", "+", "-", "@", "\t", "\r", "'")


class Fate(IntEnum):
    """What the link did with an image at a point."""

    PENDING = 0
    CARRIED = 1
    FRAME_LOST = 2
    NOT_RECORDED = 3


class SchemeRecord(Settings):
    """Where a scheme's results come from."""

    kind: str | None = None
    model: str
    sha256: dict[str, str]
    coder: Literal["labelled", "label-free"] | None = None
    teacher: str | None = None
    """Of SC-GIR's encoder, or else of the classifier."""
    judge: str | None = None
    """The model whose classifier judged a rival's pictures."""
    decoder: str | None = None
    iterations: int | None = None
    header: Literal["shared", "sent"] | None = None
    pairs: tuple[str, ...] = ()
    framework: Literal["torch", "tensorflow"] | None = None
    sends: tuple[float, ...] | None = None
    decides: tuple[float, ...] | None = None
    """These two sum up what a user's encoder and decoder make of fixed patterns."""


def alike(ours: Sequence[float] | None, theirs: Sequence[float] | None) -> bool:
    """Whether two `sends`, or two `decides`, differ by no more than hosts' rounding."""
    ours, theirs = ours or (), theirs or ()
    return len(ours) == len(theirs) and np.allclose(ours, theirs, rtol=0, atol=0.02)


class Record(Settings):
    """`run.json`: the resolved experiment, with versions and hashes. Its `format` is the version
    of the whole folder."""

    format: Literal[1] = 1
    command: Command = "run"
    finished: bool = False
    experiment: dict[str, Any]
    versions: dict[str, str]
    data: str
    data_sha256: str
    image_shape: tuple[_Side, _Side, _Side]
    classes: tuple[str, ...]
    schemes: dict[str, SchemeRecord]
    capture_sha256: str | None = None
    """Of the capture that was replayed."""
    radio: dict[str, str] | None = None
    """What the radios were, and their settings as read back."""
    notes: tuple[str, ...] = ()
    """What went wrong on the way: lost frames, SNRs out of reach, damage to a capture."""


class Row(BaseModel):
    """One scheme at one point: a line of `results.csv`."""

    model_config = ConfigDict(frozen=True)

    scheme: str
    link: str
    radio: Literal["real", "emulated"] | None = None
    channel: str
    csi: str
    k: int
    pilots: int
    ratio: float
    snr_db: float
    measured_snr_db: float | None = None
    images: int
    delivered: int
    lost_too_large: int
    lost_in_channel: int
    lost_in_radio: int
    accuracy: float
    accuracy_low: float
    accuracy_high: float
    f1_macro: float
    accuracy_delivered: float | None = None
    accuracy_guessing: float
    miou: float | None = None
    miou_low: float | None = None
    miou_high: float | None = None
    psnr_db: float | None = None
    psnr_mean_db: float | None = None
    airtime_s: float
    model: str
    coder: str | None = None
    teacher: str | None = None
    pair: str | None = None
    decoder: str | None = None
    frames: int | None = None
    frames_lost: int | None = None
    evm: float | None = None
    offset_hz: float | None = None
    clipped: int | None = None
    added_noise: float | None = None


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    record: Record
    rows: list[Row]
    samples: Arrays
    """The first images, with what each scheme sent and made of them at a few points."""

    @property
    def table(self) -> "pyarrow.Table":
        """`results.csv`, by column; `.to_pandas()` and `.to_pydict()` convert it."""
        import pyarrow

        return pyarrow.Table.from_pylist([row.model_dump() for row in self.rows])

    def __repr__(self) -> str:
        """The table that the command prints."""
        from semlink.testbed.report.table import table_text

        return table_text(self)


def write_record(folder: Path, record: Record) -> None:
    write_bytes(folder / RECORD, record.model_dump_json(indent=1).encode() + b"\n")


def read_record(folder: Path) -> Record:
    return read_versioned(Record, folder / RECORD)


def write_rows(path: Path, rows: Sequence[Row]) -> None:
    write_table(path, Row.model_fields, (row.model_dump().values() for row in rows))


def write_table(path: Path, names: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(names)
    for row in rows:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(_NEEDS_MARK) else cell
            for cell in row
        )
    write_bytes(path, text.getvalue().encode())


def read_rows(path: Path) -> list[Row]:
    rows = []
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            for line in csv.DictReader(file):
                cells = {key: cell.removeprefix("'") for key, cell in line.items() if key and cell}
                rows.append(Row.model_validate(cells))
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(
                f"{path} is damaged: line {len(rows) + 2}, {fault['loc'][0]}: {fault['msg']}"
            ) from None
        except (UnicodeDecodeError, csv.Error) as error:
            raise InputError(f"{path} is damaged: {error}") from None
    return rows


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    content = io.BytesIO()
    np.savez_compressed(content, allow_pickle=False, **arrays)
    write_bytes(path, content.getvalue())


def read_arrays(path: Path) -> Arrays:
    with reading(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        return dict(arrays)


def open_run(folder: str | Path) -> Run:
    """Read a finished run's folder."""
    folder = Path(folder)
    if not (folder / RECORD).is_file():
        raise InputError(f"{folder} is not a run's folder: it has no {RECORD}")
    record = read_record(folder)
    if not record.finished:
        raise InputError(f"{folder} is unfinished; run its experiment again to resume it")
    rows = read_rows(folder / RESULTS)
    if not rows or not {row.scheme for row in rows} <= set(record.schemes):
        raise InputError(f"{folder / RESULTS} is damaged: its schemes are not those in {RECORD}")
    return Run(folder, record, rows, read_arrays(folder / SAMPLES))
