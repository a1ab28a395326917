"""A run's folder: which to use, what may be replaced in it, and the batches done so far."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from semlink.captures.extension import FILES, MODELS
from semlink.phy.errors import InputError
from semlink.phy.files import locked
from semlink.testbed.report.names import numbered, report_files
from semlink.testbed.results import (
    PAIRS,
    RECORD,
    RESULTS,
    SAMPLES,
    Arrays,
    Record,
    read_arrays,
    read_record,
    write_arrays,
    write_record,
)

EXPERIMENT, PREDICTIONS, FRAMES = "experiment.toml", "predictions.npz", "frames.csv"
CAPTURES, IOU = "captures", "iou.csv"
_UNFINISHED = "unfinished-batches"


@contextmanager
def claim(record: Record, out: str | Path | None, overwrite: bool) -> Iterator[Path]:
    """Hold `out`, if it may be used; or the first of runs/NAME, runs/NAME-2 ... that may."""
    if out is not None and Path(out).exists() and not Path(out).is_dir():
        raise InputError(f"{out} is a file; --out needs a folder")
    folders = numbered(Path("runs"), record.experiment["name"]) if out is None else [Path(out)]
    for folder in folders:
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(folder))
                if not overwrite and (reason := _obstacle(folder, record)):
                    raise InputError(f"{folder} {reason}; choose another --out, or add --overwrite")
            except InputError:
                if out is None:
                    continue
                raise
            yield folder
            return


def begin(folder: Path, record: Record, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Mark the folder as holding this unfinished run, which reads `inputs`."""
    if overwrite:
        captures = (folder / CAPTURES).resolve()
        for path in inputs:
            if path.resolve().is_relative_to(captures):
                raise InputError(f"--overwrite would delete {path}; choose another --out")
        if captures.exists() and not (folder / RECORD).exists():
            raise InputError(f"{captures} is not a run's, and is kept; choose another --out")
        discard_batches(folder)
        discard_captures(folder)
    write_record(folder, record)
    for path in _outputs(folder):
        path.unlink(missing_ok=True)


def saved_batches(folder: Path) -> Iterator[Arrays]:
    """The batches of an interrupted run, up to the first that is missing or damaged."""
    first = 0
    while True:
        try:
            batch = read_arrays(folder / _UNFINISHED / f"{first}.npz")
        except InputError:
            return
        yield batch
        first += len(batch["labels"])


def save_batch(folder: Path, first: int, batch: Arrays) -> None:
    write_arrays(folder / _UNFINISHED / f"{first}.npz", batch)


def discard_batches(folder: Path) -> None:
    if (folder / _UNFINISHED).exists():
        shutil.rmtree(folder / _UNFINISHED)


def discard_captures(folder: Path) -> None:
    """Only what a recorder writes: files that a user has put beside them stay."""
    captures = folder / CAPTURES
    if (captures / MODELS).exists():
        shutil.rmtree(captures / MODELS)
    for name in FILES:
        (captures / name).unlink(missing_ok=True)
    if captures.exists() and not any(captures.iterdir()):
        captures.rmdir()


def _outputs(folder: Path) -> list[Path]:
    names = RESULTS, PAIRS, SAMPLES, "schedule.csv", PREDICTIONS, EXPERIMENT, FRAMES, IOU
    return [folder / name for name in names] + report_files(folder)


def _obstacle(folder: Path, record: Record) -> str | None:
    if not (folder / RECORD).exists():
        ours = *_outputs(folder), folder / _UNFINISHED, folder / CAPTURES
        taken = [path for path in ours if path.exists()]
        return f"already has a {taken[0].name}" if taken else None
    try:
        stored = read_record(folder)
    except InputError:
        return f"has a {RECORD} that cannot be read"
    if stored.finished:
        return "holds a finished run"
    if _deciding(stored) != _deciding(record):
        return "holds an unfinished run with other settings, data, models or versions"
    return None


def _deciding(record: Record) -> dict[str, Any]:
    """A run may resume with other batches, and with what it takes to reach its radios again."""
    reach = {"uri", "tx_uri", "rx_uri", "timeout_s", "tx_gain_db", "max_tx_gain_db"}
    return record.model_dump(exclude={"experiment": {"batch_size": True, "link": reach}})
