"""Scores of predictions, in which a negative label is a lost image."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Z = NormalDist().inv_cdf(0.975)


def wilson_interval(correct: int, images: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a share."""
    centre = (correct + _Z**2 / 2) / (images + _Z**2)
    half = _Z * math.sqrt(correct * (images - correct) / images + _Z**2 / 4) / (images + _Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def f1_macro(truth: NDArray[Any], predicted: NDArray[Any]) -> float:
    """The mean F1 of the classes that occur or are predicted. A lost image is a miss."""
    classes = max(truth.max(), predicted.max()) + 1
    hits = np.bincount(truth[truth == predicted], minlength=classes)
    sizes = np.bincount(np.concatenate([truth, predicted[predicted >= 0]]), minlength=classes)
    return float(np.mean(2 * hits[sizes > 0] / sizes[sizes > 0]))


def mean_psnr_db(squared_errors: NDArray[Any], values: int) -> float:
    """The mean of each picture's own PSNR, as papers on image coding give it.

    A perfect picture of `values` values counts as one that has a single value off by one.
    """
    errors = np.maximum(squared_errors, 1 / values, dtype=np.float64)
    return float(np.mean(10 * np.log10(255**2 / errors)))


def psnr_db(squared_errors: NDArray[Any]) -> float:
    """Of the mean of 8-bit pictures' mean squared errors."""
    error = float(squared_errors.mean(dtype=np.float64))
    return 10 * math.log10(255**2 / error) if error else math.inf
