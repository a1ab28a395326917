"""Bit strings and NAL units, as HEVC writes them (H.265, clause 9.2 and annex B)."""

import re

from semlink.phy.errors import InputError

START_CODE = b"\0\0\1"
_NEEDS_ESCAPE = re.compile(b"\0\0(?=[\0-\3])")


def unsigned(value: int) -> str:
    """The Exp-Golomb code ue(v), as a string of 0 and 1."""
    digits = f"{value + 1:b}"
    return digits.zfill(2 * len(digits) - 1)


def signed(value: int) -> str:
    """The Exp-Golomb code se(v), as a string of 0 and 1."""
    return unsigned(2 * value - 1 if value > 0 else -2 * value)


def pack(bits: str) -> bytes:
    """The bytes of a string of 0 and 1, the last one filled up with zeros."""
    return (int(bits or "0", 2) << -len(bits) % 8).to_bytes((len(bits) + 7) // 8)


def unpack(data: bytes) -> str:
    """Every bit of `data`, as a string of 0 and 1."""
    return f"{int.from_bytes(data):0{8 * len(data)}b}" if data else ""


def escape(content: bytes) -> bytes:
    """Insert the emulation prevention bytes that keep start codes out of a NAL unit."""
    return _NEEDS_ESCAPE.sub(b"\0\0\3", content)


def unescape(unit: bytes) -> bytes:
    """Remove a NAL unit's emulation prevention bytes."""
    return unit.replace(b"\0\0\3", b"\0\0")


def split_units(stream: bytes) -> list[bytes]:
    """The NAL units of a byte stream, without their start codes."""
    return [unit for part in stream.split(START_CODE) if (unit := part.rstrip(b"\0"))]


class BitReader:
    """Reads the fields of a header in order; running out of bits raises InputError."""

    def __init__(self, data: bytes) -> None:
        self.rest = unpack(data)

    def take(self, count: int) -> int:
        """The next `count` bits, as a number."""
        if count > len(self.rest):
            raise InputError("the BPG data is truncated inside a header")
        field, self.rest = self.rest[:count], self.rest[count:]
        return int(field, 2)

    def unsigned(self) -> int:
        """The next Exp-Golomb value."""
        zeros = len(self.rest) - len(self.rest.lstrip("0"))
        return self.take(2 * zeros + 1) - 1
