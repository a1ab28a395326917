"""Trials of a user's scheme on a few images, before any work."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from semlink.phy.errors import InputError
from semlink.phy.link import Reception
from semlink.semantic.own.answers import UNJUDGED, as_tensor
from semlink.semantic.own.scheme import Own
from semlink.semantic.scheme import Decoded

IMAGES = 4
_NUMBERS = 8
_CHANNELS = _REPEATS = 8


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
    receptions = [_faded(sent[0], number) for number in range(_CHANNELS)]
    answers = [[scheme.read(reception) for reception in receptions] for _ in range(2)]
    sends = _summary(*map(torch.view_as_real, sent))
    numbers = (torch.cat([_numbers(answer) for answer, _ in each]) for each in answers)
    decoded = answers[0][0][1]
    judged = bool((decoded.labels == UNJUDGED).any())
    decides = _summary(*numbers) if sends else ()
    return Behaviour(sends, decides, decoded.pictures is not None, judged)


def check(scheme: Own, images: Tensor, k: int) -> None:
    """Send these images, or patterns if there are none, and see that only that is decoded."""
    patterns = _patterns(scheme.task.image_shape)
    images, others = (images, patterns[: len(images)]) if len(images) else (patterns, ~patterns)
    reception = _faded(scheme.encode(images, k), 0)
    scheme.fits(images, k)
    scheme.decode(reception)

    def answers_after(encoded: Tensor, count: int) -> Tensor:
        scheme.encode(encoded, k)
        return torch.stack([_numbers(scheme.read(reception)[0]) for _ in range(count)])

    if _same(answers_after(images, 1), answers_after(others, 1)):
        return
    one, other = answers_after(images, _REPEATS), answers_after(others, _REPEATS)
    chance = (one.var(0) + other.var(0)).sum()  # it may draw numbers that are not seeded here
    if (one.mean(0) - other.mean(0)).square().sum() > 10 * chance and not _same(one, other):
        raise InputError(
            f"scheme {scheme.title}: decode depends on what encode was last given, so something "
            "passes between them outside the link; send it in the k symbols"
        )


def _patterns(shape: tuple[int, int, int]) -> Tensor:
    """Slopes, which need no random generator and so are the same everywhere."""
    image, *axes = torch.meshgrid(*map(torch.arange, (IMAGES, *shape)), indexing="ij")
    channel, row, column = axes
    return ((3 + 2 * image) * row + (11 - 3 * image) * column + 53 * (image + channel)).byte()


def _faded(symbols: Tensor, number: int) -> Reception:
    """Over fixed gains and noise, at 20 dB for number 0 and less for the others."""
    images, variance = len(symbols), 10 ** (0.3 * number - 2)
    turns = _chirp(symbols.numel() + images + number)[number:].float()
    phases = torch.polar(torch.ones(()), 2 * math.pi * turns)
    gains = ((0.5 + turns[:images]) * phases[:images])[:, None].expand_as(symbols)
    return Reception(
        symbols=gains * symbols + math.sqrt(variance) * phases[images:].view_as(symbols),
        channel=gains,
        noise_variance=torch.full(symbols.shape, variance),
        delivered=torch.ones(images, dtype=torch.bool),
        airtime_s=0.0,
        signal_power=torch.ones(images),
        noise_power=torch.full((images,), variance),
    )


def _chirp(count: int) -> Tensor:
    """Numbers that are spread evenly from 0 to 1."""
    return torch.arange(1, count + 1, dtype=torch.float64) ** 2 * math.sqrt(2) % 1


def _numbers(answer: Any) -> Tensor:
    parts = vars(answer).values() if isinstance(answer, Decoded) else [answer]
    return torch.cat([as_tensor(part).double().flatten() for part in parts if part is not None])


def _same(one: Tensor, other: Tensor) -> bool:
    return bool((one - other).abs().max() <= 1e-4 * one.abs().max())


def _summary(values: Tensor, again: Tensor) -> tuple[float, ...]:
    if not _same(values, again):
        return ()
    values = torch.nn.functional.normalize(values.double().flatten(), dim=0)
    chirp = _chirp(len(values))
    waves = ((2 * math.pi * (number + 1) * chirp).cos() for number in range(_NUMBERS))
    return tuple(round(float(values @ wave), 3) for wave in waves)
