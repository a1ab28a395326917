"""The software radio: a transmitter and a receiver with a Pluto's buffers, joined by `Air`."""

from collections import deque

import numpy as np

from semlink.phy.radio.air import Air, Tuning
from semlink.phy.radio.device import FULL_SCALE, Samples, rx_gain_range, to_dac
from semlink.phy.radio.settings import Impairments
from semlink.phy.seeds import derive_seed

KERNEL_BUFFERS = 4
_MOST_DROPPED = 4096


class SoftwareRadio:
    """Time passes only as samples are received, so nothing depends on the host's speed.

    As on a Pluto, the reads that follow a change were made before it, unless they are `fresh`.
    """

    emulated = True

    def __init__(self, tuning: Tuning, impairments: Impairments, seed: int = 0) -> None:
        self.tuning, self.kernel_buffers = tuning, KERNEL_BUFFERS
        self.rx_gains_db = rx_gain_range(tuning.rx_hz)
        self._random = np.random.default_rng(derive_seed(seed, "software radio"))
        self.air = Air(impairments, self._random)
        self.queued: deque[Samples] = deque()
        """Sent once, and not yet received."""
        self.repeating: Samples | None = None
        self._place = 0
        self._stale: deque[Samples] = deque()
        self._read_size = 0
        self._overflow = False

    def describe(self) -> dict[str, str]:
        return {"model": "software radio"}

    def set_tx_gain(self, gain_db: float) -> None:
        if self.repeating is not None:
            self.fill_buffers()
        self.tuning.tx_gain_db = gain_db

    def set_rx_gain(self, gain_db: float) -> None:
        self.fill_buffers()
        self.tuning.rx_gain_db = gain_db

    def repeat(self, samples: Samples) -> None:
        self.fill_buffers()
        self.repeating = to_dac(samples) / np.float32(FULL_SCALE - 1)

    def send(self, samples: Samples) -> None:
        self.queued.append(to_dac(samples) / np.float32(FULL_SCALE - 1))

    def stop(self) -> None:
        self.fill_buffers()
        self.repeating = None
        self.queued.clear()

    def receive(self, count: int, fresh: bool = False) -> Samples:
        if fresh or count != self._read_size:
            self.end_stream()
        self._read_size = 0 if fresh else count
        return self._stale.popleft() if self._stale else self._listen(count)

    def end_stream(self) -> None:
        """Discard the receiver's buffers."""
        self._stale.clear()
        self._read_size, self._place = 0, int(self._random.integers(2**31))
        self.air.restart()

    def fill_buffers(self) -> None:
        """Before a change: an open stream has read ahead, under the old settings."""
        while self._read_size and len(self._stale) < self.kernel_buffers:
            self._stale.append(self._listen(self._read_size))

    def overflowed(self) -> bool:
        overflow, self._overflow = self._overflow, False
        return overflow

    def reconnect(self) -> None:
        self.end_stream()
        self.stop()

    def close(self) -> None:
        self.reconnect()
        self.tuning.oscillating = False

    def _listen(self, count: int) -> Samples:
        if self._random.random() >= self.air.impairments.drop_probability:
            return self.air.carry(self._source, count, self.tuning)
        dropped, place = self._random.integers(1, _MOST_DROPPED), self._random.integers(count)
        self._overflow = True
        heard = self.air.carry(self._source, count + int(dropped), self.tuning)
        return np.delete(heard, slice(place, place + dropped))

    def _source(self, count: int) -> Samples:
        if self.repeating is not None:
            begin, self._place = self._place, self._place + count
            return np.resize(np.roll(self.repeating, -begin), count)
        samples, filled = np.zeros(count, np.complex64), 0
        while self.queued and filled < count:
            part, rest = np.split(self.queued.popleft(), [count - filled])
            samples[filled:][: len(part)] = part
            filled += len(part)
            if len(rest):
                self.queued.appendleft(rest)
        return samples
