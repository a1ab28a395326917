"""Reads what a user's decoder returns, and refuses what it cannot have meant."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semlink.phy.errors import InputError
from semlink.semantic.scheme import LOST, Decoded

UNJUDGED = -3
"""The label of a picture that came with none."""
_HIGHEST_LABEL = 2**20
_SLACK = 1e-3  # which rounds to the same byte


@dataclass(frozen=True)
class Task:
    """What a run asks of a scheme."""

    image_shape: tuple[int, int, int]
    classes: tuple[str, ...]
    named: bool = True
    """If not, the classes are the numbers that occur, and there may be more."""
    segments: bool = False


def as_tensor(value: Any) -> Tensor:
    """From either framework, or NumPy."""
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True)
    if not hasattr(value, "__array__"):
        raise InputError(f"it returned {type(value).__name__}, not one tensor")
    array = np.array(value)
    return torch.from_numpy(array.astype(np.float32) if array.dtype.name == "bfloat16" else array)


def read_answer(answer: Any, images: int, task: Task, channels_last: bool) -> Decoded:
    """Pictures keep their type."""

    def planes(value: Any) -> Tensor:
        tensor = as_tensor(value)
        if tensor.shape[:1] != (images,) or tensor.is_complex():
            raise InputError(f"it returned {_kind(tensor)} for {images} images")
        if not tensor.isfinite().all():
            raise InputError("its answer holds NaN or infinity")
        return tensor.movedim(-1, 1) if channels_last and tensor.ndim == 4 else tensor

    decoded = Decoded(torch.full((images,), 0 if task.segments else UNJUDGED))
    if isinstance(answer, Decoded):
        decoded = Decoded(_classes(planes(answer.labels), task, ()))
        answer = answer.masks if task.segments else answer.pictures
        if answer is None and not task.segments:
            return decoded
    elif not task.segments and (answer := as_tensor(answer)).ndim < 3:
        return Decoded(_classes(planes(answer), task, ()))
    answer = planes(answer)
    if task.segments:
        return replace(decoded, masks=_classes(answer, task, task.image_shape[1:]).byte())
    if answer.shape[1:] != task.image_shape:
        channels, *size = task.image_shape
        shape = [images, *size, channels] if channels_last else [images, channels, *size]
        found = answer.movedim(1, -1) if channels_last and answer.ndim == 4 else answer
        raise InputError(f"its pictures must be {shape}, not {list(found.shape)}")
    if answer.dtype != torch.uint8 and not answer.is_floating_point():
        raise InputError(f"its pictures must be uint8, or floats from 0 to 1, not {answer.dtype}")
    if answer.is_floating_point() and (answer.min() < -_SLACK or answer.max() > 1 + _SLACK):
        raise InputError(
            f"its pictures are floats from {answer.min():.3g} to {answer.max():.3g}; bring them to "
            "the scale of 0 to 1, and clamp them"
        )
    return replace(decoded, pictures=answer)


def _classes(answer: Tensor, task: Task, size: tuple[int, ...]) -> Tensor:
    """From class numbers `[images, *size]`, or scores `[images, classes, *size]`."""
    count = len(task.classes)
    if answer.shape[1:] == size and not answer.is_floating_point():
        answer = answer.long()
        highest = count - 1 if task.named else _HIGHEST_LABEL
        if (wrong := answer[(answer < LOST) | (answer > highest)]).numel():
            raise InputError(f"it gave the class {wrong[0]}, outside 0 to {highest}")
        return answer
    if answer.ndim == 2 + len(size) and answer.shape[2:] == size and answer.is_floating_point():
        if answer.shape[1] == count or (answer.shape[1] > count and not task.named):
            return answer.argmax(1)
        raise InputError(f"it gave {answer.shape[1]} scores, but there are {count} classes")
    each = f"each pixel of {list(size)}" if size else "each image"
    raise InputError(
        f"it must give {each} a whole class number, or a float score for each class, not "
        f"{_kind(answer)}"
    )


def _kind(tensor: Tensor) -> str:
    return f"{tensor.dtype} {list(tensor.shape)}".removeprefix("torch.")
