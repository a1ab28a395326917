"""SC-GIR's channel coder and task head: one set of weights for every k and SNR."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semlink.phy.link import Reception, equalise
from semlink.phy.symbols import pair, unit_power, unpair
from semlink.semantic.architecture import CoderShape

_RATE_KNOTS = 10  # k = 1, 2, 4 ... 512
_SNR_KNOTS = 11  # -20, -15 ... 30 dB


class Coder(nn.Module):
    """Latents to k symbols, and a Reception back to latents and classes.

    The sender makes `symbols` distinct symbols, shaped for the rate. It sends the first k, going
    round again when k is larger; the receiver adds up the copies by their reliability. The sender
    needs no knowledge of the channel.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, shape: CoderShape, latent: int, classes: int) -> None:
        super().__init__()
        self.symbols = shape.symbols
        self.register_buffer("centre", torch.zeros(latent))
        self.register_buffer("scale", torch.ones(()))
        self.sender = _perceptron(latent + _RATE_KNOTS, shape.hidden, 2 * shape.symbols)
        self.log_gain = nn.Parameter(torch.zeros(_RATE_KNOTS * shape.symbols))
        heard = 3 * shape.symbols + _RATE_KNOTS + _SNR_KNOTS
        self.receiver = _perceptron(heard, shape.hidden, latent)
        self.head = task_head(latent, shape.head, classes)

    def standardise(self, latents: Tensor) -> Tensor:
        """Latents as the receiver rebuilds them: zero mean and unit mean square."""
        return (latents - self.centre) / self.scale

    def distinct_symbols(self, latents: Tensor, k: Tensor) -> Tensor:
        """For latents `[images, latent]` and rates `[images]`: complex64 `[images, symbols]`."""
        rate = _rate_features(k)
        reals = self.sender(torch.cat([self.standardise(latents), 4 * rate], 1))
        log_gain = rate @ self.log_gain.view(_RATE_KNOTS, -1)
        return torch.mul(pair(reals), log_gain.float().exp())

    def fill(self, distinct: Tensor, k: int) -> Tensor:
        """Cut or repeat distinct symbols to `[images, k]`, at unit power."""
        # As reals, since complex tensors cannot be repeated on the way to ONNX.
        reals = unpair(distinct).repeat(1, math.ceil(k / self.symbols))
        return unit_power(pair(reals[:, : 2 * k]))

    def send(self, latents: Tensor, k: int) -> Tensor:
        """Latents `[images, latent]` to complex64 `[images, k]`, at unit power."""
        return self.fill(self.distinct_symbols(latents, latents.new_full(latents.shape[:1], k)), k)

    def evidence(self, reception: Reception) -> Tensor:
        """The receiver's input `[images, features]`: each distinct symbol's MMSE estimate and its
        reliability, the rate, and the mean SNR of those symbols."""
        symbols, variance = equalise(reception)
        images, k = symbols.shape
        precision = variance.clamp(min=1e-6).reciprocal()
        matched, precision = self._fold(symbols * precision), self._fold(precision)
        shrink = (1 + precision).reciprocal()
        snr_db = 10 * (precision.sum(1) / min(k, self.symbols)).log10()
        features = [
            # Not `view_as_real`, whose gradient fails where a lone row starts at an odd offset.
            torch.stack([matched.real * shrink, matched.imag * shrink], 2).flatten(1),
            precision * shrink / 2,
            4 * _rate_features(torch.full((images,), k, device=symbols.device)),
            4 * hats((snr_db + 20) / 5, _SNR_KNOTS),
        ]
        return torch.cat(features, 1)

    def _fold(self, values: Tensor) -> Tensor:
        padded = F.pad(values, (0, -values.shape[1] % self.symbols))
        return padded.reshape(len(values), -1, self.symbols).sum(1)


def task_head(latent: int, width: int, classes: int) -> nn.Sequential:
    """Table IV's four layers, ending in bare logits."""
    layers: list[nn.Module] = []
    for before in (latent, width, width):
        layers += [nn.Linear(before, width), nn.PReLU(), nn.BatchNorm1d(width)]
    return nn.Sequential(*layers, nn.Linear(width, classes))


def _perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden),
        nn.GELU(),
        nn.Linear(hidden, hidden),
        nn.GELU(),
        nn.Linear(hidden, outputs),
    )


def _rate_features(k: Tensor) -> Tensor:
    return hats(k.float().log2(), _RATE_KNOTS)


def hats(position: Tensor, knots: int) -> Tensor:
    """Linear interpolation weights `[images, knots]`, flat beyond the first and last knot."""
    distance = position.clamp(0, knots - 1)[:, None] - torch.arange(knots, device=position.device)
    return (1 - distance.abs()).clamp(min=0)
