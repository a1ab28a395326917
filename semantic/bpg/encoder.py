"""x265 through PyAV: planes in, one coded slice out."""

import os
import threading
from fractions import Fraction
from typing import NamedTuple

import av
from av.video.codeccontext import VideoCodecContext

from semlink.semantic.bpg import headers
from semlink.semantic.bpg.bits import split_units, unescape
from semlink.semantic.bpg.colour import Pixels
from semlink.semantic.bpg.container import Layout, Sampling
from semlink.semantic.bpg.decoder import samples

MAX_IDLE_ENCODERS = 96  # about 3.5 MB each for small pictures
MAX_IDLE_PIXELS = 2**22

_FORMATS = {Sampling.GREY: "gray", Sampling.YUV420: "yuv420p", Sampling.YUV444: "yuv444p"}
# Every frame is a still picture at exactly the QP asked for, and its packet comes back at once.
_STILLS = (
    "keyint=1:open-gop=0:bframes=0:rc-lookahead=0:ipratio=1:repeat-headers=1:info=0"
    ":pools=none:frame-threads=1:wpp=0:log-level=none:sao=0"
)
# With rate-distortion optimised quantisation, `medium` codes stills as well as `veryslow` does.
_EFFORT = {"preset": "medium", "tune": "psnr"}
_TOOLS = "rdoq-level=2"
# Skipping the transform pays on the hard edges of grey pictures, unless they are coded coarsely.
_TRANSFORM_SKIP_BELOW_QP = 42


class _Job(NamedTuple):
    """What an open encoder is fixed to."""

    layout: Layout
    qp: int
    lossless: bool

    @property
    def block(self) -> int:
        """The smallest coding block. x265 takes no side under 16, and BPG pads to one block."""
        return 8 if min(self.layout.height, self.layout.width) > 8 else 16


class _Pool:
    """Open encoders between uses, since opening one costs more than coding a small picture."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.idle: list[tuple[_Job, VideoCodecContext]] = []

    def take(self, job: _Job) -> VideoCodecContext:
        with self.lock:  # also while opening: x265 fills its global tables unguarded
            for index in reversed(range(len(self.idle))):
                if self.idle[index][0] == job:
                    return self.idle.pop(index)[1]
            return _open(job)

    def give_back(self, job: _Job, context: VideoCodecContext) -> None:
        with self.lock:
            self.idle.append((job, context))
            while (
                len(self.idle) > MAX_IDLE_ENCODERS
                or sum(kept.layout.height * kept.layout.width for kept, _ in self.idle)
                > MAX_IDLE_PIXELS
            ):
                del self.idle[0]

    def close_and_lock(self) -> None:
        """A fork leaves the encoders' threads behind, so the child would hang on using one."""
        self.lock.acquire()
        self.idle.clear()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pool.close_and_lock,
        after_in_parent=_pool.lock.release,
        after_in_child=_pool.lock.release,
    )


def encode_planes(
    planes: list[Pixels], layout: Layout, qp: int, *, lossless: bool = False
) -> tuple[headers.Preamble, headers.Slice]:
    """Code the uint8 planes that `colour.to_planes` gives, at slice QP `qp` (0 to 51)."""
    job = _Job(layout, qp, lossless)
    height, width = layout.coded_size(job.block)
    frame = av.VideoFrame(width, height, _FORMATS[layout.sampling])
    for source, plane in zip(planes, frame.planes, strict=True):
        target = samples(plane)
        rows, columns = source.shape
        target[:rows, :columns] = source
        target[:rows, columns:] = source[:, -1:]
        target[rows:] = target[rows - 1]
    context = _pool.take(job)
    (packet,) = context.encode(frame)
    _pool.give_back(job, context)

    _vps, sps, pps, unit = split_units(bytes(packet))
    content = unescape(unit[2:])
    # One flag of x265's slice header follows the frame count, so we write that header ourselves.
    known = headers.slice_header(qp), headers.slice_header(qp, filter_across_slices=False)
    if not content.startswith(known):
        raise RuntimeError(f"x265 wrote an unexpected slice header, {content[:4].hex()}")
    preamble = headers.Preamble(layout, headers.shorten(sps), pps)
    return preamble, headers.Slice(qp, content[len(known[0]) :])


def _open(job: _Job) -> VideoCodecContext:
    context = av.CodecContext.create("libx265", "w")
    assert isinstance(context, VideoCodecContext)
    context.height, context.width = job.layout.coded_size(job.block)
    context.pix_fmt = _FORMATS[job.layout.sampling]
    context.time_base = Fraction(1, 25)
    context.thread_count = 1
    skip = job.layout.sampling is Sampling.GREY and job.qp < _TRANSFORM_SKIP_BELOW_QP
    own = f"qp={job.qp}:lossless={job.lossless:d}:min-cu-size={job.block}:tskip={skip:d}"
    context.options = {**_EFFORT, "x265-params": f"{_STILLS}:{_TOOLS}:{own}"}
    context.open()
    return context
