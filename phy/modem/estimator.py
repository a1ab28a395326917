"""The channel, the phase and the noise of a frame's cells, from those that are known."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from semlink.phy.modem import layout
from semlink.phy.modem.layout import Reals, Samples
from semlink.phy.modem.sync import turn

_WIDTH = len(layout.CARRIERS)
_HALF_WINDOWS = np.array([0, 1, 3, 7, 15, 31, 63, 1023])  # of the phase smoother, in rows
_MAX_CYCLES_PER_ROW = 0.04
_LAST_ROWS = 8
# Noise alone makes a row or a subcarrier this much louder than the rest once in 10⁵.
_LOUD_ROW, _LOUD_CARRIER = 2.5, 3.0
_BROKEN_ROW = 4.0  # and the last row this much, about once in 10¹²


def _smoother() -> tuple[Samples, int]:
    """The projection onto responses whose paths lie within, or just outside, the prefix.

    It is conjugated for `np.vecdot`: a matrix product would wake BLAS's threads, which then fight
    torch's for the cores and cost two thirds of the speed.
    """
    delays = np.linspace(-1, layout.PREFIX + 1, 8 * layout.PREFIX)
    paths = np.exp(-2j * np.pi * np.outer(layout.CARRIERS, delays) / layout.FFT)
    modes, strengths, _ = np.linalg.svd(paths, full_matrices=False)
    modes = modes[:, strengths > 3e-3 * strengths[0]]
    return (modes.conj() @ modes.T).astype(np.complex64), modes.shape[1]


_SMOOTHER, _MODES = _smoother()


@dataclass(frozen=True)
class Estimate:
    """A cell's gain is its row's `phase` times its subcarrier's `response`, and its noise
    variance is `row_noise` times `carrier_noise`."""

    phase: Samples
    response: Samples
    row_noise: Reals
    carrier_noise: Reals
    signal: float
    """The mean power of the gains, without the bias that noise gives."""
    error: float
    """The variance of a gain's error, as a share of the noise."""
    continuous: bool
    """False if the frame's end no longer agrees with its start, as after dropped samples."""

    @property
    def noise(self) -> float:
        return float(self.row_noise.mean() * self.carrier_noise.mean())

    def at(self, grid: Samples, cells: NDArray[np.intp]) -> tuple[Samples, Samples, Reals]:
        """Symbols, gains and noise variances, the gains' error included, at places in the flat
        grid; scaled so that the gains have unit power."""
        scale = np.float32(self.signal**-0.5)
        gains = np.outer(self.phase, self.response * scale).take(cells)
        rows = self.row_noise * np.float32((1 + self.error) / self.signal)
        symbols = grid.take(cells)
        symbols *= scale
        return symbols, gains, np.outer(rows, self.carrier_noise).take(cells)


def estimate(grid: Samples, full_rows: int) -> Estimate:
    """From a descrambled grid whose first `full_rows` rows, and the others' pilots, were 1."""
    head, columns = grid[:full_rows], layout.PILOTS[full_rows : len(grid)]
    pilots = grid[np.arange(full_rows, len(grid))[:, None], columns]
    counts = full_rows + np.bincount(columns.ravel(), minlength=_WIDTH)
    known = int(counts.sum())

    def by_carrier(of_head: NDArray[Any], of_pilots: NDArray[Any]) -> NDArray[Any]:
        sums = of_head.sum(0)
        np.add.at(sums, columns.ravel(), of_pilots.ravel())
        means: NDArray[Any] = sums / counts.astype(np.float32)
        return means

    response = np.vecdot(_SMOOTHER, head.mean(0))
    products = head * response.conj(), pilots * response.conj()[columns]
    halves = [np.concatenate([part[:, half::2].sum(1) for part in products]) for half in (0, 1)]
    phase, window, agreement = _track(np.stack(halves))
    expected = _power(response)[columns[-_LAST_ROWS:]].sum()
    head, pilots = head * phase[:full_rows, None].conj(), pilots * phase[full_rows:, None].conj()
    response = np.vecdot(_SMOOTHER, by_carrier(head, pilots))

    residues = _power(head - response), _power(pilots - response[columns])
    rows = np.concatenate([residue.mean(1) for residue in residues])
    row_factor = _excess(rows, _LOUD_ROW)
    carriers = by_carrier(
        residues[0] / row_factor[:full_rows, None], residues[1] / row_factor[full_rows:, None]
    )
    carrier_factor = _excess(carriers, _LOUD_CARRIER)
    # Fitting leaves less than the noise on the known cells, and adds to it on the others.
    phases = len(grid) / min(window, len(grid)) / 2
    level = (carriers / carrier_factor) @ counts / (known - _MODES - phases)
    level = max(float(level), 1e-10 * float(_power(response).mean()), 1e-30)
    signal = max(float(_power(response).mean()) - level * _MODES / known, 1e-30)

    spread = math.sqrt(residues[0].mean() / (2 * max(expected, 1e-30)))
    agrees = agreement[-_LAST_ROWS:].sum() > min(0.5, 1 - 6 * spread) * expected
    ends_badly = row_factor[-1] > _BROKEN_ROW and rows[-1] > 0.01 * signal
    return Estimate(
        phase=phase,
        response=response,
        row_noise=row_factor * np.float32(level),
        carrier_noise=carrier_factor,
        signal=signal,
        error=_MODES / known + phases / (len(grid) * layout.PILOTS_PER_ROW),
        continuous=bool(agrees and not ends_badly),
    )


def _track(halves: Samples) -> tuple[Samples, int, NDArray[Any]]:
    """Each row's phase, from two independent correlations `[2, rows]` with the response.

    The smoothing window is the one with which each half best predicts the other. Also returns
    that window, and how well it predicted each row.
    """
    rows = np.arange(halves.shape[1])
    size = 1 << (16 * len(rows)).bit_length()
    bins = np.arange(-(widest := int(_MAX_CYCLES_PER_ROW * size)), widest + 1)
    ramp = turn(rows * bins[np.abs(fft.fft(halves.sum(0), size)[bins]).argmax()] / size)
    steady = halves * ramp.conj()
    totals = np.cumulative_sum(steady, axis=1, include_initial=True)
    reach = _HALF_WINDOWS[:, None]
    sums = totals[:, np.minimum(rows + reach + 1, len(rows))] - totals[:, (rows - reach).clip(0)]
    agreement = (steady[::-1, None] * _unit(sums).conj()).real.sum(0)
    best = int(agreement.sum(1).argmax())
    return ramp * _unit(sums[:, best].sum(0)), 2 * int(_HALF_WINDOWS[best]) + 1, agreement[best]


def _excess(powers: Reals, loud: float) -> Reals:
    """1, or the ratio to the usual power where interference makes that unmistakably larger."""
    ratio = powers / max(np.sort(powers)[len(powers) // 2], np.float32(1e-30))
    return np.where(ratio > loud, ratio, np.float32(1))


def _unit(values: Samples) -> Samples:
    return np.asarray(values / np.maximum(np.abs(values), np.float32(1e-30)), np.complex64)


def _power(values: Samples) -> Reals:
    result: Reals = np.square(values.real) + np.square(values.imag)
    return result
