"""5G's Gray-coded square QAM: Sionna's mapper, and the exact demapper for its constellation."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from semlink.phy import sionna_fec
from semlink.phy.errors import InputError
from semlink.phy.kernels import helper, kernel
from semlink.phy.threads import in_threads

Floats: TypeAlias = NDArray[np.float32]

# These keep every weighted squared distance finite in float32.
_LEAST_VARIANCE = 1e-18
_GREATEST_AMPLITUDE = 1e9

_CHUNK = 1024  # values that stay in the first-level cache while every level is added


class Qam:
    """QAM of unit mean power with 2, 4, 6 or 8 bits a symbol. Sionna is loaded on first use."""

    def __init__(self, bits_per_symbol: int) -> None:
        if bits_per_symbol not in (2, 4, 6, 8):
            raise InputError(f"bits_per_symbol is {bits_per_symbol!r}; it must be 2, 4, 6 or 8")
        self.bits_per_symbol = int(bits_per_symbol)

    @cached_property
    def _mapper(self) -> Callable[[Tensor], Tensor]:
        return sionna_fec.mapper(self.bits_per_symbol)

    @cached_property
    def _labels(self) -> NDArray[np.bool_]:
        """`[levels, bits]` on one axis. A symbol's bits alternate between the two axes."""
        bits = self.bits_per_symbol // 2
        return (np.arange(2**bits)[:, None] >> np.arange(bits) & 1).astype(np.bool_)

    @cached_property
    def levels(self) -> Floats:
        """The amplitudes that either axis takes, float32 `[2 ** (bits_per_symbol / 2)]`."""
        points = self.map(torch.from_numpy(self._labels.repeat(2, axis=1)))
        return points.real.numpy().flatten()

    def map(self, bits: Tensor) -> Tensor:
        """Bits `[..., k * bits_per_symbol]`, 0 or 1 of any dtype, to complex64 `[..., k]`."""
        if bits.ndim == 0 or bits.shape[-1] % self.bits_per_symbol:
            raise InputError(
                f"the bits have shape {list(bits.shape)}; "
                f"the last axis must be a multiple of {self.bits_per_symbol}"
            )
        return self._mapper(bits.cpu())

    def llrs(self, symbols: Tensor, noise_variance: Tensor) -> Tensor:
        """Exact log p(1)/p(0), float32 `[..., k * bits_per_symbol]`, of complex `[..., k]`.

        `noise_variance` is per complex symbol and broadcasts to `symbols`. Where it is infinite
        the symbol is erased and its LLRs are zero.
        """
        llrs = torch.from_numpy(self.demap(*axes(symbols, noise_variance)))
        return llrs.reshape(*symbols.shape[:-1], llrs.shape[-1])

    def demap(self, values: Floats, weights: Floats) -> Floats:
        """`llrs` for the output of `axes`: `[rows, k * bits_per_symbol]`."""
        rows, k = len(values), values.shape[1] // 2
        llrs = np.empty((rows, k, self.bits_per_symbol), np.float32)
        levels, labels = self.levels, self._labels

        def demap(share: slice) -> None:
            y, w = values[share], weights[share]
            for bit, ones in enumerate(labels.T):
                ratio = log_likelihood(y, w, levels[ones])
                ratio -= log_likelihood(y, w, levels[~ones])
                # An LLR for each axis makes a pair, which moves as one complex number.
                llrs[share].view(np.complex64)[..., bit] = ratio.view(np.complex64)

        in_threads(demap, rows, least=1 + 50_000 // (k + 1))
        return llrs.reshape(rows, k * self.bits_per_symbol)


def axes(symbols: Tensor, noise_variance: Tensor) -> tuple[Floats, Floats]:
    """Split complex `[..., k]` into real values and their weights, each float32 `[rows, 2 * k]`.

    Real and imaginary parts alternate. A weight is 1 / `noise_variance`: 0 for an erased symbol.
    """
    if symbols.ndim == 0 or not symbols.is_complex():
        raise InputError(
            f"the symbols are {symbols.dtype} {list(symbols.shape)}; they must be complex [..., k]"
        )
    shape = symbols.shape[:-1].numel(), symbols.shape[-1]
    received = symbols.to("cpu", torch.complex64).numpy(force=True).reshape(shape)
    try:
        variance = np.broadcast_to(noise_variance.float().numpy(force=True), symbols.shape)
    except ValueError:
        raise InputError(
            f"noise_variance has shape {list(noise_variance.shape)}; "
            f"it must broadcast to the symbols' {list(symbols.shape)}"
        ) from None
    if not (variance >= 0).all():
        raise InputError(f"a noise variance is {variance.min()}; it must be from 0 to infinity")
    weights = 1 / np.maximum(variance.reshape(shape), _LEAST_VARIANCE)
    values = np.ascontiguousarray(np.where(weights > 0, received, 0)).view(np.float32)
    if not np.isfinite(values).all():
        raise InputError("a symbol is not finite; to erase it, give it an infinite noise variance")
    both = np.stack([weights, weights], axis=-1).reshape(values.shape)
    return values.clip(-_GREATEST_AMPLITUDE, _GREATEST_AMPLITUDE), both


def log_likelihood(
    values: Floats, weights: Floats, levels: Floats, priors: Floats | None = None
) -> Floats:
    """log Σ exp(prior - weight · (value - level)²) over `levels`, for each of `values`."""
    totals = np.empty(values.shape, np.float32)
    priors = np.zeros_like(levels) if priors is None else priors
    _log_likelihood(values.ravel(), weights.ravel(), levels, priors, totals.ravel())
    return totals


@helper
def _log_add(a: np.float32, b: np.float32) -> np.float32:
    """log(exp(a) + exp(b)) within 1e-6, in arithmetic that the compiler can vectorise."""
    f = np.float32
    x = min(abs(a - b), f(20)) * f(-1 / 8)
    # exp(-|a - b|) from a Padé approximant at an eighth of the argument, squared three times
    even, odd = f(1) + x * x * (f(3 / 28) + x * x * f(1 / 1680)), x * (f(1 / 2) + x * x * f(1 / 84))
    above, below = even + odd, even - odd
    for _ in range(3):
        above, below = above * above, below * below
    # log(1 + e) = 2 artanh(e / (2 + e))
    t = above / (above + below + below)
    u = t * t
    series = f(2) + u * (f(2 / 3) + u * (f(2 / 5) + u * (f(2 / 7) + u * (f(2 / 9) + u * f(0.21)))))
    return max(a, b) + t * series


@kernel
def _log_likelihood(
    values: Floats, weights: Floats, levels: Floats, priors: Floats, totals: Floats
) -> None:
    for start in range(0, len(values), _CHUNK):
        chunk = np.uint64(start), np.uint64(min(start + _CHUNK, len(values)))
        for j in range(len(levels)):
            level, prior = levels[j], priors[j]
            for i in range(*chunk):
                distance = values[i] - level
                term = prior - weights[i] * distance * distance
                totals[i] = _log_add(totals[i], term) if j else term
