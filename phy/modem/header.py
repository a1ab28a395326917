"""A frame's header as symbols, under a CRC and an LDPC code of rate 1/15."""

import struct
from fractions import Fraction
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from semlink.phy.modem import layout
from semlink.phy.modem.layout import Header, Reals, Samples
from semlink.phy.settings import MAX_K
from semlink.phy.transport import Transport

_FIELDS = struct.Struct("<HIHIIHh")
_SYMBOLS = len(layout.HEADER_CELLS)
_TRANSPORT = Transport(_SYMBOLS, 2, Fraction(8 * (_FIELDS.size + 2), 2 * _SYMBOLS), iterations=20)


def encode(header: Header) -> Samples:
    bits = np.unpackbits(np.frombuffer(_FIELDS.pack(*header), np.uint8)).astype(bool)
    zero, flips = _basis()
    flipped = np.bitwise_xor.reduce(flips[bits])
    symbols: Samples = (zero.view(np.uint32) ^ flipped).view(np.complex64)
    return symbols


@cache
def _basis() -> tuple[Samples, NDArray[np.uint32]]:
    """The symbols of a header of zeros, and the signs that each bit flips: the code is linear."""
    rows = np.packbits(np.eye(8 * _FIELDS.size + 1, 8 * _FIELDS.size, -1, np.uint8), axis=1)
    symbols = _TRANSPORT.encode([row.tobytes() for row in rows]).numpy()
    return symbols[0], symbols[1:].view(np.uint32) ^ symbols[0].view(np.uint32)


def decode(symbols: Samples, noise_variance: Reals) -> Header | None:
    """From equalised symbols; None if the CRC fails or no frame could have such a header."""
    (fields,) = _TRANSPORT.decode(
        torch.from_numpy(symbols[None]), torch.from_numpy(noise_variance[None])
    )
    if fields is None:
        return None
    header = Header(*_FIELDS.unpack(fields.ljust(_FIELDS.size, b"\0")))
    possible = 1 <= header.k <= MAX_K and header.images <= layout.images_per_frame(header.k)
    return header if possible else None
