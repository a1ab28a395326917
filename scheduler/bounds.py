"""Distortion, and the paper's bounds on what it does to a task: as printed, and corrected.

Every function takes the distortion as a variance σ², one value or an array.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from semlink.scheduler.channels import Array
from semlink.scheduler.errors import ScheduleError


def total_variance(semantic: ArrayLike, model: ArrayLike = 0, data: ArrayLike = 0) -> Array:
    """Theorem 1: independent distortions add."""
    return np.asarray(np.add(np.add(semantic, model), data))


def pooled_variance(variances: ArrayLike, samples: ArrayLike) -> Array:
    """Lemma 2: of data pooled from users, who are on the last axis, with this many samples each."""
    variances, samples = np.broadcast_arrays(variances, samples)
    return np.asarray(np.average(variances, -1, samples))


def printed_training_bound(
    variance: ArrayLike, smoothness: float, step_size: float, rounds: int = 1
) -> Array:
    """Theorem 2 (Eq. 14). It is negative whenever descent converges, so 17h never binds."""
    each = (step_size**2 * smoothness / 2 - step_size) * smoothness**2
    return np.asarray(np.multiply(variance, rounds * each))


def training_bound(
    variance: ArrayLike,
    smoothness: float,
    step_size: float,
    rounds: int = 1,
    convexity: float = 0,
) -> Array:
    """The most that distortion adds to gradient descent's guaranteed loss after these rounds.

    A gradient that is wrong by at most Lσ (Eq. 50) costs at most η(Lσ)²/2 a round, if η ≤ 1/L.
    With strong convexity μ, each round's cost then shrinks by 1 − ημ a round.
    """
    if not 0 < step_size * smoothness <= 1 or not 0 <= convexity <= smoothness:
        raise ScheduleError("the training bound needs 0 < step_size ≤ 1/L, and 0 ≤ convexity ≤ L")
    shrink = step_size * convexity
    weight = (1 - (1 - shrink) ** rounds) / shrink if shrink else rounds
    return np.asarray(np.multiply(variance, weight * step_size / 2 * smoothness**2))


def printed_inference_bound(variance: ArrayLike, boundary: float, confidence: float) -> Array:
    """Theorem 3 (Eq. 16). It can exceed 1, and it falls again as the noise grows."""
    sigma = _deviation(variance)
    peak = confidence / (math.sqrt(2 * math.pi) * sigma)
    return np.asarray(peak * np.exp(-((boundary / (2 * sigma)) ** 2)))


def inference_bound(variance: ArrayLike, boundary: float, confidence: float) -> Array:
    """p·Q(W/σ): the Gaussian tail that Eq. 62 sets out to bound."""
    return np.asarray(confidence * ndtr(-boundary / _deviation(variance)))


def _deviation(variance: ArrayLike) -> Array:
    return np.asarray(np.sqrt(np.maximum(variance, 1e-30)))
