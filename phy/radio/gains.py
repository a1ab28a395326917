"""Chooses the transmit and receive gains that give an SNR."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from semlink.phy.errors import RadioError
from semlink.phy.radio.device import Samples
from semlink.phy.radio.settings import MIN_TX_GAIN_DB

LOWEST_SNR_DB = -5.0
"""Frames are sent no weaker than this, where nearly all are still found."""
_LEVEL_DB = -20.0  # of a frame at the converter: room for its peaks, and for fading gains of 10 dB
_LEVEL_TOLERANCE_DB = 3.0
_CLIMB_DB = 10.0
_PROBES, _AVERAGED = 60, 8
_LEAST_STEP = 0.2
_MOST_DRIFT_DB = 6.0


@dataclass(frozen=True)
class Gains:
    tx_db: float
    """Finer than the radio's steps; the rest is applied to the samples."""
    rx_db: float


Probe = Callable[[Gains], tuple[float | None, Samples]]
"""Sends an empty frame; gives its SNR in decibels, if it was heard, and the samples."""


def better_rx_gain(samples: Samples, gain_db: float, limits: tuple[float, float]) -> float:
    """The gain that brings the loudest stretch of these samples to the right level."""
    stretches = samples[: len(samples) // 1024 * 1024].reshape(-1, 1024)
    error_db = _LEVEL_DB - 10 * math.log10(max(stretches.var(1).max(), 1e-12))
    if abs(error_db) <= _LEVEL_TOLERANCE_DB:
        return gain_db
    return float(np.clip(round(gain_db + min(error_db, 30)), *limits))


class GainControl:
    """Finds each SNR's gains with empty frames, then follows the link's drift from frame to frame.

    The transmit gain rises from `start_db` by at most 10 dB at a time, up to `ceiling_db`.
    """

    def __init__(
        self, probe: Probe, start_db: float, ceiling_db: float, rx_limits: tuple[float, float]
    ) -> None:
        self._probe, self._ceiling_db, self._rx_limits = probe, ceiling_db, rx_limits
        self._latest = Gains(start_db, rx_db=40)
        self._found: dict[float, Gains] = {}
        self._now: dict[float, Gains] = {}

    def gains(self, snr_db: float) -> Gains:
        target_db = max(snr_db, LOWEST_SNR_DB)
        if target_db not in self._now:
            self._latest = self._now[target_db] = self._found[target_db] = self._search(target_db)
        return self._now[target_db]

    def too_strong(self, snr_db: float) -> bool:
        """Whether this SNR is below what the transmit gain can reach."""
        return snr_db < LOWEST_SNR_DB or self.gains(snr_db).tx_db <= MIN_TX_GAIN_DB

    def follow(self, snr_db: float, measured_db: float, clipped: bool) -> None:
        """Move the next frame's gains a little: towards the SNR, and away from clipping."""
        target_db = max(snr_db, LOWEST_SNR_DB)
        now, found_db = self._now[target_db], self._found[target_db].tx_db
        tx_db = now.tx_db + _LEAST_STEP * float(np.clip(target_db - measured_db, -3, 3))
        tx_db = float(np.clip(tx_db, found_db - _MOST_DRIFT_DB, found_db + _MOST_DRIFT_DB))
        rx_db = max(now.rx_db - clipped, self._rx_limits[0])
        self._now[target_db] = Gains(self._allowed(tx_db), rx_db)

    def _allowed(self, tx_db: float) -> float:
        return min(max(tx_db, MIN_TX_GAIN_DB), self._ceiling_db)

    def _search(self, target_db: float) -> Gains:
        gains, close, missed = self._latest, 0, 0
        last: tuple[Gains, float] | None = None
        for _ in range(_PROBES):
            snr_db, samples = self._probe(gains)
            rx_db = better_rx_gain(samples, gains.rx_db, self._rx_limits)
            if rx_db != gains.rx_db:
                gains = replace(gains, rx_db=rx_db)
                continue
            if snr_db is None:
                missed += gains.tx_db >= self._ceiling_db
                if missed == _AVERAGED:
                    break
                # Once heard, a miss is no reason to climb: it was one frame at a low SNR.
                climb_db = 1.0 if last else _CLIMB_DB
                gains = replace(gains, tx_db=self._allowed(gains.tx_db + climb_db))
                continue
            if (
                last
                and (rise_db := gains.tx_db - last[0].tx_db) > 3
                and snr_db < last[1] + rise_db / 5
            ):
                return last[0]  # distortion sets the SNR now, and more power would not help
            last = gains, snr_db
            wanted_db = self._allowed(gains.tx_db + min(target_db - snr_db, _CLIMB_DB))
            close = close + 1 if abs(wanted_db - gains.tx_db) < 1 else 0
            gains = replace(gains, tx_db=gains.tx_db + (wanted_db - gains.tx_db) / max(close, 1))
            if close == _AVERAGED:
                return gains
        if last is None:
            raise RadioError(
                f"no frame is heard at a transmit gain of {gains.tx_db:g} dB; check that TX is "
                "connected to RX, and raise link.max_tx_gain_db only if the path is that lossy"
            )
        return last[0]
