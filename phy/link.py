"""What every link gives its receiver, and the one equaliser that serves every scheme."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch
from torch import Tensor

from semlink.phy.frameworks import is_tensorflow
from semlink.phy.symbols import power

LEAST_GAIN = 1e-20


@dataclass(frozen=True)
class Reception:
    """What arrived: `symbols ≈ channel · sent + noise`, with the pilots taken out."""

    symbols: Tensor
    """Received and not equalised: complex64 `[images, symbols]`."""
    channel: Tensor
    """The receiver's estimate of each symbol's gain: complex64 `[images, symbols]`."""
    noise_variance: Tensor
    """Of the complex noise, the estimate's error included: float32 `[images, symbols]`."""
    delivered: Tensor
    """False where the link lost an image's frame: bool `[images]`."""
    airtime_s: float
    """Spent on all these images, pilots included."""
    signal_power: Tensor
    """Measured mean power of the faded signal: float32 `[images]`, NaN where lost."""
    noise_power: Tensor
    """Measured mean power of the noise: float32 `[images]`, NaN where lost. Both are on a scale
    on which the noise is steady, so the ratio of their sums is the SNR averaged over fading."""

    def to(self, device: str | torch.device) -> "Reception":
        return self.map(lambda tensor: tensor.to(device))

    def rows(self, images: Tensor) -> "Reception":
        """Of these images alone."""
        airtime_s = self.airtime_s * len(images) / len(self.delivered)
        return replace(self.map(lambda tensor: tensor[images]), airtime_s=airtime_s)

    def map(self, change: Callable[[Tensor], Any]) -> "Reception":
        """With `change` applied to each tensor."""
        fields = vars(self).items()
        return replace(self, **{key: change(x) for key, x in fields if isinstance(x, Tensor)})

    # With these two, a `tf.function` can take and return a Reception.
    def __tf_flatten__(self) -> tuple[None, tuple[Any, ...]]:
        return None, tuple(vars(self).values())

    @classmethod
    def __tf_unflatten__(cls, metadata: None, fields: tuple[Any, ...]) -> "Reception":
        return cls(*fields)


class Link(Protocol):
    """Carries each image in k channel uses."""

    def payload_symbols(self, k: int) -> int:
        """How many of k channel uses are left for a scheme once the link has its pilots."""

    def transmit(
        self,
        symbols: Tensor,
        snr_db: float | Tensor,
        *,
        k: int | None = None,
        first_image: int | None = None,
        scheme: int = 0,
    ) -> Reception:
        """Send one row of symbols for each image. TensorFlow's tensors come back as such.

        Args:
            symbols: complex64 `[images, payload_symbols(k)]`, each row of unit mean power.
            snr_db: Es/N0 per complex symbol, averaged over fading; one value or, except on a
                radio, `[images]`.
            k: channel uses per image, pilots included. Needed only with pilots.
            first_image: the first row's number, which selects the random draws. By default the
                numbers carry on from the last call, so that each call meets a new channel.
            scheme: a number for a radio frame's header.
        """


def equalise(reception: Reception) -> tuple[Tensor, Tensor]:
    """Undo the channel without bias.

    Returns the symbols (complex64) and the variance of the noise left on each (float32), both
    `[images, symbols]`. A symbol with no gain, or in a lost frame, is 0 with infinite variance.
    """
    if is_tensorflow(reception.symbols):
        from semlink.phy import tensorflow_bridge

        return tensorflow_bridge.equalise(reception)
    channel, variance = map(_once_if_flat, (reception.channel, reception.noise_variance))
    gain = power(channel)
    erased = (gain < LEAST_GAIN) | ~reception.delivered[:, None]
    gain = gain.masked_fill(erased, 1)
    symbols = reception.symbols * (channel.conj() * gain.reciprocal())
    variance = (variance / gain).masked_fill(erased, torch.inf).expand_as(symbols).contiguous()
    return symbols.masked_fill(erased, 0) if erased.any() else symbols, variance


def _once_if_flat(values: Tensor) -> Tensor:
    """A flat channel repeats one value along each row, without copies."""
    return values[:, :1] if values.stride(1) == 0 else values
