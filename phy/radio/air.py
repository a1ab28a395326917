"""The software radio's analogue path: from one converter's samples to the other's."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from semlink.phy.kernels import kernel
from semlink.phy.modem.sync import turn
from semlink.phy.radio.device import FULL_SCALE, Samples
from semlink.phy.radio.settings import MIN_TX_GAIN_DB, Impairments

_TX_FULL_SCALE_DBM = 7.5
_RX_FULL_SCALE_DBM = 0.0  # at a gain of 0 dB
_NOISE_DBM_PER_HZ = -174.0 + 3.0  # thermal noise and the front end's figure
_FLOOR_DB = -66.0  # what the later stages add at any gain, against full scale
_LOOP_BANDWIDTH_HZ = 100e3  # of the synthesisers' phase noise
_HALF_TAPS, _PHASES = 24, 1024
_RUN = 64  # samples that share one fractional delay; at 50 ppm it moves by 0.003


@dataclass
class Tuning:
    """The settings of the two ends."""

    sample_rate_hz: float
    tx_hz: float
    rx_hz: float
    tx_gain_db: float = MIN_TX_GAIN_DB
    rx_gain_db: float = 40.0
    oscillating: bool = True
    """Whether the transmitter's oscillator has power."""


class Air:
    """One unbroken stream: each call carries on from the last."""

    def __init__(self, impairments: Impairments, random: np.random.Generator) -> None:
        self.impairments, self._random = impairments, random
        self._taps = _filters(impairments, random)
        self._pace = (1 + 1e-6 * impairments.tx_ppm) / (1 + 1e-6 * impairments.rx_ppm)
        self._images = 10 ** (impairments.image_db / 20) * turn(random.random(2))
        self._jitter = np.zeros(1)
        self.restart()

    def restart(self) -> None:
        """Jump to an unrelated moment."""
        delay = self.impairments.delay_samples
        self._line = np.zeros(self._taps.shape[1] + math.ceil(delay), np.complex64)
        self._position = -delay % 1
        self._cycles = self._random.random()

    def levels(self, tuning: Tuning) -> tuple[float, float]:
        """The power gain from converter to converter, and the noise power against full scale."""
        receiver_db = tuning.rx_gain_db - _RX_FULL_SCALE_DBM
        sent_dbm = _TX_FULL_SCALE_DBM + tuning.tx_gain_db - self.impairments.path_loss_db
        thermal = tuning.sample_rate_hz * 10 ** ((_NOISE_DBM_PER_HZ + receiver_db) / 10)
        return 10 ** ((sent_dbm + receiver_db) / 10), thermal + 10 ** (_FLOOR_DB / 10)

    def carry(self, source: Callable[[int], Samples], count: int, tuning: Tuning) -> Samples:
        """The receiver's next `count` samples. `source` gives the transmitter's next ones."""
        faults, (gain, noise) = self.impairments, self.levels(tuning)
        offset_hz = tuning.tx_hz * (1 + 1e-6 * faults.tx_ppm)
        offset_hz -= tuning.rx_hz * (1 + 1e-6 * faults.rx_ppm)
        signal = self._delayed(source, count, math.sqrt(gain))
        rails = self._random.standard_normal(2 * count, np.float32)
        rails *= math.sqrt(noise / 2)
        heard = rails.view(np.complex64)
        if tuning.oscillating and abs(offset_hz) < tuning.sample_rate_hz / 2:
            heard += signal * turn(self._phase(count, offset_hz, tuning.sample_rate_hz))
        heard += self._images[1] * heard.conj() + np.complex64(10 ** (faults.dc_db / 20))
        rails[:] = np.rint(rails * FULL_SCALE).clip(-FULL_SCALE, FULL_SCALE - 1) / FULL_SCALE
        return heard

    def _delayed(self, source: Callable[[int], Samples], count: int, scale: float) -> Samples:
        """What is sent, with its echoes, at the receiver's sampling instants."""
        end = self._position + count * self._pace
        sent = source(int(end))
        leakage = np.complex64(10 ** (self.impairments.leakage_db / 20))
        sent = (sent + self._images[0] * sent.conj() + leakage) * np.float32(scale)
        line = np.concatenate([self._line, sent, np.zeros(_RUN + 2, np.complex64)])
        parts = np.zeros((2, -(-count // _RUN) * _RUN), np.float32)
        _resample(line.real.copy(), line.imag.copy(), self._taps, self._position, self._pace, parts)
        self._line, self._position = line[int(end) :][: len(self._line)], end % 1
        return np.ascontiguousarray(parts[:, :count].T).view(np.complex64)[:, 0]

    def _phase(self, count: int, offset_hz: float, rate_hz: float) -> NDArray[np.float64]:
        """The carrier's offset and phase noise, in cycles."""
        faults = self.impairments
        draws = self._random.standard_normal((2, count), np.float32)
        wander = math.sqrt(faults.linewidth_hz / (2 * math.pi * rate_hz))
        cycles = self._cycles + np.cumsum(offset_hz / rate_hz + wander * draws[0].astype(float))
        memory = math.exp(-2 * math.pi * _LOOP_BANDWIDTH_HZ / rate_hz)
        drive = faults.phase_noise_deg / 360 * math.sqrt(1 - memory**2)
        jitter, self._jitter = lfilter([drive], [1, -memory], draws[1], zi=self._jitter)
        self._cycles = cycles[-1] % 1
        result: NDArray[np.float64] = cycles + jitter
        return result


def _filters(impairments: Impairments, random: np.random.Generator) -> Samples:
    """`[phases + 1, taps]`: all paths as one filter of unit power, for each fractional delay."""
    delays, gains_db = np.array([(0, 0), *impairments.echoes], float).T
    gains = 10 ** (gains_db / 20) * turn(random.random(len(delays)))
    longest = math.ceil(delays.max())
    taps = np.arange(2 * _HALF_TAPS + longest + 1) - _HALF_TAPS - longest
    lags = taps + delays[:, None, None] - np.linspace(0, 1, _PHASES + 1)[:, None]
    window = np.i0(7 * np.sqrt((1 - (lags / _HALF_TAPS) ** 2).clip(0))) * (abs(lags) < _HALF_TAPS)
    filters = np.tensordot(gains, np.sinc(lags) * window, 1)
    result: Samples = (filters / np.linalg.norm(filters[0])).astype(np.complex64)
    return result


@kernel
def _resample(
    real: NDArray[np.float32],
    imag: NDArray[np.float32],
    taps: Samples,
    position: float,
    pace: float,
    out: NDArray[np.float32],
) -> None:
    for begin in range(0, out.shape[1], _RUN):
        place = max(0.0, position + begin * pace + (pace - 1) * (_RUN - 1) / 2)
        weights = taps[int(place % 1 * _PHASES + 0.5)]
        first, second = out[0, begin : begin + _RUN], out[1, begin : begin + _RUN]
        for tap in range(len(weights)):
            a, b = weights[tap].real, weights[tap].imag
            x, y = real[int(place) + tap :], imag[int(place) + tap :]
            for lane in range(len(first)):
                first[lane] += a * x[lane] - b * y[lane]
                second[lane] += a * y[lane] + b * x[lane]
