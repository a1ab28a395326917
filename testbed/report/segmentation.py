"""The report of runs that segment."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from semlink.phy.errors import InputError
from semlink.semantic.segmentation import VOID
from semlink.testbed.report import wording
from semlink.testbed.report.curves import curves
from semlink.testbed.report.names import PAGE
from semlink.testbed.report.page import embed, render
from semlink.testbed.report.style import WIDTH_IN, styled
from semlink.testbed.results import Row, Run

_SHOWN = 4
_LEGEND_COLUMNS, _LEGEND_CLASSES = 7, 40


def write_segmentation_report(runs: Sequence[Run], folder: Path) -> Path:
    """Write the page and its figures."""
    if other := [run for run in runs if run.rows[0].miou is None]:
        raise InputError(f"{other[0].folder} classifies and the others segment; give one kind")
    names = wording.folder_names([run.folder for run in runs])
    with styled():
        plots = {
            "snr": embed(_curves(runs, "snr_db"), folder, "miou-vs-snr"),
            "k": embed(_curves(runs, "k"), folder, "miou-vs-k"),
        }
        sections = [
            _section(run, name)
            | {"samples": embed(_samples(run), folder, f"samples{f'-{n + 1}' * (len(runs) > 1)}")}
            for n, (run, name) in enumerate(zip(runs, names, strict=True))
        ]
    title = runs[0].record.experiment["name"] if len(runs) == 1 else ", ".join(names)
    return render("segmentation.html", folder / PAGE, title=title, plots=plots, runs=sections)


def _curves(runs: Sequence[Run], along: Literal["snr_db", "k"]) -> Figure:
    def as_accuracy(row: Row) -> Row:
        ends = {f"accuracy{end}": getattr(row, f"miou{end}") for end in ("", "_low", "_high")}
        return row.model_copy(update=ends)

    drawn = [replace(run, rows=list(map(as_accuracy, run.rows))) for run in runs]
    return curves(drawn, along, name="Mean IoU (%)")


def _section(run: Run, name: str) -> dict[str, Any]:
    record = run.record
    return {
        "name": name,
        "conditions": wording.conditions(run),
        "schemes": {label: wording.provenance(s) for label, s in record.schemes.items()},
        "notes": record.notes,
        "k": int(run.samples["k"]),
        "classes": record.classes,
        "ious": [_ious(run, row) for row in run.rows],
        "rows": [{k: v for k, v in wording.cells(row).items() if k != "Pair"} for row in run.rows],
        "frames": [wording.radio_cells(row) for row in run.rows if row.frames],
        "record": json.dumps(record.model_dump(exclude_none=True), indent=1, ensure_ascii=False),
    }


def _ious(run: Run, row: Row) -> list[str]:
    axes = {"schemes": row.scheme, "iou_k": row.k, "iou_snr_db": row.snr_db}
    point = tuple(run.samples[name].tolist().index(value) for name, value in axes.items())
    values = [row.miou, *(None if np.isnan(v) else v for v in run.samples["iou"][point])]
    shown = [wording.number(value, ".1f", 100) for value in values]
    return [row.scheme, str(row.k), f"{row.snr_db:g}", *shown]


def _samples(run: Run) -> Figure:
    """A column for each image: what was sent, its true mask, and those that were received."""
    samples, classes = run.samples, run.record.classes
    images, palette = samples["images"][:_SHOWN], _palette(len(classes))
    lines = {
        "sent": np.broadcast_to(images, (len(images), 3, *images.shape[2:])).transpose(0, 2, 3, 1),
        "truth": palette[samples["masks"][:_SHOWN]],
    }
    for scheme, level in product(*map(range, samples["labels"].shape[1:])):
        heading = f"{samples['schemes'][scheme]:.20}\n{samples['snr_db'][level]:g} dB"
        masks = samples["pictures"][:_SHOWN, scheme, level, 0]
        arrived = samples["labels"][:_SHOWN, scheme, level, None, None] >= 0
        lines[heading] = palette[np.where(arrived, masks, VOID)]
    named = list(zip(palette / 255, classes[:_LEGEND_CLASSES], strict=False))
    handles = [Patch(color=c, label=f"{n:.20}") for c, n in [*named, ("black", "none, or lost")]]
    each = (WIDTH_IN - 0.5) / _SHOWN * min(2, images.shape[2] / images.shape[3])
    figure = Figure((WIDTH_IN, each * len(lines) + 0.2 * (2 + len(handles) // _LEGEND_COLUMNS)))
    panels = figure.subplots(len(lines), len(images), squeeze=False)
    for own, (heading, pictures) in zip(panels, lines.items(), strict=True):
        own[0].set_ylabel(heading)
        for panel, picture in zip(own, pictures, strict=True):
            panel.imshow(picture, interpolation="none")
            panel.set(xticks=[], yticks=[], frame_on=False)
    figure.legend(handles=handles, loc="outside lower center", ncols=_LEGEND_COLUMNS)
    return figure


def _palette(classes: int) -> NDArray[np.uint8]:
    """`[256, 3]`: ten strong colours, then their pale twins; black for `VOID`."""
    order = np.arange(VOID + 1) % 20
    colours = colormaps["tab20"](2 * (order % 10) + order // 10, bytes=True)[:, :3]
    return np.where(np.arange(VOID + 1)[:, None] < classes, colours, 0).astype(np.uint8)
