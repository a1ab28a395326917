"""Symbols to a frame's samples, through Sionna's OFDM modulator."""

import math

import numpy as np
import torch

from semlink.phy.errors import InputError
from semlink.phy.modem import header as headers
from semlink.phy.modem import layout
from semlink.phy.modem.layout import Header, Samples
from semlink.phy.sionna_state import isolated

with isolated():
    from sionna.phy.ofdm import OFDMModulator

    _MODULATOR = OFDMModulator(layout.PREFIX)

BACK_OFF_DB = 14.0
"""How far a frame of unit-power symbols is below the converter's full scale."""
_SCALE = 10 ** (-BACK_OFF_DB / 20) * math.sqrt(layout.FFT / len(layout.CARRIERS))


def modulate(header: Header, symbols: Samples) -> Samples:
    """A frame for complex64 `[header.images, header.k]`, where 1 is the converter's full scale.

    Symbols well above unit power can give larger samples; see `limit_peak`.
    """
    if symbols.shape != (header.images, header.k) or not np.isfinite(symbols).all():
        raise InputError(f"a frame needs {header.images} by {header.k} finite symbols")
    if header.images > (most := layout.images_per_frame(header.k)):
        raise InputError(f"a frame holds at most {most} images at k = {header.k}")
    rows = layout.rows(header.symbols)
    grid = np.zeros((rows, len(layout.CARRIERS)), np.complex64)
    grid[: layout.PREAMBLE_ROWS] = 1
    np.put_along_axis(grid, layout.PILOTS[:rows], 1, 1)
    grid.put(layout.HEADER_CELLS, headers.encode(header))
    grid.put(layout.payload_cells(header.symbols), symbols)
    return np.pad(_waveform(grid), (0, layout.GUARD))


def preamble() -> Samples:
    return _waveform(np.ones((layout.PREAMBLE_ROWS, len(layout.CARRIERS)), np.complex64))


def limit_peak(samples: Samples) -> tuple[Samples, float]:
    """Scale a frame down, if need be, so that no sample clips; and by how many decibels."""
    peak = max(1.0, float(np.abs(samples).max()))
    return samples / np.float32(peak), 20 * math.log10(peak)


def _waveform(grid: Samples) -> Samples:
    bins = np.zeros((len(grid), layout.FFT), np.complex64)
    bins[:, layout.CARRIERS + layout.FFT // 2] = grid * layout.SCRAMBLER[: len(grid)] * _SCALE
    samples: Samples = _MODULATOR(torch.from_numpy(bins)).numpy()
    return samples
