"""Write and read BPG files in memory."""

from typing import Literal

import numpy as np

from semlink.phy.errors import InputError
from semlink.semantic.bpg.colour import Pixels, to_picture, to_planes
from semlink.semantic.bpg.container import Layout, Sampling, parse
from semlink.semantic.bpg.decoder import decode_planes
from semlink.semantic.bpg.encoder import encode_planes

Chroma = Literal["444", "420"]

MAX_QP = 51
"""HEVC's coarsest quantiser. The step size doubles every 6."""

_SAMPLINGS = {"444": Sampling.YUV444, "420": Sampling.YUV420}
_BPGENC_QP_OFFSET = 3
_LOSSLESS_QP = 4  # what x265 writes in the slice header when it quantises nothing


def encode(picture: Pixels, qp: int, *, chroma: Chroma = "444", lossless: bool = False) -> bytes:
    """The BPG file of a uint8 [C, H, W] picture, grey (C = 1) or RGB (C = 3).

    `qp` runs from 0 (best) to 51 and means what `bpgenc -q` does: the slice is quantised at
    `qp - 3`, or 0. Grey pictures ignore `chroma`; `lossless` ignores both.
    """
    if picture.dtype != np.uint8:
        raise InputError(f"BPG takes uint8 pictures, not {picture.dtype}")
    check_qp(qp)
    layout = layout_of(picture.shape, "444" if lossless else chroma, rgb=lossless)
    slice_qp = _LOSSLESS_QP if lossless else max(int(qp) - _BPGENC_QP_OFFSET, 0)
    preamble, coded = encode_planes(to_planes(picture, layout), layout, slice_qp, lossless=lossless)
    return preamble.file(coded)


def decode(data: bytes) -> Pixels:
    """The uint8 [C, H, W] picture in a BPG file, pixel for pixel what `bpgdec` gives.

    Raises InputError for a broken, unsupported or oversized file. BPG has no checksum, so flipped
    bits can also give a wrong picture and no error.
    """
    file = parse(data)
    return to_picture(decode_planes(file), file.layout)


def layout_of(shape: tuple[int, ...], chroma: Chroma = "444", *, rgb: bool = False) -> Layout:
    """How a picture of shape [C, H, W] is stored, or InputError if BPG cannot hold it."""
    if len(shape) != 3 or shape[0] not in (1, 3):
        raise InputError(f"BPG takes pictures of shape [1 or 3, H, W], not {list(shape)}")
    if chroma not in _SAMPLINGS:
        raise InputError(f"chroma is {chroma!r}; it must be '444' or '420'")
    channels, height, width = map(int, shape)
    if channels == 1:
        return Layout(height, width, Sampling.GREY)
    return Layout(height, width, _SAMPLINGS[chroma], rgb)


def check_qp(qp: int, highest: int = MAX_QP) -> None:
    """Raise InputError unless `qp` is a whole number from 0 to `highest`."""
    if qp not in range(highest + 1):
        raise InputError(f"the QP is {qp}; it must be a whole number from 0 to {highest}")
