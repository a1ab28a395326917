"""Constellations, and sample pictures with what each scheme made of them."""

import textwrap
from itertools import product, zip_longest
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from semlink.testbed.report.style import COLOURS, WIDTH_IN
from semlink.testbed.results import Fate, Run

_REACH = 2.6
_RIGHT, _WRONG, _LOST = "#00694d", "#b3400a", "#666666"
_PITCH, _CAPTION, _MARGIN = 1.45, 0.36, 2.0  # in picture heights


def constellations(run: Run) -> Figure:
    """A panel for each scheme and shown SNR."""
    samples = run.samples
    lines, columns = samples["sent"].shape[1:3]
    figure = Figure((max(1.9 * columns + 0.5, 2.6), 1.95 * lines + 0.6))
    panels = figure.subplots(lines, columns, sharex=True, sharey=True, squeeze=False)
    layers = {"equalised": COLOURS[5], "sent": "black"}
    for scheme, level in product(range(lines), range(columns)):
        panel = panels[scheme, level]
        for name, colour in layers.items():
            points = samples[name][:, scheme, level].ravel()
            panel.plot(points.real, points.imag, ".", color=colour, ms=1.6, mew=0)
        panel.set(aspect="equal", xlim=(-_REACH, _REACH), ylim=(-_REACH, _REACH))
        panel.set(xticks=[-2, 0, 2], yticks=[-2, 0, 2], title=_heading(run, scheme, level))
    handles = [Line2D([], [], ls="", marker="o", color=c, label=n) for n, c in layers.items()]
    figure.legend(handles=handles[::-1], loc="outside upper center", ncols=2)
    figure.supxlabel("In-phase")
    figure.supylabel("Quadrature")
    return figure


def pictures(run: Run) -> Figure:
    """The sent images, then a line for each scheme and shown SNR."""
    samples, classes = run.samples, run.record.classes
    count, schemes, levels = samples["labels"].shape
    width = _MARGIN + _PITCH * max(count, 8)
    heights = [1 + _CAPTION if rebuilds else 2.2 * _CAPTION for rebuilds in samples["rebuilds"]]
    height = 1.1 + _CAPTION + levels * sum(heights)
    figure = Figure((WIDTH_IN, WIDTH_IN * height / width))
    figure.set_layout_engine("none")
    sheet = figure.add_axes((0, 0, 1, 1))
    sheet.set_axis_off()
    places = _MARGIN + _PITCH * (np.arange(count) + 0.5)

    def write(x: float, y: float, text: str, colour: str) -> None:
        short = text if len(text) <= 15 else f"{text[:14]}…"
        sheet.text(x, y, short, color=colour, ha="center", va="center", size=6.5)

    sheet.text(0.05, 0.55, "sent", va="center", size=7)
    for x, image, label in zip_longest(places, samples["images"], samples["truth"]):
        if image is None:
            write(x, 0.55, "not recorded", _LOST)
        else:
            _show(sheet, image, x, 0.05)
        write(x, 1.05 + _CAPTION / 2, classes[label], "black")
    top = 1.1 + _CAPTION
    for scheme, level in product(range(schemes), range(levels)):
        rebuilds = samples["rebuilds"][scheme]
        middle = top + (0.5 if rebuilds else heights[scheme] / 2)
        sheet.text(0.05, middle, _heading(run, scheme, level), va="center", size=7)
        for image, x in enumerate(places):
            at = image, scheme, level
            label, y = samples["labels"][at], top + 1 + _CAPTION / 2 if rebuilds else middle
            if label < 0:
                why = "channel" if samples["fates"][at] == Fate.CARRIED else "frame"
                why = f"lost: {why if samples['fits'][at] else 'too large'}"
                write(x, y, why if label == -1 else "not recorded", _LOST)
                if rebuilds:
                    sheet.add_patch(Rectangle((x - 0.5, top), 1, 1, color="#eeeeee"))
                continue
            right = label == samples["truth"][image]
            name = classes[label] if label < len(classes) else str(label)
            write(x, y, f"{'✓' if right else '✗'} {name}", _RIGHT if right else _WRONG)
            if rebuilds:
                _show(sheet, samples["pictures"][at], x, top)
        top += heights[scheme]
    sheet.set(xlim=(0, width), ylim=(height, 0))
    return figure


def _show(sheet: Axes, image: NDArray[Any], centre: float, top: float) -> None:
    half_height, half_width = np.divide(image.shape[1:], 2 * max(image.shape[1:]))
    box = centre - half_width, centre + half_width, top + 0.5 + half_height, top + 0.5 - half_height
    rgb = np.broadcast_to(image, (3, *image.shape[1:])).transpose(1, 2, 0)
    sheet.imshow(rgb, extent=box, interpolation="none", aspect="auto")


def _heading(run: Run, scheme: int, level: int) -> str:
    label, snr_db = str(run.samples["schemes"][scheme]), run.samples["snr_db"][level]
    point = label, int(run.samples["k"]), snr_db
    pair = next((r.pair for r in run.rows if (r.scheme, r.k, r.snr_db) == point), None)
    detail = f", {pair}" if pair and pair not in label else ""
    return f"{textwrap.fill(label, 20, max_lines=2, placeholder='…')}\n{snr_db:g} dB{detail}"
