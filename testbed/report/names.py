"""The files that make up a report."""

import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from semlink.phy.errors import InputError
from semlink.semantic.rivals.shapes import RIVALS

PAGE = "report.html"
_FIGURES = (
    *("accuracy-vs-snr", "accuracy-vs-k", "delivery", "constellations", "samples"),
    *("encoder", "correlation", "coder", "classifier"),
    *RIVALS,
    *("miou-vs-snr", "miou-vs-k"),
    "recording",
    "schedule",
)


def report_files(folder: Path) -> list[Path]:
    """Those that are there now."""
    patterns = [
        f"figures/{name}{number}.{kind}"
        for name in _FIGURES
        for number in ("", "-[0-9]", "-[0-9][0-9]")
        for kind in ("png", "pdf")
    ]
    return [path for pattern in (PAGE, *patterns) for path in folder.glob(pattern)]


def clear_report(folder: Path, overwrite: bool) -> None:
    """Make room for a report. One that is there is refused, unless `overwrite`."""
    for path in report_files(folder):
        if not overwrite:
            raise InputError(f"{path} exists; choose another --out, or add --overwrite")
        path.unlink()


def numbered(parent: Path, name: str) -> Iterator[Path]:
    """NAME, NAME-2 and so on, in `parent`."""
    name = re.sub(r"[^\w-]+", "-", name)
    return (parent / (name if n == 1 else f"{name}-{n}") for n in count(1))
