"""Complex symbols and their power."""

import torch
from torch import Tensor


def power(symbols: Tensor) -> Tensor:
    """|x|² of each complex symbol, as a real tensor of the same shape."""
    return symbols.real.square() + symbols.imag.square()


def mean_power(symbols: Tensor) -> Tensor:
    """The mean of |x|² over each image's symbols `[images, k]`: `[images, 1]`."""
    reals = torch.view_as_real(symbols.resolve_conj()).flatten(-2)
    length: Tensor = torch.linalg.vector_norm(reals, dim=-1, keepdim=True)
    return length.square() / symbols.shape[-1]


def pair(reals: Tensor) -> Tensor:
    """Pair reals `[..., 2k]` into complex64 symbols `[..., k]`."""
    return torch.view_as_complex(reals.float().unflatten(-1, (-1, 2)).contiguous())


def unit_power(symbols: Tensor) -> Tensor:
    """Scale each image's symbols `[images, k]` to a mean power of 1."""
    return symbols * mean_power(symbols).rsqrt()
