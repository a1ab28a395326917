"""A frame's header as symbols, under a CRC and an LDPC code of rate 1/15."""

import struct
from fractions import Fraction

import torch

from semlink.phy.modem import layout
from semlink.phy.modem.layout import Header, Reals, Samples
from semlink.phy.settings import MAX_K
from semlink.phy.transport import Transport

_FIELDS = struct.Struct("<HIHIIHh")
_SYMBOLS = len(layout.HEADER_CELLS)
_TRANSPORT = Transport(_SYMBOLS, 2, Fraction(8 * (_FIELDS.size + 2), 2 * _SYMBOLS), iterations=20)


def encode(header: Header) -> Samples:
    symbols: Samples = _TRANSPORT.encode([_FIELDS.pack(*header)])[0].numpy()
    return symbols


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
