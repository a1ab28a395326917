"""The report's self-contained HTML page."""

import base64
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.figure import Figure

from semlink.phy.files import write_bytes
from semlink.testbed.report import wording
from semlink.testbed.report.curves import curves
from semlink.testbed.report.gap import gap_tables
from semlink.testbed.report.names import PAGE
from semlink.testbed.report.samples import constellations, pictures
from semlink.testbed.report.style import WIDTH_IN, save, styled
from semlink.testbed.results import Row, Run

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
)


def write_report(runs: Sequence[Run], folder: Path) -> Path:
    """Write the page and its figures."""
    if any(run.rows[0].miou is not None for run in runs):
        from semlink.testbed.report.segmentation import write_segmentation_report

        return write_segmentation_report(runs, folder)
    names = wording.folder_names([run.folder for run in runs])
    with styled():
        plots = {
            "snr": embed(curves(runs, "snr_db"), folder, "accuracy-vs-snr"),
            "delivery": embed(
                curves(runs, "snr_db", "delivered", "Images delivered (%)"), folder, "delivery"
            ),
        }
        if len({row.k for run in runs for row in run.rows}) > 1:
            plots["k"] = embed(curves(runs, "k"), folder, "accuracy-vs-k")
        sections = [
            _section(run, name, folder, f"-{number + 1}" if len(runs) > 1 else "")
            for number, (run, name) in enumerate(zip(runs, names, strict=True))
        ]
    title = runs[0].record.experiment["name"] if len(runs) == 1 else ", ".join(names)
    tables = {"gaps": gap_tables(runs, names), "side_by_side": _side_by_side(runs, names)}
    return render("run.html", folder / PAGE, title=title, plots=plots, runs=sections, **tables)


def render(template: str, path: Path, **values: Any) -> Path:
    """Fill a template, in which all text is escaped."""
    write_bytes(path, _TEMPLATES.get_template(template).render(values).encode())
    return path


def embed(figure: Figure, folder: Path, name: str) -> dict[str, Any]:
    """Save a figure, and return what a template needs to show it."""
    png = base64.b64encode(save(figure, folder, name)).decode()
    return {"png": png, "name": name, "percent": min(100, 100 * figure.get_figwidth() // WIDTH_IN)}


def _side_by_side(runs: Sequence[Run], names: Sequence[str]) -> list[dict[str, str]]:
    """A line for each scheme and point, with each run's accuracy."""
    lines: dict[tuple[str, ...], dict[str, str]] = {}
    for run, name in zip(runs, names, strict=True):
        for cells in map(wording.cells, run.rows):
            point = {key: cells[key] for key in ("Scheme", "k", "SNR dB")}
            blank = point | {f"{other} %": "" for other in names}
            lines.setdefault(tuple(point.values()), blank)[f"{name} %"] = cells["Accuracy %"]
    return list(lines.values())


def _section(run: Run, name: str, folder: Path, suffix: str) -> dict[str, Any]:
    record = run.record
    return {
        "name": name,
        "conditions": wording.conditions(run),
        "schemes": {label: wording.provenance(s) for label, s in record.schemes.items()},
        "k": int(run.samples["k"]),
        "constellations": embed(constellations(run), folder, f"constellations{suffix}"),
        "samples": embed(pictures(run), folder, f"samples{suffix}"),
        "rows": [_cells(row) for row in run.rows],
        "notes": record.notes,
        "radio": record.radio,
        "frames": [wording.radio_cells(row) for row in run.rows if row.frames],
        "record": json.dumps(record.model_dump(exclude_none=True), indent=1, ensure_ascii=False),
    }


def _cells(row: Row) -> dict[str, str]:
    shown = wording.cells(row)
    words = {name: shown.pop(name) for name in ("Pair", "Lost")}
    del shown["Measured dB"]
    numbers = {
        "Accuracy of delivered %": wording.number(row.accuracy_delivered, ".1f", 100),
        "With guesses %": wording.number(row.accuracy_guessing, ".1f", 100),
        "Macro F1": f"{row.f1_macro:.3f}",
        "PSNR dB": wording.number(row.psnr_db, ".1f"),
        "Measured SNR dB": wording.number(row.measured_snr_db, ".2f"),
    }
    return shown | numbers | words
