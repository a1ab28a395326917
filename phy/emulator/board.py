"""One emulated Pluto: its chip, its buffers, and the faults that have been asked for."""

import errno
import threading
from typing import Literal

import numpy as np

from semlink.phy.emulator.chip import Chip
from semlink.phy.emulator.description import Key
from semlink.phy.radio.air import Tuning
from semlink.phy.radio.device import FULL_SCALE, Samples, to_codes
from semlink.phy.radio.sdr import OVERFLOW_BIT, RX, RX_CORE, RX_LO, TX, TX_CORE, TX_LO
from semlink.phy.radio.settings import Impairments
from semlink.phy.radio.software import KERNEL_BUFFERS, SoftwareRadio

Injected = Literal["timeout", "hang", "disconnect", "short-read", "overflow"]

MAX_BUFFER_SAMPLES = 2**24
_PATIENCE_S = 2.0  # of a sender, for a receiver that has stopped reading


class Board:
    """`radio` is what its receiver hears, and `heard_by` the board that hears its transmitter.

    Boards that share the air share `lock`, which every call must hold.
    """

    def __init__(self, impairments: Impairments, seed: int, lock: threading.Condition) -> None:
        self.chip, self.lock = Chip(), lock
        self.radio = SoftwareRadio(Tuning(1, 1, 1), impairments, seed)
        self.heard_by = self
        self.buffers: dict[str, bool] = {}
        """The devices with an open buffer, and whether it is cyclic."""
        self.reads = 0
        self.faults: dict[int, Injected] = {}
        """What goes wrong at each read of samples, counted from 1."""
        self._sent: Samples | None = None

    @property
    def silent(self) -> bool:
        return self.chip.silent and TX_CORE not in self.buffers

    def write(self, key: Key, text: str) -> None:
        self.chip.write(key, text)
        if key[2] in ("hardwaregain", "frequency", "sampling_frequency", "powerdown"):
            self.retune()

    def retune(self) -> None:
        number, own, far = self.chip.number, self.radio, self.heard_by.radio
        if (gain_db := number(RX, "hardwaregain")) != own.tuning.rx_gain_db:
            own.set_rx_gain(gain_db)
        if (gain_db := number(TX, "hardwaregain")) != far.tuning.tx_gain_db:
            far.set_tx_gain(gain_db)
        own.tuning.sample_rate_hz = number(RX, "sampling_frequency")
        own.tuning.rx_hz, far.tuning.tx_hz = number(RX_LO, "frequency"), number(TX_LO, "frequency")
        far.tuning.oscillating = not number(TX_LO, "powerdown")

    def open(self, device: str, samples: int, cyclic: bool) -> None:
        if device not in (RX_CORE, TX_CORE) or not 0 < samples <= MAX_BUFFER_SAMPLES or samples % 2:
            raise OSError(errno.EINVAL, "no such buffer")
        if device in self.buffers:
            raise OSError(errno.EBUSY, "in use")
        self.buffers[device] = cyclic
        if device == RX_CORE:
            self.chip.status = 0

    def close(self, device: str) -> None:
        del self.buffers[device]
        if device == RX_CORE:
            self.radio.end_stream()
            self.chip.status |= OVERFLOW_BIT
        else:
            self._sent = None
            self.heard_by.radio.stop()
        self.lock.notify_all()

    def push(self, data: bytes) -> None:
        codes = np.frombuffer(data, "<i2") >> 4
        samples = (codes / np.float32(FULL_SCALE - 1)).astype(np.float32).view(np.complex64)
        far = self.heard_by
        if self.buffers[TX_CORE]:
            far.radio.fill_buffers()
            self._sent = far.radio.repeating = samples
        elif RX_CORE not in far.buffers:
            self.lock.wait(len(samples) / self.radio.tuning.sample_rate_hz)
        else:
            queued = far.radio.queued
            if not self.lock.wait_for(
                lambda: len(queued) < KERNEL_BUFFERS or RX_CORE not in far.buffers, _PATIENCE_S
            ):
                queued.popleft()
                far.chip.status |= OVERFLOW_BIT
            queued.append(samples)
        self.lock.notify_all()

    def pull(self, count: int, overflow: bool) -> bytes:
        radio = self.radio
        self.chip.status = 0  # the driver clears it whenever it hands a block back to be filled
        if self.chip.number("debug", "loopback") == 1:
            looped = np.zeros(1, np.complex64) if self._sent is None else self._sent
            return to_codes(np.resize(looped * (1 - 1 / FULL_SCALE), count)).tobytes()
        self.lock.wait_for(  # silence arrives no faster than it would on the air
            lambda: radio.repeating is not None or radio.queued, count / radio.tuning.sample_rate_hz
        )
        samples = radio.receive(count)
        if overflow:  # a sample in every 500 goes missing, which no frame survives
            samples = np.resize(np.delete(samples, slice(None, None, 500)), count)
        if overflow or radio.overflowed():
            self.chip.status |= OVERFLOW_BIT
        self.lock.notify_all()
        return to_codes(samples).tobytes()
