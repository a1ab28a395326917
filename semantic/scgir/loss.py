"""SC-GIR's projector (Table III) and cross-correlation loss (Eq. 10)."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn


def projector(widths: Sequence[int]) -> nn.Sequential:
    """Linear layers from `widths[0]` to `widths[-1]`, each followed by GELU and batch norm."""
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), nn.GELU(), nn.BatchNorm1d(after)]
    return nn.Sequential(*layers)


def cross_correlation(first: Tensor, second: Tensor) -> Tensor:
    """The matrix C `[d, d]` of two batches of projections `[images, d]`."""
    return _standardised(first).T @ _standardised(second) / len(first)


def cross_correlation_loss(first: Tensor, second: Tensor, off_diagonal_weight: float) -> Tensor:
    """Eq. 10: Σ(1 − Cᵢᵢ)² + λ·Σ Cᵢⱼ² over i ≠ j, for projections `[images, d]`."""
    first, second = _standardised(first), _standardised(second)
    images = len(first)
    diagonal = (first * second).mean(0)
    # The sum of all C² equals the inner product of two [images, images] matrices, which are
    # far smaller than C.
    total = ((first @ first.T) * (second @ second.T)).sum() / images**2
    return (1 - diagonal).square().sum() + off_diagonal_weight * (total - diagonal.square().sum())


def _standardised(projections: Tensor) -> Tensor:
    """Eqs. 11 and 12, taken over the batch."""
    centred = projections.float() - projections.float().mean(0)
    return centred * (centred.square().mean(0) + 1e-6).rsqrt()
