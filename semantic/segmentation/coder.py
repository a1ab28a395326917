"""The channel coder and task head for a spatial latent: one set of weights for every k and SNR."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semlink.phy.link import Reception, equalise
from semlink.phy.symbols import pair, unit_power
from semlink.semantic.architecture import CoderShape

_CELLS = 256


class SpatialCoder(nn.Module):
    """Latents `[images, latent, *grid]` to k symbols, and a Reception to a class for each pixel.

    The grid is pooled to about 256 cells, each with `shape.symbols` distinct symbols. Every cell's
    first symbol is sent, then every cell's second, until k is reached; the cells take their turns
    in a scattered order. A larger k goes round again. The sender knows k, and not the channel.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, shape: CoderShape, latent: int, classes: int, grid: tuple[int, int]) -> None:
        super().__init__()
        self.grid, self.pool = grid, max(1, round(math.sqrt(math.prod(grid) / _CELLS)))
        self.cells = math.ceil(grid[0] / self.pool), math.ceil(grid[1] / self.pool)
        self.symbols = shape.symbols * math.prod(self.cells)
        self._turns = _scattered(*self.cells)
        hidden, head = shape.hidden, shape.head
        self.register_buffer("centre", torch.zeros(latent))
        self.register_buffer("scale", torch.ones(()))
        self.sender = nn.ModuleDict(
            {
                "latent": nn.Sequential(
                    nn.Conv2d(latent, head, 1),
                    nn.GELU(),
                    nn.Conv2d(head, hidden, self.pool, self.pool),
                ),
                "rate": nn.Conv2d(shape.symbols, hidden, 1),
                "body": nn.Sequential(_Block(hidden), nn.Conv2d(hidden, 2 * shape.symbols, 1)),
            }
        )
        self.listener = nn.Conv2d(3 * shape.symbols + 1, hidden, 3, padding=1)
        self.place = nn.Parameter(torch.zeros(hidden * math.prod(self.cells)))
        self.receiver = nn.Sequential(_Block(hidden), _Block(hidden))
        self.head = nn.Sequential(
            *_doubled(hidden, head),
            _Block(head),
            *_doubled(head, (head + 1) // 2),
            nn.Conv2d((head + 1) // 2, classes, 3, padding=1),
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def standardise(self, latents: Tensor) -> Tensor:
        """At zero mean and unit mean square, and padded to whole cells."""
        below, right = (-side % self.pool for side in self.grid)
        return F.pad((latents - self.centre[:, None, None]) / self.scale, (0, right, 0, below))

    def distinct_symbols(self, standard: Tensor, k: Tensor) -> Tensor:
        """For standardised latents and rates `[images]`: complex64 `[images, symbols]`."""
        sent = self._on_cells((torch.arange(self.symbols, device=k.device) < k[:, None]).float())
        mixed = self.sender["latent"](standard) + self.sender["rate"](sent)
        symbols = pair(self.sender["body"](mixed).flatten(2).transpose(1, 2))
        return symbols[:, self._turns].transpose(1, 2).flatten(1)

    def fill(self, distinct: Tensor, k: int) -> Tensor:
        """Cut or repeat distinct symbols to `[images, k]`, at unit power."""
        return unit_power(distinct[:, torch.arange(k) % self.symbols])

    def evidence(self, reception: Reception) -> Tensor:
        """`[images, features, *cells]`: each symbol's MMSE estimate, its reliability, the SNR."""
        symbols, variance = equalise(reception)
        weight = variance.clamp(min=1e-6).reciprocal()
        parts = torch.stack([symbols.real * weight, symbols.imag * weight, weight], 1)
        rounds = F.pad(parts, (0, -parts.shape[2] % self.symbols)).unflatten(2, (-1, self.symbols))
        sums = rounds.sum(2)
        features = self._on_cells((sums / (1 + sums[:, 2:])).flatten(1))
        snr = weight.mean(1).clamp(1e-2, 1e3).log10()
        return torch.cat([features, snr.view(-1, 1, 1, 1).expand(-1, 1, *self.cells)], 1)

    def receive(self, evidence: Tensor) -> Tensor:
        """What the head works on: `[images, hidden, *cells]`."""
        heard = self.listener(evidence.contiguous(memory_format=torch.channels_last))
        features: Tensor = self.receiver(heard + self.place.view(-1, *self.cells))
        return features

    def logits(self, features: Tensor, size: tuple[int, int]) -> Tensor:
        """float32 `[images, classes, *size]`."""
        padded = [
            round(side * cells * self.pool / grid)
            for side, cells, grid in zip(size, self.cells, self.grid, strict=True)
        ]
        logits: Tensor = F.interpolate(self.head(features).float(), padded, mode="bilinear")
        return logits[..., : size[0], : size[1]]

    def _on_cells(self, values: Tensor) -> Tensor:
        """From the order of sending, `[images, planes · cells]`, to `[images, planes, *cells]`."""
        planes = values.reshape(len(values), -1, len(self._turns))
        return planes[..., self._turns.argsort()].reshape(len(values), -1, *self.cells)


class _Block(nn.Module):
    """A residual block with no batch statistics, since a batch mixes rates and SNRs."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.GroupNorm(1, width),
            nn.Conv2d(width, width, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(width, width, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = x + self.body(x)
        return result


def _doubled(before: int, after: int) -> list[nn.Module]:
    """The four new pixels start alike, or training would first have to undo a chequerboard."""
    convolution = nn.Conv2d(before, 4 * after, 1)
    with torch.no_grad():
        for weight in convolution.parameters():
            weight.copy_(weight[::4].repeat_interleave(4, 0))
    return [convolution, nn.PixelShuffle(2), nn.GELU()]


def _scattered(rows: int, columns: int) -> Tensor:
    """The cells in an order whose every beginning is spread evenly: the R2 sequence's."""
    ranks = [(7549 * r + 5698 * c) % 10000 for r in range(rows) for c in range(columns)]
    return torch.tensor(ranks, device="cpu").argsort(stable=True)
