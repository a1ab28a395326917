"""A page about any IQ recording."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from semlink.captures.surveying import Survey
from semlink.testbed.report.names import PAGE
from semlink.testbed.report.page import embed, render
from semlink.testbed.report.style import COLOURS, WIDTH_IN, styled

_POINTS, _MARKS, _LISTED = 2048, 500, 200
_RANGE_DB = 70


def write_inspection(survey: Survey, folder: Path) -> Path:
    """Write the page and its figure."""
    with styled():
        plot = embed(_figure(survey), folder, "recording")
    summary = survey.summary
    return render(
        "recording.html",
        folder / PAGE,
        title=Path(summary["file"]).name,
        plot=plot,
        facts=facts(summary),
        bursts=summary["bursts"][:_LISTED],
    )


def facts(summary: dict[str, Any]) -> dict[str, str]:
    """The summary in words."""
    shown = summary | {
        "bursts": len(summary["bursts"]),
        "problems": "; ".join(summary["problems"]) or "none found",
    }
    return {
        name: f"{value:.10g}" if isinstance(value, float) else str(value)
        for name, value in shown.items()
        if value not in (None, "")
    }


def _figure(survey: Survey) -> Figure:
    summary = survey.summary
    rate_hz = summary["sample_rate_hz"]
    per_sample, band = (1e3 / rate_hz, rate_hz / 1e6) if rate_hz else (1, 1)
    time, frequency = ("Time (ms)", "MHz from the centre") if rate_hz else ("Sample", "Cycles")
    end = summary["samples"] * per_sample
    figure = Figure((WIDTH_IN, 4.8))
    (spectrogram, spectrum), (bursts, points) = figure.subplots(2, 2, width_ratios=(2, 1))

    levels = _decibels(survey.spectrogram.T)
    spectrogram.imshow(
        levels,
        origin="lower",
        aspect="auto",
        extent=(0, end, -band / 2, band / 2),
        vmin=max(levels.min(), levels.max() - _RANGE_DB),
    )
    spectrogram.grid(False)
    spectrogram.set(title="Spectrogram", xlabel=time, ylabel=frequency)
    bins = np.linspace(-band / 2, band / 2, len(levels), endpoint=False)
    spectrum.plot(bins, _decibels(survey.spectrogram.mean(0)), color=COLOURS[0], lw=0.7)
    spectrum.set(title="Spectrum", xlabel=frequency, ylabel="dBFS per bin")

    if len(survey.powers):
        firsts = np.unique(np.linspace(0, len(survey.powers), _POINTS, endpoint=False).astype(int))
        peaks = _decibels(np.maximum.reduceat(survey.powers, firsts))
        bursts.plot(firsts * end / len(survey.powers), peaks, color=COLOURS[0], lw=0.6)
    found = summary["bursts"]
    starts = [burst["start"] * per_sample for burst in found[:: len(found) // _MARKS + 1]]
    top = bursts.get_xaxis_transform()
    bursts.plot(starts, [1] * len(starts), "v", color=COLOURS[1], transform=top, clip_on=False)
    bursts.set(title=f"{len(found)} bursts", xlabel=time, ylabel="dBFS", xlim=(0, end))

    points.plot(survey.constellation.real, survey.constellation.imag, ".", ms=1.6, mew=0)
    points.set_aspect("equal", adjustable="datalim")
    points.set(title=survey.constellation_of, xlabel="In-phase", ylabel="Quadrature")
    return figure


def _decibels(powers: NDArray[np.float64]) -> NDArray[np.float64]:
    return 10 * np.log10(np.maximum(powers, 1e-20))
