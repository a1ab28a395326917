"""The files that make up a report."""

from pathlib import Path

PAGE = "report.html"
_FIGURES = (
    *("accuracy-vs-snr", "accuracy-vs-k", "delivery", "constellations", "samples"),
    *("encoder", "correlation", "coder", "classifier"),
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
