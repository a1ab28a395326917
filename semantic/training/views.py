"""Random views of a batch of images (Table II), with no loop over images."""

import math

import torch
from torch import Tensor

from semlink.semantic.training.recipe import View

_RGB_TO_YIQ = torch.tensor([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_YIQ_TO_RGB = _RGB_TO_YIQ.inverse()
_VALUES_A_PIECE = 2**18  # what stays in a CPU's cache


class _Dice:
    """One random value for each image, shaped `[images, 1, 1, 1]`."""

    def __init__(self, images: Tensor, generator: torch.Generator) -> None:
        self.count, self.device, self.generator = len(images), images.device, generator

    def uniform(self, low: float = 0, high: float = 1) -> Tensor:
        draws = torch.rand(self.count, 1, 1, 1, generator=self.generator)
        return (low + (high - low) * draws).to(self.device, non_blocking=True)

    def chance(self, probability: float) -> Tensor:
        return self.uniform() < probability


def random_view(images: Tensor, view: View, generator: torch.Generator) -> Tensor:
    """Crop, flip, jitter, grey, blur, solarise and erase float `[images, C, H, W]` in [0, 1]."""
    size = max(1, _VALUES_A_PIECE // images[0].numel()) if images.is_cpu else len(images)
    return torch.cat([_view(piece, view, _Dice(piece, generator)) for piece in images.split(size)])


def mixed(
    images: Tensor, targets: Tensor, chance: float, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Mix some images with the one before, and their targets `[images, width]` in proportion.

    Half of them are blended, and the others have a rectangle pasted in.
    """
    dice, (height, width) = _Dice(images, generator), images.shape[2:]
    share = dice.uniform(0, 0.5) * dice.chance(chance)
    pasted = _band(height, share.sqrt(), dice).mT & _band(width, share.sqrt(), dice)
    weight = torch.where(dice.chance(0.5), share, pasted)
    return (
        images.lerp(images.roll(1, 0), weight),
        targets.lerp(targets.roll(1, 0), weight.mean((2, 3))),
    )


def _view(images: Tensor, view: View, dice: _Dice) -> Tensor:
    height, width = images.shape[2:]
    area = dice.uniform(view.min_area, 1)
    limit = area.log().neg().clamp(max=math.log(4 / 3))  # keeps the crop inside the image
    aspect = (dice.uniform(-1, 1) * limit).exp()
    rows = _crop_matrix(height, (area / aspect).sqrt(), view, dice)
    columns = _crop_matrix(width, (area * aspect).sqrt(), view, dice)
    columns = torch.where(dice.chance(view.flip), columns.flip(2), columns)
    images = (rows @ images @ columns.mT).clamp(0, 1)
    height, width = images.shape[2:]
    if view.jitter:
        images = _jitter(images, view, dice)
    if view.grey:
        images = torch.where(dice.chance(view.grey), _luma(images), images)
    if view.blur:
        sigma = torch.where(dice.chance(view.blur), dice.uniform(0.1, 1), 1e-3)
        images = (_blur_matrix(height, sigma) @ images @ _blur_matrix(width, sigma).mT).clamp(0, 1)
    if view.solarise:  # Eq. 9
        images = torch.where(dice.chance(view.solarise) & (images >= 0.5), 1 - images, images)
    if view.erase:
        square = _band(height, view.erase, dice).mT & _band(width, view.erase, dice)
        images = images.masked_fill(square, 0.5)
    return images


def _crop_matrix(side: int, share: Tensor, view: View, dice: _Dice) -> Tensor:
    """`[images, 1, new side, side]`: resamples a random span of one axis, bicubically."""
    reach, new = round(view.shift * side), math.ceil(view.size * side)
    start = dice.uniform() * (1 - share) * side + dice.uniform(-reach, reach + 1).floor()
    source = (
        start + (torch.arange(new, device=share.device)[:, None] + 0.5) * share * (side / new) - 0.5
    )
    taps = source.floor() + torch.arange(-1, 3, device=share.device)
    distance = (source - taps).abs()
    near = (1.5 * distance - 2.5) * distance.square() + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    matrix = share.new_zeros(len(share), 1, new, side)
    return matrix.scatter_add_(3, taps.long().clamp(0, side - 1), near.where(distance < 1, far))


def _blur_matrix(side: int, sigma: Tensor) -> Tensor:
    pixels = torch.arange(side, device=sigma.device)
    exponent = -0.5 * ((pixels[:, None] - pixels) / sigma).square()
    return exponent.clamp(min=-30).softmax(3)  # denormal weights would be slow


def _band(side: int, share: float | Tensor, dice: _Dice) -> Tensor:
    offset = torch.arange(side, device=dice.device) + 0.5 - dice.uniform(0, side)
    return offset.abs() < share * side / 2


def _luma(images: Tensor) -> Tensor:
    if images.shape[1] == 1:
        return images
    return (images * _RGB_TO_YIQ[0].to(images, non_blocking=True).view(3, 1, 1)).sum(
        1, keepdim=True
    )


def _jitter(images: Tensor, view: View, dice: _Dice) -> Tensor:
    applied = dice.chance(view.jitter)

    def change(most: float) -> Tensor:
        return dice.uniform(-most, most) * applied

    images = (images * (1 + change(view.brightness))).clamp(0, 1)
    mean = _luma(images).mean((2, 3), keepdim=True)
    images = mean.lerp(images, 1 + change(view.contrast)).clamp(0, 1)
    if images.shape[1] == 1:
        return images
    # Saturation scales the two chroma axes, and hue turns them.
    turn = torch.polar(1 + change(view.saturation), 2 * math.pi * change(view.hue)).flatten()
    chroma = images.new_zeros(len(images), 3, 3)
    chroma[:, 0, 0] = 1
    chroma[:, 1, 1] = chroma[:, 2, 2] = turn.real
    chroma[:, 1, 2], chroma[:, 2, 1] = -turn.imag, turn.imag
    to_yiq, to_rgb = (matrix.to(images, non_blocking=True) for matrix in (_RGB_TO_YIQ, _YIQ_TO_RGB))
    return (to_rgb @ chroma @ to_yiq @ images.flatten(2)).view_as(images).clamp(0, 1)
