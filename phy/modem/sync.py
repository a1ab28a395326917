"""Finds bursts that begin with a known, partly periodic preamble: their start and offset."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft, ndimage

Samples = NDArray[np.complex64]

_STEP = 16  # samples between the places at which periodicity is measured
_PIECE = 8192
_ECHO = 8  # samples to either side of the strongest path
_PERIODICITY = 3.0  # times the standard deviation that noise gives
_WEAKEST_QUARTER = 0.4
_MATCH = 40.0  # times the mean power that noise gives; it passes about once in 10¹⁴ places


class Burst(NamedTuple):
    start: int
    """The preamble's first sample, by the strongest path."""
    offset: float
    """The carrier's, in cycles per sample: the signal turns as exp(+j2π·offset·n)."""
    match: float
    """The share of the samples' power that the preamble and its echoes explain."""


def turn(cycles: NDArray[Any]) -> Samples:
    """exp(j2π·cycles), several times as fast as `np.exp`."""
    angle = (2 * np.pi * (cycles - np.rint(cycles))).astype(np.float32)
    result = np.empty(angle.shape, np.complex64)
    result.real, result.imag = np.cos(angle), np.sin(angle)
    return result


class Synchroniser:
    """A cheap search for periodicity, then a correlation with the whole preamble at each offset
    that the periodicity allows.

    The first `periodic` samples of `preamble` repeat every `period`. `max_offset` is in cycles
    per sample. Bursts whose `match` is below `least_match` are passed over.
    """

    def __init__(
        self,
        preamble: Samples,
        period: int,
        periodic: int,
        max_offset: float,
        least_match: float = 0,
    ) -> None:
        self._least_match = least_match
        self.preamble, self.period, self.max_offset = preamble, period, max_offset
        self._window = (periodic - period) // _STEP
        self.reach = 3 * (periodic - period) // 4
        """How far from the peak of periodicity a start is looked for."""
        self._size = fft.next_fast_len(len(preamble) + 2 * self.reach)
        wraps = math.ceil(max_offset * period - 0.5)
        self._wraps = np.arange(-wraps, wraps + 1) / period
        turned = preamble * turn(self._wraps[:, None] * np.arange(len(preamble)))
        self._bank = fft.fft(turned, self._size).conj()
        self._energy = float(np.vdot(preamble, preamble).real)
        self._settled = len(preamble) // 4  # a transmitter's frequency is pulled as it starts
        delayed = sliding_window_view(preamble[self._settled :], 2 * _ECHO + 1)
        self._echoes = np.linalg.qr(delayed).Q.T.copy()

    def first(self, samples: Samples, position: int = 0) -> Burst | None:
        """The first burst that starts at `position` or later and whose preamble is whole."""
        for place, offset in self._candidates(samples, position):
            burst = self._confirm(samples, place, offset)
            if burst and burst.start >= position and burst.match >= self._least_match:
                return burst
        return None

    def find(self, samples: Samples) -> Iterator[Burst]:
        """Every burst, in order."""
        position = 0
        while burst := self.first(samples, position):
            yield burst
            position = burst.start + len(self.preamble)

    def _candidates(self, samples: Samples, position: int) -> Iterator[tuple[int, float]]:
        """Peaks of periodicity, with the offset that they show, which wraps at 1/period."""
        margin = self._window * _STEP
        begin, size = position, _PIECE
        while begin < len(samples):
            left = max(position, begin - margin)
            strength, correlation = self._periodicity(
                samples[left : begin + size + 2 * margin + self.period]
            )
            if strength.any():
                peaks = strength == ndimage.maximum_filter1d(strength, self._window + 1)
                for index in np.flatnonzero(peaks & (strength > 0)):
                    if begin <= (place := left + _STEP * int(index)) < begin + size:
                        yield place, float(np.angle(correlation[index])) / (2 * np.pi * self.period)
            begin, size = begin + size, min(2 * size, 8 * _PIECE)

    def _periodicity(self, samples: Samples) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each window's correlation with the one a period later; its strength is 0 if too weak."""
        steps, count = (len(samples) - self.period) // _STEP, self._window * _STEP
        if steps < self._window:
            return np.zeros(0), np.zeros(0)

        def windows(sums: NDArray[Any]) -> NDArray[Any]:
            totals = np.cumulative_sum(sums, dtype=np.complex128, include_initial=True)
            return totals[self._window :] - totals[: -self._window]

        centred = samples - samples.mean()
        now, half, later = (
            centred[lag:][: steps * _STEP].reshape(steps, _STEP)
            for lag in (0, self.period // 2, self.period)
        )
        correlation = windows(np.vecdot(now, later))
        energies = windows(np.vecdot(now, now)).real * windows(np.vecdot(later, later)).real
        size = np.abs(correlation)
        strength = size / np.sqrt(np.maximum(energies, 1e-60))
        # A tone, such as a leaking oscillator's, is just as like itself half a period later.
        tone = size < 1.5 * np.abs(windows(np.vecdot(now, half)))
        return strength * (~tone & (strength > _PERIODICITY / math.sqrt(count))), correlation

    def _confirm(self, samples: Samples, place: int, offset: float) -> Burst | None:
        start, wrap = self._strongest(samples, place, offset, self._bank)
        if start is None:
            return None
        # That may be a side peak, a period away. What follows depends only on the burst itself.
        plain = self._bank[len(self._bank) // 2][None]
        start, _ = self._strongest(samples, start, offset + self._wraps[wrap], plain)
        return None if start is None else self._measure(samples, start)

    def _strongest(
        self, samples: Samples, place: int, offset: float, bank: Samples
    ) -> tuple[int | None, int]:
        """The start near `place` that matches best, if well enough, and the bank's row."""
        left, span = max(0, place - self.reach), len(self.preamble)
        near = samples[left : place + self.reach + span]
        if len(near) < span:
            return None, 0
        near = (near - near.mean()) * turn(-offset * np.arange(len(near)))
        matched = fft.ifft(fft.fft(near, self._size) * bank, overwrite_x=True)
        sizes = np.abs(matched[:, : len(near) - span + 1])
        row, shift = map(int, np.unravel_index(sizes.argmax(), sizes.shape))
        heard = near[shift:][:span]
        least = _MATCH / span * self._energy * float(np.vdot(heard, heard).real)
        return (left + shift if float(sizes[row, shift]) ** 2 > least else None), row

    def _measure(self, samples: Samples, start: int) -> Burst | None:
        """Taking the preamble off leaves a tone at about the offset. Echoes bias that, so it is
        then moved to where the preamble and its echoes together explain most."""
        heard = samples[start:][: len(self.preamble)]
        heard = heard - heard.mean()
        size = 1 << (4 * len(heard)).bit_length()
        widest = math.ceil((self._wraps[-1] + 0.5 / self.period) * size)
        spectrum = fft.fft(heard * self.preamble.conj(), size)[np.arange(-widest, widest + 1)]
        offset = (int(np.abs(spectrum).argmax()) - widest) / size
        inner = heard[self._settled + _ECHO : -_ECHO]
        for step in (1 / size, 0.25 / size):
            tried = turn(-np.outer(offset + step * np.arange(-1, 2), np.arange(len(inner))))
            explained = np.vecdot(self._echoes, (inner * tried)[:, None])
            before, top, after = np.linalg.norm(explained, axis=1).tolist()
            move = 0.5 * (after - before) / max(2 * top - before - after, 1e-30)
            offset += step * min(max(move, -2), 2)
        tone = heard * self.preamble.conj() * turn(-offset * np.arange(len(heard)))
        quarters = np.abs(np.add.reduceat(tone, np.arange(4) * len(tone) // 4))
        if quarters.min() < _WEAKEST_QUARTER * quarters.mean():
            return None  # something that shares part of the preamble, such as 802.11n's second
        return Burst(start, offset, top**2 / max(float(np.vdot(inner, inner).real), 1e-30))
