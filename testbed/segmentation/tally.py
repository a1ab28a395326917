"""Each image's pixel counts, as a sweep goes, and the scores that they add up to."""

from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from semlink.semantic.segmentation.overlap import iou, mean_iou, overlaps, pixel_accuracy
from semlink.testbed.plan import Plan
from semlink.testbed.readers import Dataset
from semlink.testbed.results import Arrays, Fate, write_table
from semlink.testbed.scoring import Scores

_RESAMPLES = 1000
_DIGITS = 6


def blank_tally(data: Dataset, points: tuple[int, ...]) -> Arrays:
    """To go with a batch's other outcomes, if the data has masks."""
    if data.masks is None or not data.classes:
        return {}
    return {"overlaps": np.zeros((*points, 3, len(data.classes)), np.int32)}


def add_tally(
    out: Arrays, point: tuple[int, int, int], truth: NDArray[np.uint8], masks: NDArray[np.uint8]
) -> None:
    out["overlaps"][:, *point] = overlaps(truth, masks, out["overlaps"].shape[-1])


def score_pixels(plan: Plan, outcomes: Arrays, scores: Scores) -> Scores:
    """Replace the scores of images by those of pixels. A lost image's pixels are all wrong."""
    assert plan.data.masks is not None
    counts, snrs = outcomes["overlaps"], plan.experiment.sweep.snr_db
    labels = [entry.label for entry in plan.entries]
    rows, ious = [], np.full((*counts.shape[1:4], counts.shape[-1]), np.nan)
    for row in scores.rows:
        point = labels.index(row.scheme), plan.rates.index(row.k), snrs.index(row.snr_db)
        kept = outcomes["fates"][:, *point] != Fate.NOT_RECORDED
        own, arrived = counts[kept, *point].astype(np.int64), outcomes["labels"][kept, *point] >= 0
        rows.append(row.model_copy(update=_measures(own, arrived)))
        ious[point] = iou(own.sum(0))
    shown = len(scores.samples["images"])
    samples = scores.samples | {"masks": plan.data.masks[:shown], "iou": ious}
    samples |= {"iou_k": np.array(plan.rates), "iou_snr_db": np.array(snrs)}
    predictions = {name: scores.predictions[name] for name in ("schemes", "k", "snr_db")}
    return replace(
        scores, rows=rows, samples=samples, predictions=predictions | {"overlaps": counts}
    )


def write_iou(path: Path, samples: Arrays, classes: tuple[str, ...]) -> None:
    """A line for each scheme, point and class."""
    axes = [samples[name].tolist() for name in ("schemes", "iou_k", "iou_snr_db")]
    lines = zip(product(*axes, classes), samples["iou"].round(_DIGITS).flat, strict=True)
    cells = ((*point, None if np.isnan(value) else float(value)) for point, value in lines)
    write_table(path, ("scheme", "k", "snr_db", "class", "iou"), cells)


def _measures(counts: NDArray[np.int64], arrived: NDArray[np.bool_]) -> dict[str, float | None]:
    """The intervals resample whole images, since an image's pixels share its fading."""
    totals, images, classes = counts.sum(0), len(counts), counts.shape[-1]
    draws = np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), _RESAMPLES)
    resampled = np.tensordot(draws.astype(float), counts, 1)
    ratios, guessed = iou(totals), counts[~arrived, 2].sum() / classes
    found: dict[str, Any] = {
        "f1_macro": np.nanmean(2 * ratios / (1 + ratios)),
        "accuracy_delivered": pixel_accuracy(counts[arrived].sum(0)) if arrived.any() else None,
        "accuracy_guessing": (totals[0].sum() + guessed) / max(1, totals[2].sum()),
    }
    for name, measure in (("accuracy", pixel_accuracy), ("miou", mean_iou)):
        value, (low, high) = measure(totals), np.quantile(measure(resampled), [0.025, 0.975])
        found |= {name: value, f"{name}_low": min(low, value), f"{name}_high": max(high, value)}
    return {
        k: None if value is None else round(float(value), _DIGITS) for k, value in found.items()
    }
