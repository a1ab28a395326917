"""The orthonormal cosine transform of planes, in order of frequency."""

import math
from functools import lru_cache

import torch
from torch import Tensor


def to_spectrum(planes: Tensor) -> Tensor:
    """float32 `[..., H, W]` to `[..., H·W]`, the lowest frequencies first."""
    height, width = planes.shape[-2:]
    spectrum = cosines(height, planes.device) @ planes @ cosines(width, planes.device).T
    return spectrum.flatten(-2).index_select(-1, _orders(height, width, planes.device)[0])


def to_planes(spectrum: Tensor, height: int, width: int) -> Tensor:
    """The inverse of `to_spectrum`."""
    device = spectrum.device
    grid = spectrum.index_select(-1, _orders(height, width, device)[1]).unflatten(-1, (height, -1))
    planes: Tensor = cosines(height, device).T @ grid @ cosines(width, device)
    return planes


@lru_cache(maxsize=16)
def cosines(size: int, device: torch.device) -> Tensor:
    """The DCT-II matrix `[frequency, position]`."""
    steps = torch.arange(size, dtype=torch.float64)
    matrix = (math.pi / size * steps[:, None] * (steps + 0.5)).cos()
    return torch.nn.functional.normalize(matrix).to(device, torch.float32)


@lru_cache(maxsize=16)
def _orders(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    radius = (torch.arange(height)[:, None] * width) ** 2 + (torch.arange(width) * height) ** 2
    order = radius.flatten().argsort(stable=True)
    return order.to(device), order.argsort().to(device)
