"""Complex symbols and their power. `pair`, `unpair` and `unit_power` take TensorFlow's too."""

from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from semlink.phy.errors import InputError
from semlink.phy.frameworks import is_tensorflow

_POWER_TOLERANCE = 1e-3


def power(symbols: Tensor) -> Tensor:
    """|x|² of each complex symbol, as a real tensor of the same shape."""
    return symbols.real.square() + symbols.imag.square()


def mean_power(symbols: Tensor) -> Tensor:
    """The mean of |x|² over each image's symbols `[images, k]`: `[images, 1]`."""
    length: Tensor = torch.linalg.vector_norm(unpair(symbols), dim=-1, keepdim=True)
    return length.square() / symbols.shape[-1]


def pair(reals: Tensor | NDArray[Any]) -> Tensor:
    """Pair neighbouring reals `[..., 2k]` into complex64 symbols `[..., k]`."""
    reals = torch.tensor(reals) if isinstance(reals, np.ndarray) else reals
    foreign = is_tensorflow(reals)
    if (reals.shape[-1] or 0) % 2:
        raise InputError(f"pair needs an even number of reals, not {list(reals.shape)}")
    if foreign:
        from semlink.phy import tensorflow_bridge

        return cast(Tensor, tensorflow_bridge.pair(reals))
    pairs = reals.float().unflatten(-1, (-1, 2))
    return torch.view_as_complex(pairs.clone(memory_format=torch.contiguous_format))


def unpair(symbols: Tensor) -> Tensor:
    """Undo `pair`: complex symbols `[..., k]` to reals `[..., 2k]`."""
    if is_tensorflow(symbols):
        from semlink.phy import tensorflow_bridge

        return cast(Tensor, tensorflow_bridge.unpair(symbols))
    return torch.view_as_real(symbols.resolve_conj()).flatten(-2)


def unit_power(symbols: Tensor) -> Tensor:
    """Scale each image's symbols `[images, k]` to a mean power of 1."""
    foreign = is_tensorflow(symbols)
    if not symbols.dtype.is_complex:
        raise InputError("unit_power takes complex symbols; make them with semlink.phy.pair")
    if foreign:
        from semlink.phy import tensorflow_bridge

        return cast(Tensor, tensorflow_bridge.unit_power(symbols))
    return symbols * mean_power(symbols).rsqrt()


def check_unit_power(symbols: Tensor) -> None:
    """Refuse rows `[images, k]` that do not have the mean power for which SNR is defined."""
    powers = mean_power(symbols.detach())[:, 0]
    if (right := (powers - 1).abs() <= _POWER_TOLERANCE).all():
        return
    row = int(right.logical_not().nonzero()[0])
    if not symbols[row].isfinite().all():
        raise InputError(
            f"row {row}'s symbols hold NaN or infinity, which unit_power also makes of zeros"
        )
    raise InputError(
        f"row {row}'s symbols have a mean power of {powers[row]:.4g}, and SNR is defined for 1; "
        "scale them with semlink.phy.unit_power"
    )
