"""The BPG container: a few header fields in front of the coded HEVC picture."""

from dataclasses import dataclass
from enum import IntEnum
from io import BytesIO

from semlink.phy.errors import InputError

MAGIC = b"BPG\xfb"
MAX_SIDE = 8192
MAX_PIXELS = 4096 * 4096
MAX_FILE_BYTES = 128 * 2**20
_LONGEST_HEADER = 64  # bytes; its fields fill no more than 16


class Sampling(IntEnum):
    """The planes of a picture. BPG's pixel format and HEVC's chroma format share these values."""

    GREY = 0
    YUV420 = 1
    YUV444 = 3


@dataclass(frozen=True)
class Layout:
    """A picture's size in pixels and its planes, which are G, B, R if `rgb` and else Y, Cb, Cr."""

    height: int
    width: int
    sampling: Sampling
    rgb: bool = False

    def __post_init__(self) -> None:
        sides = self.height, self.width
        if min(sides) < 1 or max(sides) > MAX_SIDE or self.height * self.width > MAX_PIXELS:
            raise InputError(
                f"a picture of {self.width}x{self.height} pixels is outside the size limit for "
                f"BPG: 1 to {MAX_SIDE} a side and {MAX_PIXELS:,} in all"
            )

    @property
    def shape(self) -> tuple[int, int, int]:
        """[C, H, W] of the decoded picture."""
        return 1 if self.sampling is Sampling.GREY else 3, self.height, self.width

    def coded_size(self, block: int) -> tuple[int, int]:
        """Height and width, rounded up to whole blocks of `block` pixels."""
        return self.height + -self.height % block, self.width + -self.width % block


@dataclass(frozen=True)
class BpgFile:
    """The parts of a file: `short_header` stands in for HEVC's SPS, `stream` holds NAL units."""

    layout: Layout
    short_header: bytes
    stream: bytes

    def to_bytes(self) -> bytes:
        """The whole file."""
        layout = self.layout
        to_the_end = 0
        numbers = layout.width, layout.height, to_the_end, len(self.short_header)
        formats = bytes([layout.sampling << 5, layout.rgb << 4])
        return b"".join([MAGIC, formats, *map(_number, numbers), self.short_header, self.stream])


def parse(data: bytes) -> BpgFile:
    """Split a file into its parts, or raise InputError if it is broken or unsupported."""
    if not data.startswith(MAGIC):
        raise InputError("not a BPG file: it does not start with the bytes 42 50 47 FB")
    check_length(len(data))
    file = BytesIO(data)
    pixels, colour = _read(file, len(MAGIC) + 2)[-2:]
    pixel_format, colour_space = pixels >> 5, colour >> 4
    for present, feature in [
        (pixel_format in (2, 5), "4:2:2 chroma"),
        (pixel_format == 4, "MPEG-2 chroma positions"),
        (pixel_format > 5, f"pixel format {pixel_format}"),
        (pixels & 0x10 or colour & 0x04, "an alpha or CMYK plane"),
        (pixels & 0x0F, f"{8 + (pixels & 0x0F)} bits a sample"),
        (colour_space > 1, f"colour space {colour_space}"),
        (colour & 0x02, "limited-range samples"),
        (colour & 0x01, "animation"),
    ]:
        if present:
            raise InputError(
                f"unsupported BPG file: it has {feature}; only 8-bit full-range still pictures "
                "in grey, 4:2:0 or 4:4:4 (YCbCr or RGB) can be read"
            )
    width, height, length = (_read_number(file) for _ in range(3))
    layout = Layout(height, width, Sampling(pixel_format), rgb=colour_space == 1)
    if colour & 0x08:  # metadata such as EXIF, which does not change the pixels
        _read(file, _read_number(file))
    body = BytesIO(_read(file, length)) if length else file
    short_header = _read(body, _read_number(body))
    if len(short_header) > _LONGEST_HEADER:
        raise InputError(f"the BPG file is damaged: a header has {len(short_header):,} bytes")
    return BpgFile(layout, short_header, body.read())


def check_length(size: int) -> None:
    """Raise InputError if a file of this many bytes is too large to read."""
    if size > MAX_FILE_BYTES:
        raise InputError(f"the BPG file has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")


def _number(value: int) -> bytes:
    """Base 128, most significant digit first; the top bit says that another digit follows."""
    digits = [value & 0x7F]
    while value := value >> 7:
        digits.append(value & 0x7F | 0x80)
    return bytes(reversed(digits))


def _read_number(file: BytesIO) -> int:
    value = 0
    for _ in range(5):
        (digit,) = _read(file, 1)
        value = value << 7 | digit & 0x7F
        if digit < 0x80:
            return value
    raise InputError("the BPG file is damaged: a number in its header is longer than 5 bytes")


def _read(file: BytesIO, count: int) -> bytes:
    data = file.read(count)
    if len(data) < count:
        raise InputError(f"the BPG file is truncated: {count - len(data):,} or more bytes missing")
    return data
