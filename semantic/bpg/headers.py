"""HEVC headers: the parameter sets that BPG leaves out of a file, and the slice header."""

from dataclasses import dataclass
from functools import lru_cache

from semlink.phy.errors import InputError
from semlink.semantic.bpg.bits import (
    START_CODE,
    BitReader,
    escape,
    pack,
    signed,
    unescape,
    unsigned,
)
from semlink.semantic.bpg.container import BpgFile, Layout, Sampling

IDR_SLICE, IDR_SLICE_NO_LEADING, VPS, SPS, PPS, PREFIX_SEI, SUFFIX_SEI = 19, 20, 32, 33, 34, 39, 40

# profile_tier_level: the range extensions profile, progressive frames, level 8.5 (no limits).
_PROFILE = f"{4:08b}{1 << 27:032b}1001{0:044b}{255:08b}"
# Sub-layer ordering: one picture in the buffer, output at once.
_NO_REORDERING = "1" + unsigned(0) * 3


@dataclass(frozen=True)
class Slice:
    """A picture coded as one intra slice: its quantiser, 0 to 51, and the arithmetic code."""

    qp: int
    code: bytes


@dataclass(frozen=True)
class Preamble:
    """All of a file that we write but its slice. It follows from the layout and QP alone."""

    layout: Layout
    short_header: bytes
    pps: bytes

    def file(self, coded: Slice) -> bytes:
        """The whole BPG file of a slice."""
        stream = self.pps + _unit(IDR_SLICE, slice_header(coded.qp) + coded.code)
        return BpgFile(self.layout, self.short_header, stream).to_bytes()


@lru_cache(maxsize=128)
def slice_header(qp: int, filter_across_slices: bool = True) -> bytes:
    """The header of a picture's only slice, without SAO. With one slice the flag has no effect."""
    first_intra_slice = "10" + unsigned(0) + unsigned(2)
    return pack(f"{first_intra_slice}{signed(qp - 26)}{filter_across_slices:d}1")


@lru_cache(maxsize=64)
def shorten(sps: bytes) -> bytes:
    """BPG's short header for an SPS unit from x265."""
    reader = BitReader(unescape(sps))
    reader.take(16 + 8 + len(_PROFILE))
    reader.unsigned()  # id
    if reader.unsigned() == Sampling.YUV444:
        reader.take(1)  # separate planes
    for flags in (0, 1, 0, 0, 1, 0, 0, 0):  # size, cropping, depths, picture order, reordering
        reader.unsigned()
        if flags:
            reader.take(flags)
    *blocks, _inter_depth, intra_depth = (reader.unsigned() for _ in range(6))
    reader.take(2)  # scaling lists, asymmetric partitions
    sao_and_pcm = reader.take(2)
    reader.unsigned()  # reference sets
    reader.take(2)  # long-term references, temporal prediction
    flags_text = f"{sao_and_pcm:02b}{reader.take(1)}0"
    return pack("".join(map(unsigned, [*blocks, intra_depth])) + flags_text)


@lru_cache(maxsize=64)
def expand(layout: Layout, short_header: bytes) -> bytes:
    """The VPS and SPS, with start codes, that a layout and a short header stand for."""
    reader = BitReader(short_header)
    *blocks, depth = (reader.unsigned() for _ in range(5))
    sao, pcm, smoothing, extension = (reader.take(1) for _ in range(4))
    if blocks[0] + blocks[1] > 3 or blocks[2] + blocks[3] > 3 or depth > 4:
        raise InputError("the BPG file is damaged: its block sizes are not valid in HEVC")
    if pcm or extension:
        tool = "PCM blocks" if pcm else "HEVC range extension tools"
        raise InputError(f"unsupported BPG file: it uses {tool}; write it with bpgenc -e x265")
    height, width = layout.coded_size(8 << blocks[0])
    vps = [
        f"000011{0:09b}1{0xFFFF:016b}",  # id 0, one layer, one sub-layer
        _PROFILE,
        _NO_REORDERING,
        f"{0:06b}{unsigned(0)}00",  # one layer set, no timing, no extension
    ]
    sps = [
        "00000001",  # VPS 0, one sub-layer
        _PROFILE,
        unsigned(0) + unsigned(layout.sampling),
        "0" if layout.sampling is Sampling.YUV444 else "",  # planes coded together
        unsigned(width) + unsigned(height) + "0",  # no cropping
        unsigned(0) * 2 + unsigned(4),  # 8-bit samples and picture order counts
        _NO_REORDERING,
        *map(unsigned, [*blocks, depth, depth]),
        f"01{sao}0",  # no scaling lists, asymmetric partitions, no PCM
        f"{unsigned(0)}01",  # no reference pictures, temporal prediction
        f"{smoothing}00",  # no VUI, no extension
    ]
    return _unit(VPS, pack("".join(vps) + "1")) + _unit(SPS, pack("".join(sps) + "1"))


def unit_type(unit: bytes) -> int:
    """The type of a NAL unit."""
    return unit[0] >> 1


def _unit(kind: int, content: bytes) -> bytes:
    return START_CODE + bytes([kind << 1, 1]) + escape(content)
