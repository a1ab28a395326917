"""The rivals' encoders and decoders, between centred pictures and planes a quarter as wide."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semlink.semantic.rivals.shapes import HEAD_WIDTH, Plain, Residual, RivalShape, Transformer

STRIDE = 4
_STEERING = 48


class Steered(nn.Module):
    """A layer whose input is scaled and shifted, feature by feature, by the rate and the SNR."""

    def __init__(self, width: int, *body: nn.Module, shortcut: bool = False) -> None:
        super().__init__()
        self.width, self.body, self.shortcut = width, nn.Sequential(*body), shortcut

    def forward(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        shape = (-1, self.width, 1, 1) if x.ndim == 4 else (-1, 1, self.width)
        result: Tensor = self.body(torch.addcmul(shift.view(shape), x, scale.view(shape)))
        return x + result if self.shortcut else result


class Half(nn.Module):
    """An encoder or a decoder: layers in a row, some of them steered by `conditions`."""

    def __init__(self, layers: Sequence[nn.Module], conditions: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self._widths = [layer.width for layer in layers if isinstance(layer, Steered)]
        last = _zeroed(nn.Linear(_STEERING, 2 * sum(self._widths)))
        self.steering = nn.Sequential(nn.Linear(conditions, _STEERING), nn.SiLU(), last)

    def forward(self, x: Tensor, conditions: Tensor) -> Tensor:
        scales, shifts = self.steering(4 * conditions).chunk(2, 1)
        pairs = zip((1 + scales).split(self._widths, 1), shifts.split(self._widths, 1), strict=True)
        x = x.contiguous(memory_format=torch.channels_last)
        for layer in self.layers:
            x = layer(x, *next(pairs)) if isinstance(layer, Steered) else layer(x)
        return x


def layers(
    shape: RivalShape, colours: int, planes: int, grid: tuple[int, int]
) -> tuple[list[nn.Module], list[nn.Module]]:
    """Of the encoder and the decoder, for `planes` planes of size `grid` between them."""
    if isinstance(shape, Plain):
        return _plain(shape, colours, planes)
    if isinstance(shape, Residual):
        return _residual(shape, colours, planes)
    return _transformer(shape, colours, planes, grid)


def _plain(shape: Plain, colours: int, planes: int) -> tuple[list[nn.Module], list[nn.Module]]:
    def down(before: int, after: int, stride: int) -> nn.Module:
        return nn.Conv2d(before, after, 5, stride, 2)

    def up(before: int, after: int, stride: int) -> nn.Module:
        if stride == 1:
            return down(before, after, 1)
        return nn.ConvTranspose2d(before, after, 5, stride, 2, output_padding=1)

    def chain(convolutions: list[nn.Module], widths: Sequence[int]) -> list[nn.Module]:
        later = zip(widths, convolutions[1:], strict=True)
        return [convolutions[0], *(Steered(n, nn.PReLU(), convolution) for n, convolution in later)]

    steps = list(zip(pairwise((colours, *shape.widths, planes)), (2, 2, 1, 1, 1), strict=True))
    encoder = [down(a, b, stride) for (a, b), stride in steps]
    decoder = [up(b, a, stride) for (a, b), stride in reversed(steps)]
    return chain(encoder, shape.widths), chain(decoder, shape.widths[::-1])


def _residual(
    shape: Residual, colours: int, planes: int
) -> tuple[list[nn.Module], list[nn.Module]]:
    width, silu = shape.width, nn.SiLU()

    def convolution(before: int, after: int) -> nn.Conv2d:
        return nn.Conv2d(before, after, 3, padding=1)

    def block() -> Steered:
        first, second = convolution(width, width), _zeroed(convolution(width, width))
        return Steered(width, silu, first, silu, second, shortcut=True)

    encoder = [
        nn.Conv2d(colours, width // 2, 4, 2, 1),
        Steered(width // 2, silu, nn.Conv2d(width // 2, width, 3, 2, 1)),
        *(block() for _ in range(shape.blocks[0])),
        Steered(width, convolution(width, planes)),
    ]
    decoder = [
        convolution(planes, width),
        *(block() for _ in range(shape.blocks[1])),
        Steered(width, convolution(width, width), nn.PixelShuffle(2), silu),
        convolution(width // 4, 4 * colours),
        nn.PixelShuffle(2),
    ]
    return encoder, decoder


def _transformer(
    shape: Transformer, colours: int, planes: int, grid: tuple[int, int]
) -> tuple[list[nn.Module], list[nn.Module]]:
    width, patch = shape.width, colours * STRIDE**2

    def blocks(count: int) -> list[nn.Module]:
        found: list[nn.Module] = []
        for _ in range(count):
            dense = nn.Linear(width, 3 * width), nn.GELU(), _zeroed(nn.Linear(3 * width, width))
            found.append(Steered(width, nn.LayerNorm(width), _Attention(width), shortcut=True))
            found.append(Steered(width, nn.LayerNorm(width), *dense, shortcut=True))
        return found

    encoder = [
        nn.PixelUnshuffle(STRIDE),
        _ToTokens(patch, width, grid),
        *blocks(shape.blocks[0]),
        Steered(width, nn.Linear(width, width), nn.GELU()),
        _FromTokens(width, planes, grid),
    ]
    decoder = [
        _ToTokens(planes, width, grid),
        Steered(width, nn.GELU(), nn.Linear(width, width), shortcut=True),
        *blocks(shape.blocks[1]),
        _FromTokens(width, patch, grid),
        nn.PixelShuffle(STRIDE),
    ]
    return encoder, decoder


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.inward, self.outward = nn.Linear(width, 3 * width), _zeroed(nn.Linear(width, width))

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.inward(tokens).unflatten(2, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*heads.unbind())
        result: Tensor = self.outward(mixed.transpose(1, 2).flatten(2))
        return result


class _ToTokens(nn.Module):
    def __init__(self, planes: int, width: int, grid: tuple[int, int]) -> None:
        super().__init__()
        self.dense = nn.Linear(planes, width)
        self.places = nn.Parameter(torch.empty(1, grid[0] * grid[1], width))
        nn.init.normal_(self.places, std=0.2)

    def forward(self, planes: Tensor) -> Tensor:
        tokens: Tensor = self.dense(planes.flatten(2).mT)
        return tokens + self.places.to(tokens.dtype)


class _FromTokens(nn.Module):
    def __init__(self, width: int, planes: int, grid: tuple[int, int]) -> None:
        super().__init__()
        self.dense, self.grid = nn.Linear(width, planes), grid

    def forward(self, tokens: Tensor) -> Tensor:
        planes: Tensor = self.dense(tokens).mT.unflatten(2, self.grid)
        return planes


def _zeroed(layer: nn.Module) -> nn.Module:
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer
