"""Pictures as a linear analogue link leaves them, for training a judge that is fair to rivals."""

import math

import torch
from torch import Tensor

from semlink.semantic.rivals.dct import cosines, to_planes, to_spectrum

_NOISE = 2e-3, 0.6  # on CIFAR-10, a PSNR from about 34 dB down to 19 dB


def analogue_pictures(images: Tensor, generator: torch.Generator) -> Tensor:
    """Blur and stain float `[images, C, H, W]` in [0, 1], each to its own degree.

    Each cosine coefficient meets white noise and a Wiener filter. A random share of the noise is
    kept, since a learned decoder removes much of it.
    """
    count, channels, height, width = images.shape
    colours = cosines(channels, images.device)
    spectrum = colours @ to_spectrum(images - 0.5)
    level, kept = torch.rand(2, count, 1, 1, generator=generator).to(images.device)
    variance = _NOISE[0] * (level * math.log(_NOISE[1] / _NOISE[0])).exp()
    seed = int(torch.randint(2**62, (), generator=generator))
    noise = torch.empty_like(spectrum).normal_(
        generator=torch.Generator(images.device).manual_seed(seed)
    )
    prior = spectrum.square().mean(0)
    filtered = (spectrum + kept * variance.sqrt() * noise) * prior / (prior + variance)
    return (to_planes(colours.T @ filtered, height, width) + 0.5).clamp(0, 1)
