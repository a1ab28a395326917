"""The results and the report of a scheduled run."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomli_w
from matplotlib.figure import Figure

from semlink.phy.files import write_bytes
from semlink.scheduler.channels import Array, from_db
from semlink.testbed import folder as run_folder
from semlink.testbed import results
from semlink.testbed.metrics import f1_macro, wilson_interval
from semlink.testbed.plan import Plan
from semlink.testbed.report import wording
from semlink.testbed.report.names import PAGE
from semlink.testbed.report.page import embed, render
from semlink.testbed.report.style import COLOURS, WIDTH_IN, styled
from semlink.testbed.results import Record, Row, Run
from semlink.testbed.scheduling.cell import SCORES
from semlink.testbed.scheduling.loop import Outcome, Sent

Outcomes = Mapping[str, Sequence[Outcome]]

_HELD_WITHIN = 0.01
_WINDOW = 50


class Summary(NamedTuple):
    """A line of a scheduled run's `schedule.csv`."""

    policy: str
    frames: int
    frames_lost: int
    target_accuracy: float
    accuracy: float
    held: bool
    """The accuracy is above the target, or within a point of it."""
    energy_j: float
    energy_per_image_j: float
    mean_k: float
    mean_power_dbm: float


def write_frames(folder: Path, outcomes: Outcomes) -> None:
    def cell(value: Any) -> Any:
        return float(f"{value:.6g}") if isinstance(value, float) else value

    lines = (map(cell, outcome.sent) for own in outcomes.values() for outcome in own)
    results.write_table(folder / run_folder.FRAMES, Sent._fields, lines)


def finish(
    plan: Plan,
    record: Record,
    folder: Path,
    outcomes: Outcomes,
    target: float,
    emulated: bool | None,
    table: str,
) -> Run:
    """`table` is the accuracy table's hash."""
    label = plan.entries[0].label
    summaries = [_summary(name, own, target) for name, own in outcomes.items()]
    source = record.schemes[label]
    source = source.model_copy(update={"sha256": source.sha256 | {"table": table}})
    update = {
        "finished": True,
        "schemes": {f"{label}, {name}": source for name in outcomes},
        "notes": (*_findings(summaries), *record.notes),
    }
    record = record.model_copy(update=update)
    radio = emulated if emulated is None else "emulated" if emulated else "real"
    rows = [
        _row(plan, record, name, own).model_copy(update={"radio": radio})
        for name, own in zip(record.schemes, outcomes.values(), strict=True)
    ]
    run = Run(folder, record, rows, {})
    results.write_rows(folder / results.RESULTS, rows)
    results.write_table(folder / SCORES, Summary._fields, summaries)
    results.write_arrays(folder / results.SAMPLES, run.samples)
    write_bytes(folder / run_folder.EXPERIMENT, tomli_w.dumps(record.experiment).encode())
    write_page(run, outcomes, summaries)
    results.write_record(folder, record)
    return run


def _column(own: Sequence[Outcome], name: str) -> Array:
    return np.array([getattr(outcome.sent, name) for outcome in own], float)


def _mean_db(decibels: Array) -> float:
    return round(10 * math.log10(np.nanmean(from_db(decibels))), 2)


def _summary(name: str, own: Sequence[Outcome], target: float) -> Summary:
    images, energy_j = _column(own, "images").sum(), _column(own, "energy_j").sum()
    accuracy = float(_column(own, "correct").sum() / images)
    return Summary(
        policy=name,
        frames=len(own),
        frames_lost=int((_column(own, "carried") == 0).sum()),
        target_accuracy=target,
        accuracy=round(accuracy, 6),
        held=accuracy >= target - _HELD_WITHIN,
        energy_j=float(energy_j),
        energy_per_image_j=float(energy_j / images),
        mean_k=round(float(_column(own, "k").mean()), 2),
        mean_power_dbm=_mean_db(_column(own, "power_dbm")),
    )


def _findings(summaries: Sequence[Summary]) -> list[str]:
    first = summaries[0]
    found = [
        f"{first.policy} {'held' if first.held else 'did NOT hold'} the target of "
        f"{first.target_accuracy:.1%}: it reached {first.accuracy:.1%} for "
        f"{first.energy_per_image_j:.3g} J an image"
    ]
    found += [
        f"one power and rate, chosen with hindsight, reached {other.accuracy:.1%} for "
        f"{other.energy_j / first.energy_j:.2f} times that energy"
        for other in summaries[1:]
    ]
    return found + [
        f"{one.policy} lost {one.frames_lost} of {one.frames} frames; their images count as wrong"
        for one in summaries
        if one.frames_lost
    ]


def _row(plan: Plan, record: Record, label: str, own: Sequence[Outcome]) -> Row:
    """At the commonest k and the mean power. An image that is sent again narrows no interval."""
    truth, labels, fits, carried = map(np.concatenate, list(zip(*own, strict=True))[1:])
    link, source, arrived = plan.experiment.link, record.schemes[label], labels >= 0
    k = Counter(outcome.sent.k for outcome in own).most_common(1)[0][0]
    images, delivered, correct = len(truth), int(arrived.sum()), int((labels == truth).sum())
    distinct = min(images, len(plan.data.labels))
    low, high = wilson_interval(round(correct / images * distinct), distinct)
    return Row(
        scheme=label,
        link=link.kind,
        channel=link.channel,
        csi=link.csi,
        k=k,
        pilots=link.pilot_count(k),
        ratio=round(k / math.prod(record.image_shape), 6),
        snr_db=_mean_db(_column(own, "snr_db")),
        measured_snr_db=_mean_db(_column(own, "measured_snr_db")) if carried.any() else None,
        images=images,
        delivered=delivered,
        lost_too_large=int((~arrived & ~fits).sum()),
        lost_in_channel=int((~arrived & fits & carried).sum()),
        lost_in_radio=int((fits & ~carried).sum()),
        accuracy=round(correct / images, 6),
        accuracy_low=round(low, 6),
        accuracy_high=round(high, 6),
        f1_macro=round(f1_macro(truth, labels), 6),
        accuracy_delivered=round(correct / delivered, 6) if delivered else None,
        accuracy_guessing=round((correct + (images - delivered) / len(record.classes)) / images, 6),
        airtime_s=float(f"{_column(own, 'airtime_s').sum():.6g}"),
        model=source.model,
        coder=source.coder,
        teacher=source.teacher,
        decoder=source.decoder,
    )


def write_page(run: Run, outcomes: Outcomes, summaries: Sequence[Summary]) -> None:
    with styled():
        plot = embed(_over_time(outcomes, summaries[0].target_accuracy), run.folder, "schedule")
    lines = [
        {
            "Policy": one.policy,
            "Accuracy %": f"{100 * one.accuracy:.1f}",
            "95% interval": wording.cells(row)["95% interval"],
            "Energy J": f"{one.energy_j:.3g}",
            "J an image": f"{one.energy_per_image_j:.3g}",
            "Mean k": f"{one.mean_k:g}",
            "Mean power dBm": f"{one.mean_power_dbm:.1f}",
            "Frames lost": f"{one.frames_lost} of {one.frames}",
        }
        for one, row in zip(summaries, run.rows, strict=True)
    ]
    render(
        "schedule.html",
        run.folder / PAGE,
        title=run.record.experiment["name"],
        conditions=wording.conditions(run),
        source=wording.provenance(next(iter(run.record.schemes.values()))),
        scheduler=run.record.experiment["scheduler"],
        notes=run.record.notes,
        lines=lines,
        plot=plot,
        window=_WINDOW,
        record=json.dumps(run.record.model_dump(exclude_none=True), indent=1, ensure_ascii=False),
    )


def _over_time(outcomes: Outcomes, target: float) -> Figure:
    figure = Figure((WIDTH_IN, 6.5))
    titles = "Fading (dB)", "Power (dBm)", "k", "Energy so far (J)", "Accuracy (%)"
    panels = figure.subplots(len(titles), sharex=True)
    for (name, own), colour in zip(outcomes.items(), COLOURS, strict=False):
        correct, images = (
            np.convolve(_column(own, key), np.ones(_WINDOW))[: len(own)]
            for key in ("correct", "images")
        )
        series = (
            *(_column(own, key) for key in ("power_dbm", "k")),
            _column(own, "energy_j").cumsum(),
            100 * correct / images,
        )
        for panel, values in zip(panels[1:], series, strict=True):
            panel.plot(values, color=colour, label=name, linewidth=0.8)
    first = next(iter(outcomes.values()))
    panels[0].plot(_column(first, "measured_snr_db") - _column(first, "snr_db"), "k", linewidth=0.6)
    panels[-1].axhline(100 * target, color="k", linestyle=":", label="target")
    panels[-1].set_xlabel("Frame")
    for panel, title in zip(panels, titles, strict=True):
        panel.set_ylabel(title)
    figure.legend(*panels[-1].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure
