"""Pictures to HEVC planes and back, in libbpg's integer arithmetic so that pixels agree exactly."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from semlink.semantic.bpg.container import Layout, Sampling

Pixels = NDArray[np.uint8]
_Sums = NDArray[np.int32]

# Full-range BT.601.
_LUMA = np.array([0.299, 0.587, 0.114])
_MATRIX = np.array([_LUMA, ([0, 0, 1] - _LUMA) / 1.772, ([1, 0, 0] - _LUMA) / 1.402])
_TO_YCBCR = np.rint(_MATRIX * 2**23).astype(np.int32)
_TO_RGB = np.rint(np.linalg.inv(_MATRIX) * 2**22).astype(np.int32)
_CENTRE = np.array([0, 128, 128], np.int32)[:, None, None]

_HALVING_TAPS = (2, -4, -8, 17, 57, 57, 17, -8, -4, 2)
_DOUBLING_TAPS = (-1, 4, -10, 57, 18, -6, 2)


def to_planes(picture: Pixels, layout: Layout) -> list[Pixels]:
    """The planes of a uint8 [C, H, W] picture: [H, W] each, 4:2:0 chroma half that, rounded up."""
    if layout.sampling is Sampling.GREY:
        return [picture[0]]
    if layout.rgb:
        planes = picture[[1, 2, 0]]
    else:
        planes = _clip(_shift(np.einsum("pc,chw->phw", _TO_YCBCR, picture), 23) + _CENTRE)
    if layout.sampling is Sampling.YUV444:
        return list(planes)
    narrow = _shift(_halve(planes[1:].astype(np.int32)), 1)
    return [planes[0], *_clip(_shift(_halve(narrow.mT).mT, 13))]


def to_picture(planes: Sequence[Pixels], layout: Layout) -> Pixels:
    """The uint8 [C, H, W] picture of decoded planes, which may reach past the picture's edges."""
    height, width = layout.height, layout.width
    if layout.sampling is Sampling.YUV420:
        chroma = np.array(planes[1:], np.int32)[:, : (height + 1) // 2, : (width + 1) // 2]
        planes = [planes[0], *_clip(_shift(_double(_double(chroma).mT).mT, 12))]
    cropped = np.array([plane[:height, :width] for plane in planes])
    if layout.sampling is Sampling.GREY:
        return cropped
    if layout.rgb:
        return cropped[[2, 0, 1]]
    return _clip(_shift(np.einsum("cp,phw->chw", _TO_RGB, cropped - _CENTRE), 22))


def _filter(samples: _Sums, taps: Sequence[int], before: int, step: int = 1) -> _Sums:
    """Filter the last axis, edges repeated; output i starts at sample `step * i - before`."""
    length = samples.shape[-1]
    padded = samples.take(np.arange(length + len(taps)) - before, axis=-1, mode="clip")
    total = np.zeros_like(samples[..., ::step])
    for offset, tap in enumerate(taps):
        total += tap * padded[..., offset : offset + length : step]
    return total


def _halve(samples: _Sums) -> _Sums:
    return _filter(samples, _HALVING_TAPS, before=4, step=2)


def _double(samples: _Sums) -> _Sums:
    phases = [_filter(samples, taps, before=3) for taps in (_DOUBLING_TAPS[::-1], _DOUBLING_TAPS)]
    return np.stack(phases, axis=-1).reshape(*samples.shape[:-1], -1)


def _shift(values: _Sums, bits: int) -> _Sums:
    return (values + (1 << bits - 1)) >> bits


def _clip(values: _Sums) -> Pixels:
    return values.clip(0, 255).astype(np.uint8)
