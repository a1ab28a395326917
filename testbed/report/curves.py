"""Accuracy and delivery against SNR and against k."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from semlink.testbed.report.style import WIDTH_IN, look
from semlink.testbed.report.wording import channel_words, folder_names, legend
from semlink.testbed.results import Row, Run

MAX_PANELS = 12
_AXES = {"snr_db": "SNR, Es/N0 (dB)", "k": "Channel uses per image, k"}


def curves(
    runs: Sequence[Run],
    along: Literal["snr_db", "k"],
    measure: Literal["accuracy", "delivered"] = "accuracy",
    name: str = "Accuracy (%)",
) -> Figure:
    """A panel for each value of the other axis, up to 12 spread evenly, and a curve a scheme."""
    across = "k" if along == "snr_db" else "snr_db"
    series: dict[str, list[Row]] = defaultdict(list)
    looks: dict[str, dict[str, Any]] = {}
    schemes = list(dict.fromkeys(row.scheme for run in runs for row in run.rows))
    names = folder_names([run.folder for run in runs])
    for number, (run, folder) in enumerate(zip(runs, names, strict=True)):
        for row in run.rows:
            label = legend(row) if len(runs) == 1 else f"{legend(row)} ({folder})"
            series[label].append(row)
            looks[label] = look(schemes.index(row.scheme), group=number)
    rows = [row for run in runs for row in run.rows]
    values = _spread(sorted({getattr(row, across) for row in rows}), MAX_PANELS)
    lines = math.ceil(len(values) / 4)
    columns = math.ceil(len(values) / lines)
    width = WIDTH_IN if columns > 1 or len(series) > 4 else WIDTH_IN / 2
    legend_columns = max(1, min(len(series), int(15 * width) // (max(map(len, series)) + 8)))
    height = (
        0.55
        + max(1.9 * lines, 0.4 * width / columns)
        + 0.17 * math.ceil(len(series) / legend_columns)
    )
    figure = Figure((width, height))
    panels = figure.subplots(lines, columns, sharey=True, squeeze=False).ravel()
    for panel in panels[len(values) :]:
        panel.remove()
    for panel, value in zip(panels, values, strict=False):
        for label, own in series.items():
            here = sorted(
                (row for row in own if getattr(row, across) == value),
                key=lambda row: getattr(row, along),
            )
            if here:
                heights, errors = _points(here, measure)
                places = [row.k if along == "k" else _snr_db(row) for row in here]
                panel.errorbar(places, heights, errors, capsize=2, elinewidth=0.8, **looks[label])
        panel.set(title=f"k = {value}" if across == "k" else f"{value:g} dB", ylim=(-3, 103))
        if along == "k":
            ticks = _apart(sorted({row.k for row in rows}))
            panel.set_xscale("log")
            panel.set_xticks(ticks, map(str, ticks))
            panel.minorticks_off()
    figure.supxlabel(f"{_AXES[along]}\n{textwrap.fill(channel_words(rows), int(15 * width))}")
    for panel in panels[: len(values) : columns]:
        panel.set_ylabel(name)
    handles = [Line2D([], [], label=label, **style) for label, style in looks.items()]
    figure.legend(handles=handles, loc="outside upper center", ncols=legend_columns)
    return figure


def _snr_db(row: Row) -> float:
    """A radio may miss the SNR that was asked of it."""
    return row.snr_db if row.measured_snr_db is None or not row.radio else row.measured_snr_db


def _points(rows: list[Row], measure: str) -> tuple[list[float], list[list[float]] | None]:
    if measure == "delivered":
        return [100 * row.delivered / row.images for row in rows], None
    below = [100 * (row.accuracy - row.accuracy_low) for row in rows]
    above = [100 * (row.accuracy_high - row.accuracy) for row in rows]
    return [100 * row.accuracy for row in rows], [below, above]


def _spread(values: list[float], most: int) -> list[float]:
    places = np.linspace(0, len(values) - 1, min(most, len(values)))
    return [values[round(place)] for place in places]


def _apart(rates: list[int]) -> list[int]:
    """The rates whose labels have room on a log axis."""
    step = (rates[-1] / rates[0]) ** (1 / 6)
    kept = rates[:1]
    for k in rates[1:]:
        if k >= kept[-1] * step:
            kept.append(k)
    return kept
