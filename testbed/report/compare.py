"""One report over several runs, or over several models."""

from collections.abc import Sequence
from pathlib import Path

from semlink.phy.errors import InputError
from semlink.semantic.card import CARD, bundled_models, open_model
from semlink.testbed.report.names import clear_report
from semlink.testbed.report.page import write_report
from semlink.testbed.report.training import write_training_report
from semlink.testbed.results import RECORD, open_run

MAX_FOLDERS = 32


def compare(folders: Sequence[str | Path], out: str | Path, *, overwrite: bool = False) -> Path:
    """Write a report into the folder `out`, and return its page.

    `folders` are all finished runs, or all models, which may be given by a bundled name.
    """
    if not 1 <= len(folders) <= MAX_FOLDERS:
        raise InputError(f"a report takes 1 to {MAX_FOLDERS} folders, not {len(folders)}")
    models = [open_model(folder) for folder in folders if _is_model(folder)]
    runs = [open_run(folder) for folder in folders if not _is_model(folder)]
    if models and runs:
        raise InputError(f"{runs[0].folder} is a run and {models[0].name} a model; give one kind")
    for run in runs:
        if "scheduler" in run.record.experiment:
            raise InputError(
                f"{run.folder} was scheduled and has no sweep to compare; see its report"
            )
    clear_report(Path(out), overwrite)
    return write_report(runs, Path(out)) if runs else write_training_report(models, Path(out))


def _is_model(folder: str | Path) -> bool:
    if Path(folder, RECORD).exists():
        return False
    return folder in bundled_models() or Path(folder, CARD).exists()
