"""Intersection over union, from counts of pixels that simply add up over images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from semlink.semantic.segmentation import VOID


def overlaps(truth: NDArray[np.uint8], predicted: NDArray[np.uint8], classes: int) -> NDArray[Any]:
    """For masks `[images, H, W]`, int32 `[images, 3, classes]`: the pixels that are right, that
    are predicted, and that are true. `VOID` is not counted in `truth`, and is wrong otherwise."""
    counts = np.empty((len(truth), 3, classes), np.int32)
    for own, true, guess in zip(counts, truth, predicted, strict=True):
        pairs = np.bincount((true.astype(np.uint16) << 8 | guess).ravel(), minlength=2**16)
        confusion = pairs.reshape(VOID + 1, VOID + 1)[:classes]
        own[:] = confusion.diagonal(), confusion[:, :classes].sum(0), confusion.sum(1)
    return counts


def iou(totals: NDArray[Any]) -> NDArray[np.float64]:
    """`[..., 3, classes]` to `[..., classes]`; NaN for a class neither true nor predicted."""
    right, predicted, true = np.moveaxis(totals.astype(np.float64), -2, 0)
    union = predicted + true - right
    ratios: NDArray[np.float64] = right / np.where(union > 0, union, np.nan)
    return ratios


def mean_iou(totals: NDArray[Any]) -> NDArray[np.float64]:
    """Over the classes that have one."""
    ratios = iou(totals)
    mean: NDArray[np.float64] = np.nansum(ratios, -1) / np.isfinite(ratios).sum(-1).clip(min=1)
    return mean


def pixel_accuracy(totals: NDArray[Any]) -> NDArray[np.float64]:
    share: NDArray[np.float64] = totals[..., 0, :].sum(-1) / totals[..., 2, :].sum(-1).clip(min=1)
    return share
