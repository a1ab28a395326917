"""Networks that turn float images `[images, C, H, W]` in [0, 1] into latents `[images, 512]`."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from semlink.semantic.architecture import Compact, ResNet34

LATENT = 512


class Residual(nn.Module):
    """Two 3×3 convolutions around a shortcut: ResNet's basic block."""

    def __init__(self, before: int, after: int, activation: nn.Module, stride: int = 1) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_normalised(before, after, 3, stride), activation, *_normalised(after, after, 3)
        )
        same = before == after and stride == 1
        self.shortcut = nn.Sequential(*([] if same else _normalised(before, after, 1, stride)))
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.activation(self.body(x) + self.shortcut(x))
        return result


class ConvBackbone(nn.Module):
    """The compact backbone or ResNet-34, for images of any size."""

    def __init__(self, architecture: Compact | ResNet34, channels: int) -> None:
        super().__init__()
        if isinstance(architecture, Compact):
            layers = _compact(architecture, channels)
        else:
            layers = _resnet34(channels)
        self.layers = nn.Sequential(*layers)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        # Permuted, so that the gradient comes back channels last and stays on the quick kernels.
        return self.spatial(images).permute(0, 2, 3, 1).mean((1, 2))

    def spatial(self, images: Tensor) -> Tensor:
        """The latent before it is averaged: `[images, 512, rows, columns]`."""
        dtype = next(self.parameters()).dtype
        centred = (4 * images - 2).to(dtype, memory_format=torch.channels_last)
        features: Tensor = self.layers(centred)
        return features


def classifier(architecture: Compact | ResNet34, channels: int, classes: int) -> nn.Sequential:
    """A backbone and a linear layer: images in, logits `[images, classes]` out."""
    return nn.Sequential(ConvBackbone(architecture, channels), nn.Linear(LATENT, classes))


def _normalised(before: int, after: int, size: int, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(before, after, size, stride, (size - 1) // 2, bias=False)
    return [convolution, nn.BatchNorm2d(after)]


def _compact(architecture: Compact, channels: int) -> list[nn.Module]:
    silu = nn.SiLU()
    layers = [*_normalised(channels, architecture.widths[0], 4, stride=2), silu]
    stages = zip(pairwise(architecture.widths), architecture.blocks, strict=True)
    for (before, after), blocks in stages:
        convolution, norm = _normalised(before, after, 3)
        layers += [convolution, nn.MaxPool2d(2, ceil_mode=True), norm, silu]
        layers += [Residual(after, after, silu) for _ in range(blocks)]
    return [*layers, *_normalised(architecture.widths[-1], LATENT, 1), silu]


def _resnet34(channels: int) -> list[nn.Module]:
    relu = nn.ReLU(inplace=True)
    layers = [*_normalised(channels, 64, 3), relu, nn.MaxPool2d(3, 2, 1)]
    widths = [64] * 4 + [128] * 4 + [256] * 6 + [512] * 3
    return layers + [Residual(a, b, relu, stride=b // a) for a, b in pairwise(widths)]
