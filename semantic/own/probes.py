"""Trials of a user's scheme on a few images, before any work."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from semlink.phy.errors import InputError
from semlink.phy.link import Reception
from semlink.semantic.own.answers import UNJUDGED, as_tensor
from semlink.semantic.own.scheme import Own
from semlink.semantic.scheme import Decoded

IMAGES = 4
_NUMBERS, _TOLERANCE = 8, 0.02
_VARIANCE = 0.01


class Behaviour(NamedTuple):
    """What a scheme does with fixed patterns, in a few numbers; none where that varies."""

    sends: tuple[float, ...]
    decides: tuple[float, ...]
    rebuilds: bool
    judged: bool
    """Whether it leaves the class to a judge of its pictures."""


def behaviour(scheme: Own, k: int) -> Behaviour:
    """Unlike a hash of weights, this also follows its code, and tells its two halves apart."""
    patterns = _patterns(scheme.task.image_shape)
    sent = [scheme.encode(patterns, k) for _ in range(2)]
    answers = [scheme.read(_clean(sent[0])) for _ in range(2)]
    sends = _summary(*map(torch.view_as_real, sent))
    decides = _summary(*(_numbers(answer) for answer, _ in answers)) if sends else ()
    decoded = answers[0][1]
    judged = bool((decoded.labels == UNJUDGED).any())
    return Behaviour(sends, decides, decoded.pictures is not None, judged)


def alike(ours: Sequence[float], theirs: Sequence[float]) -> bool:
    """Whether two of a `Behaviour`'s summaries differ by no more than rounding."""
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(abs(a - b) <= _TOLERANCE for a, b in pairs)


def check(scheme: Own, images: Tensor, k: int) -> None:
    """Send real images over a clean link, and see that nothing else reaches the decoder."""
    reception = _clean(scheme.encode(images, k))
    scheme.fits(images, k)
    (answer, decoded), first = scheme.read(reception), _numbers(scheme.read(reception)[0])
    if (pictures := decoded.pictures) is not None and _out_of_range(pictures):
        raise InputError(
            f"scheme {scheme.title} gives pictures from {pictures.min():.3g} to "
            f"{pictures.max():.3g}; they must be uint8, or floats from 0 to 1"
        )
    scheme.decode(reception)
    if not _same(_numbers(answer), first):
        return  # it draws numbers that cannot be seeded from here
    scheme.encode(_patterns(scheme.task.image_shape)[: len(images)], k)
    if not _same(_numbers(scheme.read(reception)[0]), first):
        raise InputError(
            f"scheme {scheme.title}: decode depends on what encode was last given, so something "
            "passes between them outside the link; send it in the k symbols"
        )


def _out_of_range(pictures: Tensor) -> bool:
    """On another scale, such as -1 to 1; a decoder with no limiter only overshoots a little."""
    return pictures.is_floating_point() and bool(
        ((pictures - 0.5).abs() > 0.75).float().mean() > 0.1
    )


def _patterns(shape: tuple[int, int, int]) -> Tensor:
    """Slopes, which need no random generator and so are the same everywhere."""
    image, *axes = torch.meshgrid(*map(torch.arange, (IMAGES, *shape)), indexing="ij")
    channel, row, column = axes
    return ((3 + 2 * image) * row + (11 - 3 * image) * column + 53 * (image + channel)).byte()


def _clean(symbols: Tensor) -> Reception:
    images = len(symbols)
    return Reception(
        symbols=symbols,
        channel=torch.ones_like(symbols),
        noise_variance=torch.full(symbols.shape, _VARIANCE),
        delivered=torch.ones(images, dtype=torch.bool),
        airtime_s=0.0,
        signal_power=torch.ones(images),
        noise_power=torch.full((images,), _VARIANCE),
    )


def _numbers(answer: Any) -> Tensor:
    parts = vars(answer).values() if isinstance(answer, Decoded) else [answer]
    return torch.cat([as_tensor(part).double().flatten() for part in parts if part is not None])


def _same(one: Tensor, other: Tensor) -> bool:
    return bool((one - other).abs().max() <= 1e-4 * one.abs().max())


def _summary(values: Tensor, again: Tensor) -> tuple[float, ...]:
    if not _same(values, again):
        return ()
    values = torch.nn.functional.normalize(values.double().flatten(), dim=0)
    chirp = torch.arange(1, len(values) + 1, dtype=torch.float64) ** 2 * math.sqrt(2) % 1
    waves = ((2 * math.pi * (number + 1) * chirp).cos() for number in range(_NUMBERS))
    return tuple(round(float(values @ wave), 3) for wave in waves)
