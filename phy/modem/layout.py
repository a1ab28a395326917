"""Where everything stands in a frame. Captures hold such frames, so a change is a new format.

A frame is a grid of OFDM symbols (rows) by subcarriers: the preamble, the header, the payload.
Every cell is multiplied by a known QPSK value, which keeps peaks low whatever is sent. Before
that, the preamble's cells and the pilots all equal 1.
"""

import hashlib
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from semlink.phy.settings import MAX_K

Samples = NDArray[np.complex64]
Reals = NDArray[np.float32]

FFT, PREFIX = 256, 16
PERIOD = FFT + PREFIX
CARRIERS = np.r_[-105:-1, 2:106]
"""The subcarriers in use. Three are left empty around DC."""
PILOT_SPACING = 13
PILOTS_PER_ROW = len(CARRIERS) // PILOT_SPACING
DATA_PER_ROW = len(CARRIERS) - PILOTS_PER_ROW

REPEATS = 4
"""The preamble is one row this many times, then another."""
PREAMBLE_ROWS = REPEATS + 1
HEAD_ROWS = PREAMBLE_ROWS + 7
FULL_SYMBOLS = 192 * DATA_PER_ROW
"""The payload of a full frame. Only a single image may be longer."""
GUARD = 64
"""Silent samples that end a frame."""
_FEWEST_PAYLOAD_ROWS = 20  # fewer would have too few pilots for a good estimate


class Header(NamedTuple):
    """What a frame carries."""

    experiment: int
    """A 16-bit tag of the settings that both ends must share."""
    number: int
    scheme: int
    k: int
    first_image: int
    images: int
    """0 in a frame that only measures the link."""
    snr_cdb: int
    """The sweep's SNR that the frame belongs to, in hundredths of a decibel."""

    @property
    def symbols(self) -> int:
        return self.images * self.k


def images_per_frame(k: int) -> int:
    return max(1, FULL_SYMBOLS // k)


def rows(symbols: int) -> int:
    """Of a frame with this many payload symbols."""
    return HEAD_ROWS + max(_FEWEST_PAYLOAD_ROWS, math.ceil(symbols / DATA_PER_ROW))


def length(symbols: int) -> int:
    """In samples, of a frame with this many payload symbols."""
    return rows(symbols) * PERIOD + GUARD


def _stream(name: str, size: int) -> bytes:
    return hashlib.shake_128(f"semlink {name}".encode()).digest(size)


def _scrambler() -> Samples:
    draws = np.frombuffer(_stream("scrambler", rows(MAX_K) * len(CARRIERS)), np.uint8)
    cells: Samples = np.array([1, 1j, -1, -1j], np.complex64)[draws % 4].reshape(rows(MAX_K), -1)
    cells[:REPEATS] = cells[0]
    return cells


SCRAMBLER = _scrambler()
PILOTS = (5 * np.arange(rows(MAX_K))[:, None]) % PILOT_SPACING + np.arange(
    0, len(CARRIERS), PILOT_SPACING
)
"""Each row's pilot columns. They move from row to row, and so visit every subcarrier."""


@lru_cache(maxsize=16)
def data_cells(first_row: int, end_row: int) -> NDArray[np.intp]:
    """Places in the flattened grid of these rows' data cells, in the shuffled order of filling.

    The shuffle spreads each image over the frame's whole time and band.
    """
    free = np.ones((end_row, len(CARRIERS)), bool)
    free[:first_row] = False
    np.put_along_axis(free, PILOTS[:end_row], False, 1)
    cells = np.flatnonzero(free)
    return cells[np.frombuffer(_stream("order", 4 * len(cells)), "<u4").argsort(kind="stable")]


HEADER_CELLS = data_cells(PREAMBLE_ROWS, HEAD_ROWS)


def payload_cells(symbols: int) -> NDArray[np.intp]:
    return data_cells(HEAD_ROWS, rows(symbols))[:symbols]
