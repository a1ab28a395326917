"""FFmpeg's HEVC decoder through PyAV: a parsed file in, planes out."""

from typing import cast

import av
import numpy as np
from av.video.plane import VideoPlane

from semlink.phy.errors import InputError
from semlink.semantic.bpg import headers
from semlink.semantic.bpg.bits import START_CODE, split_units
from semlink.semantic.bpg.colour import Pixels
from semlink.semantic.bpg.container import BpgFile

_MAX_UNITS = 1024
_SLICES = (headers.IDR_SLICE, headers.IDR_SLICE_NO_LEADING)
_IGNORED = (headers.PREFIX_SEI, headers.SUFFIX_SEI)


def decode_planes(file: BpgFile) -> list[Pixels]:
    """The uint8 planes of a file, padded to whole blocks. Raises InputError on broken data."""
    stream = headers.expand(file.layout, file.short_header) + _picture_units(file.stream)
    # A new decoder each time: a used one fills a damaged picture with pixels of earlier ones.
    context = av.VideoCodecContext.create("hevc", "r")
    context.thread_count = 1
    context.options = {"err_detect": "explode"}
    # FFmpeg reads zeros past the end of a cut slice and reports nothing. A whole slice never
    # looks at what follows it, so it must give the same picture with ones there.
    try:
        planes, check = (_planes(context, stream + tail) for tail in (b"", b"\xff" * 8))
    except av.FFmpegError as error:
        raise InputError("the BPG file is damaged: its HEVC data cannot be decoded") from error
    if not all(map(np.array_equal, planes, check)):
        raise InputError("the BPG file is truncated or damaged: its HEVC data ends too early")
    return planes


def samples(plane: VideoPlane) -> Pixels:
    """A uint8 [H, W] view of a frame's plane, without the margin at the end of each line."""
    lines = np.frombuffer(cast(memoryview, plane), np.uint8).reshape(plane.height, plane.line_size)
    return lines[:, : plane.width]


def _picture_units(stream: bytes) -> bytes:
    """The PPS and slices. Other units are refused: an SPS could get round the size limit."""
    if stream.count(START_CODE) > _MAX_UNITS:
        raise InputError(f"the BPG file is damaged: it has over {_MAX_UNITS} HEVC units")
    units = [unit for unit in split_units(stream) if headers.unit_type(unit) not in _IGNORED]
    kinds = [headers.unit_type(unit) for unit in units]
    if len(kinds) < 2 or kinds[0] != headers.PPS or any(k not in _SLICES for k in kinds[1:]):
        raise InputError(
            "the BPG file is truncated or damaged: it must hold one PPS, then intra slices"
        )
    return b"".join(START_CODE + unit for unit in units)


def _planes(context: av.VideoCodecContext, stream: bytes) -> list[Pixels]:
    packet = av.Packet(len(stream))  # FFmpeg's own memory, with the zeroed margin that it reads
    packet.update(stream)
    frames = context.decode(packet)
    if len(frames) != 1:
        raise InputError(f"the BPG file is damaged: it holds {len(frames)} pictures")
    return [samples(plane).copy() for plane in frames[0].planes]  # a view would keep the frame
