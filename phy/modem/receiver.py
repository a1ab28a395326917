"""Samples to frames. The receiver is told the carrier and the sample rate, and nothing else."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from semlink.phy.kernels import kernel
from semlink.phy.modem import header as headers
from semlink.phy.modem import layout
from semlink.phy.modem.estimator import Estimate, estimate
from semlink.phy.modem.layout import Header, Reals, Samples
from semlink.phy.modem.sync import Burst, Synchroniser, turn
from semlink.phy.modem.transmitter import preamble

_EARLY = 6  # the FFT starts this far into the prefix, for paths that come before the strongest
_DESCRAMBLER = layout.SCRAMBLER.conj()
_FULL_SCALE = 2047 / 2048
_MOST_DRIFT = 1e-3  # of two clocks; more comes from a carrier that is wrongly stated


@dataclass(frozen=True)
class Heard:
    """A received frame: `symbols ≈ gains · sent + noise`, scaled so that gains have unit power."""

    header: Header
    start: int
    """Its first sample, counted from the first that the receiver was given."""
    symbols: Samples
    """`[images, k]`, like the next two."""
    gains: Samples
    noise_variance: Reals
    """The gains' error is included."""
    snr_db: float
    """Es/N0 on a data subcarrier, measured on the known cells. Distortion counts as noise."""
    evm: float
    """The rms error of equalised known cells, as a share of their size."""
    offset_hz: float
    clipped: int
    """Samples at the converter's limit."""
    continuous: bool
    """False if samples went missing within the frame, which makes its symbols worthless."""

    @property
    def end(self) -> int:
        return self.start + layout.length(self.header.symbols)


def synchroniser(max_offset: float) -> Synchroniser:
    """For semlink's frames, with a carrier offset of up to `max_offset` cycles per sample."""
    return Synchroniser(preamble(), layout.PERIOD, layout.REPEATS * layout.PERIOD, max_offset)


class Receiver:
    """Takes a stream in pieces of any size.

    A radio's carrier and sample clock come from one oscillator, so the carrier offset also gives
    the clock's.
    """

    def __init__(self, sample_rate_hz: float, frequency_hz: float, max_offset_ppm: float) -> None:
        self.sample_rate_hz, self.frequency_hz = sample_rate_hz, frequency_hz
        self._sync = synchroniser(1e-6 * max_offset_ppm * frequency_hz / sample_rate_hz)
        self.restart()

    def restart(self) -> None:
        """Forget the samples so far, because the next do not follow on from them."""
        self._kept: Samples = np.zeros(0, np.complex64)
        self._passed = 0
        self._needed = 0

    def receive(self, samples: Samples) -> list[Heard]:
        """The whole frames in one capture."""
        self.restart()
        return list(self._frames(samples, more=False))

    def first(self, samples: Samples, header: Header) -> Heard | None:
        """The first whole copy of this frame in one capture. What follows it is not searched."""
        self.restart()
        frames = self._frames(samples, more=False)
        return next((heard for heard in frames if heard.header == header), None)

    def feed(self, samples: Samples) -> list[Heard]:
        """The frames that these complex64 samples complete, where 1 is full scale."""
        return list(self._frames(samples, more=True))

    def _frames(self, samples: Samples, more: bool) -> Iterator[Heard]:
        """Unless `more` samples may come, a frame that runs past the end hides none behind it."""
        samples = np.concatenate([self._kept, samples]) if len(self._kept) else samples
        position = 0
        overlap = len(self._sync.preamble) + 2 * self._sync.reach
        keep = 0
        while len(samples) >= self._needed:
            if not (burst := self._sync.first(samples, position)):
                keep, self._needed = max(position, len(samples) - overlap), 0
                break
            keep = max(position, burst.start - overlap)
            self._needed = burst.start + layout.length(0) - layout.GUARD // 2
            if len(samples) < self._needed:
                break
            position = burst.start + len(self._sync.preamble)
            if header := self._header(samples, burst):
                end = burst.start + layout.length(header.symbols) - layout.GUARD // 2
                if len(samples) < end:
                    self._needed = end * more
                    continue
                yield (heard := self._payload(samples, burst, header))
                if heard.continuous:
                    position = end - layout.GUARD // 2
        self._kept, self._passed = samples[keep:], self._passed + keep
        self._needed -= keep

    def _header(self, samples: Samples, burst: Burst) -> Header | None:
        grid = self._grid(samples, burst, layout.HEAD_ROWS)
        symbols, gains, variances = estimate(grid, layout.PREAMBLE_ROWS).at(
            grid, layout.HEADER_CELLS
        )
        strength = np.maximum(np.abs(gains) ** 2, np.float32(1e-30))
        return headers.decode(symbols * gains.conj() / strength, variances / strength)

    def _payload(self, samples: Samples, burst: Burst, header: Header) -> Heard:
        grid = self._grid(samples, burst, layout.rows(header.symbols))
        grid.reshape(-1)[layout.HEADER_CELLS] *= headers.encode(header).conj()
        found = estimate(grid, layout.HEAD_ROWS)
        cells = layout.payload_cells(header.symbols).reshape(header.images, header.k)
        symbols, gains, variances = found.at(grid, cells)
        rails = samples[burst.start :][: len(grid) * layout.PERIOD].view(np.float32)
        return Heard(
            header=header,
            start=self._passed + burst.start,
            symbols=symbols,
            gains=gains,
            noise_variance=variances,
            snr_db=10 * math.log10(found.signal / found.noise),
            evm=_evm(found),
            offset_hz=burst.offset * self.sample_rate_hz,
            clipped=int(np.count_nonzero((np.abs(rails) >= _FULL_SCALE).view(np.uint16))),
            continuous=found.continuous,
        )

    def _grid(self, samples: Samples, burst: Burst, rows: int) -> Samples:
        """The descrambled cells `[rows, subcarriers]`, free of DC and of both clocks' offsets."""
        drift = burst.offset * self.sample_rate_hz / self.frequency_hz
        pace = 1 + min(max(drift, -_MOST_DRIFT), _MOST_DRIFT)
        exact = (np.arange(rows) * layout.PERIOD + layout.PREFIX - _EARLY) / pace
        # The kernels check no bounds, and a slow clock can put the last row past the samples.
        places = np.rint(exact).astype(int).clip(max=len(samples) - burst.start - layout.FFT)
        windows = np.empty((rows, layout.FFT), np.complex64)
        _cut(samples[burst.start :], places, turn(-burst.offset * np.arange(layout.FFT)), windows)
        grid = np.empty((rows, len(layout.CARRIERS)), np.complex64)
        spectra, phases = fft.fft(windows, overwrite_x=True), turn(-burst.offset * places)
        _align(spectra, layout.CARRIERS, exact - places, phases, _DESCRAMBLER, grid)
        return grid


@kernel
def _cut(samples: Samples, places: NDArray[np.int64], turning: Samples, out: Samples) -> None:
    """Each row's samples, less the frame's mean, with the carrier offset taken off."""
    real = imag = np.float32(0)
    for row in range(len(out)):
        for value in samples[places[row] :][: out.shape[1]]:
            real, imag = real + value.real, imag + value.imag
    mean = np.complex64(complex(real, imag) / out.size)
    for row in range(len(out)):
        window = samples[places[row] :]
        for place in range(out.shape[1]):
            out[row, place] = (window[place] - mean) * turning[place]


@kernel
def _align(
    spectra: Samples,
    carriers: NDArray[np.int64],
    late: NDArray[np.float64],
    phases: Samples,
    descrambler: Samples,
    out: Samples,
) -> None:
    """The subcarriers in use, corrected for each row's phase and its fraction of a sample."""
    size = spectra.shape[1]
    for row in range(len(out)):
        step = np.exp(2j * np.pi * late[row] / size)
        turned, carrier = phases[row] * step ** carriers[0], carriers[0]
        for column in range(len(carriers)):
            while carrier < carriers[column]:
                turned, carrier = turned * step, carrier + 1
            out[row, column] = spectra[row, carrier] * descrambler[row, column] * turned


def _evm(found: Estimate) -> float:
    strength = np.maximum(np.abs(found.response) ** 2, 1e-30)
    return math.sqrt(found.row_noise.mean() * (found.carrier_noise / strength).mean())
