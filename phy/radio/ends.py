"""The two ends of a link on two hosts. Nothing passes between them but the frames."""

import math
import time
from collections.abc import Iterator, Sequence

import numpy as np

from semlink.phy.errors import InputError, RadioError
from semlink.phy.modem import layout
from semlink.phy.modem.layout import Header
from semlink.phy.modem.receiver import Heard
from semlink.phy.modem.transmitter import limit_peak, modulate
from semlink.phy.radio.device import Radio, Samples
from semlink.phy.radio.frame import BROKEN, NOT_HEARD, OVERFLOW, Frame, receiver
from semlink.phy.radio.gains import better_rx_gain
from semlink.phy.radio.recovery import Recovery
from semlink.phy.radio.settings import RadioSettings
from semlink.phy.radio.software import KERNEL_BUFFERS

_BEACONS_S = 1.0
_WEAKEST_DB = 0.0  # a sender that cannot see its frames arrive keeps a margin
_MOST_LOWERED_DB = 30.0  # more would leave the converter too few bits
_READ = 2**17
_MARGIN = 1024  # samples kept before a frame


class Sender:
    """A `Carrier` that only sends. `plan` is every frame to come, in order.

    The highest SNR goes out at `tx_gain_db`. Lower ones are scaled down in their samples, since
    a change of gain would also reach the frames that are still queued.
    """

    def __init__(self, radio: Radio, settings: RadioSettings, plan: Sequence[Header]) -> None:
        self._radio, self._settings, self._plan = radio, settings, plan
        self._recovery = Recovery(radio)
        self._top_db = max(header.snr_cdb for header in plan) / 100
        self._length = max(layout.length(header.symbols) for header in plan)

    def __call__(self, header: Header, symbols: Samples | None) -> Frame:
        assert symbols is not None
        assert header == self._plan[header.number]
        if header.number == 0:  # the receiver sets its gain by these
            self._beacons(0, math.ceil(_BEACONS_S * self._settings.sample_rate_hz / self._length))
        lowered_db = self._top_db - max(header.snr_cdb / 100, _WEAKEST_DB)
        fault = self._send(header, symbols, min(max(lowered_db, 0), _MOST_LOWERED_DB))
        if header.number == len(self._plan) - 1:  # they mark the end, and flush the queue
            self._beacons(len(self._plan), 2 * KERNEL_BUFFERS)
        return Frame(
            header, self._radio.emulated, fault=fault, tx_gain_db=self._settings.tx_gain_db
        )

    def _beacons(self, number: int, count: int) -> None:
        header = self._plan[0]._replace(number=number, images=0)
        for _ in range(count):
            self._send(header, np.zeros((0, header.k), np.complex64), 0)

    def _send(self, header: Header, symbols: Samples, lowered_db: float) -> str:
        samples, _ = limit_peak(modulate(header, symbols) * np.float32(10 ** (-lowered_db / 20)))

        def send() -> None:
            self._radio.set_tx_gain(self._settings.tx_gain_db)
            self._radio.send(np.pad(samples, (0, self._length - len(samples))))

        result = self._recovery.attempt(send)
        return result.fault if result else ""


class Listener:
    """Gives one `Frame` for each of `plan`, in order, as it is heard or found to be lost.

    It waits `wait_s` for the sender to start, and as long again whenever it pauses.
    """

    def __init__(
        self, radio: Radio, settings: RadioSettings, plan: Sequence[Header], wait_s: float
    ) -> None:
        self._radio, self._plan, self._wait_s = radio, plan, wait_s
        self._receiver, self._recovery = receiver(settings), Recovery(radio)
        self._longest = max(layout.length(header.symbols) for header in plan) + _MARGIN
        self._gain_db = radio.rx_gains_db[1]
        self._fault = NOT_HEARD
        """The likeliest cause of the next loss."""
        self._restart()

    def __iter__(self) -> Iterator[Frame]:
        done, contact, last_s = 0, False, time.monotonic()
        while done < len(self._plan) and time.monotonic() - last_s < self._wait_s:
            try:
                found = self._read()
            except RadioError as error:
                if not done:
                    raise
                self._fault = error.fault
                break
            for heard, samples in found:
                header = heard.header
                if header.experiment != self._plan[0].experiment:
                    if contact:
                        continue
                    raise InputError(
                        "the sender is running another experiment; both hosts need the same "
                        "seed, data, sweep, schemes, models and link.channel"
                    )
                contact, last_s = True, time.monotonic()
                planned = self._plan[header.number : header.number + 1]
                beacon = not header.images and header.number in (0, len(self._plan))
                if header.number < done or not (beacon or header in planned):
                    continue
                yield from self._lost(done, header.number)
                done = header.number
                if header in planned:
                    yield self._frame(heard, samples)
                    done += 1
                elif not done and self._adjust(samples):
                    break
        if not contact:
            raise RadioError(
                f"no frame was heard in {self._wait_s:g} s; start `semlink tx` after "
                "`semlink rx`, at the same frequency, or raise link.tx_gain_db"
            )
        yield from self._lost(done, len(self._plan))

    def _restart(self) -> None:
        self._receiver.restart()
        self._recent: Samples = np.zeros(0, np.complex64)
        self._count = 0

    def _read(self) -> list[tuple[Heard, Samples]]:
        """The frames that the next read completes, each with its samples."""

        def read() -> tuple[Samples, bool]:
            self._radio.set_rx_gain(self._gain_db)
            return self._radio.receive(_READ), self._radio.overflowed()

        result = self._recovery.attempt(read)
        if isinstance(result, RadioError):
            self._fault = result.fault
            self._restart()
            return []
        samples, overflowed = result
        self._fault = OVERFLOW if overflowed else self._fault
        self._recent = np.concatenate([self._recent[-self._longest :], samples])
        self._count += len(samples)
        first = self._count - len(self._recent)
        return [
            (heard, self._recent[max(0, heard.start - _MARGIN - first) : heard.end - first])
            for heard in self._receiver.feed(samples)
        ]

    def _adjust(self, beacon: Samples) -> bool:
        before_db = self._gain_db
        self._gain_db = better_rx_gain(beacon, before_db, self._radio.rx_gains_db)
        if self._gain_db != before_db:
            self._restart()
        return self._gain_db != before_db

    def _frame(self, heard: Heard, samples: Samples) -> Frame:
        broken = BROKEN if self._fault == NOT_HEARD else self._fault
        return Frame(
            heard.header,
            self._radio.emulated,
            heard if heard.continuous else None,
            "" if heard.continuous else broken,
            samples,
            rx_gain_db=self._gain_db,
            add_noise=True,
        )

    def _lost(self, first: int, end: int) -> Iterator[Frame]:
        for header in self._plan[first:end]:
            yield Frame(header, self._radio.emulated, fault=self._fault)
        if end > first:
            self._fault = NOT_HEARD
