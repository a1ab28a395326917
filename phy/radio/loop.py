"""Sends frames and receives them, with both ends on this host."""

import math
from contextlib import ExitStack, closing

import numpy as np

from semlink.phy.errors import RadioError
from semlink.phy.modem.layout import Header
from semlink.phy.modem.transmitter import limit_peak, modulate
from semlink.phy.radio.air import Tuning
from semlink.phy.radio.device import Radio, Samples
from semlink.phy.radio.frame import OVERFLOW, Frame, find, receiver
from semlink.phy.radio.gains import GainControl, Gains
from semlink.phy.radio.link import RadioLink
from semlink.phy.radio.recovery import Recovery
from semlink.phy.radio.settings import (
    MIN_TX_GAIN_DB,
    TX_GAIN_STEP_DB,
    PlutoSettings,
    RadioSettings,
    SoftwareSettings,
)
from semlink.phy.radio.software import SoftwareRadio

_SLACK = 16  # samples, for the clocks' offset
_REFERENCE_DB, _REFERENCE_TOLERANCE_DB = 10.0, 0.5


class Loop:
    """A `Carrier`. A frame repeats while the receiver captures just enough to hold one whole copy,
    so the two need no common timing and there is no second chance."""

    def __init__(self, radio: Radio, settings: RadioSettings) -> None:
        self.radio, self._ceiling_db = radio, settings.max_tx_gain_db
        self._receiver, self._recovery = receiver(settings), Recovery(radio)
        self._control = GainControl(
            self._probe, settings.tx_gain_db, self._ceiling_db, radio.rx_gains_db
        )
        self._probes = 0

    def __call__(self, header: Header, symbols: Samples | None) -> Frame:
        assert symbols is not None
        snr_db = header.snr_cdb / 100
        gains, add_noise = self._control.gains(snr_db), self._control.too_strong(snr_db)
        frame = self._exchange(header, symbols, gains, add_noise)
        if frame.heard:
            self._control.follow(snr_db, frame.heard.snr_db, frame.heard.clipped > 0)
        return frame

    def _probe(self, gains: Gains) -> tuple[float | None, Samples]:
        while True:  # until the radio answers, or recovery gives up on it
            self._probes += 1
            header = Header(0, self._probes, 0, k=1, first_image=0, images=0, snr_cdb=0)
            frame = self._exchange(header, np.zeros((0, 1), np.complex64), gains, False)
            if len(frame.samples):
                return frame.heard.snr_db if frame.heard else None, frame.samples

    def _exchange(self, header: Header, symbols: Samples, gains: Gains, add_noise: bool) -> Frame:
        samples, lowered_db = limit_peak(modulate(header, symbols))
        wanted_db = gains.tx_db + lowered_db
        steps = min(
            math.ceil(wanted_db / TX_GAIN_STEP_DB), math.floor(self._ceiling_db / TX_GAIN_STEP_DB)
        )
        tx_db = max(steps * TX_GAIN_STEP_DB, MIN_TX_GAIN_DB)
        samples *= np.float32(10 ** (min(0, wanted_db - tx_db) / 20))

        def capture() -> tuple[Samples, bool]:
            self.radio.set_tx_gain(tx_db)
            self.radio.set_rx_gain(gains.rx_db)
            self.radio.repeat(samples)
            try:
                captured = self.radio.receive(2 * len(samples) + _SLACK, fresh=True)
            finally:
                self.radio.stop()
            return captured, self.radio.overflowed()

        result = self._recovery.attempt(capture)
        if isinstance(result, RadioError):
            return Frame(header, self.radio.emulated, fault=result.fault)
        captured, overflowed = result
        heard, fault = find(self._receiver, captured, header)
        # An overflow after the capture's end does no harm, so it only ever names a loss.
        fault = OVERFLOW if fault and overflowed else fault
        return Frame(
            header, self.radio.emulated, heard, fault, captured, tx_db, gains.rx_db, add_noise
        )


class SteeredLoop(Loop):
    """A `Carrier` whose caller controls the power, as a scheduler does.

    Empty frames find the gain that gives 10 dB, or what the nearest gain gives, once. From then on
    a header's SNR sets the transmit gain decibel for decibel, within its ceiling: no drift is
    corrected, and no noise is added.
    """

    def __init__(self, radio: Radio, settings: RadioSettings) -> None:
        super().__init__(radio, settings)
        self._heard: list[tuple[float, float]] = []
        self._reference = self._control.gains(_REFERENCE_DB)
        tx_db, snr_db = np.array(self._heard).T
        off_db = tx_db - self._reference.tx_db
        reached_db = float((snr_db - off_db)[abs(off_db) <= abs(off_db).min() + 1].mean())
        missed = abs(reached_db - _REFERENCE_DB) > _REFERENCE_TOLERANCE_DB
        self._reference_db = reached_db if missed else _REFERENCE_DB
        self.highest_snr_db = self._reference_db + self._ceiling_db - self._reference.tx_db
        """What the ceiling stands for."""
        self._drift_db = 0.0

    def __call__(self, header: Header, symbols: Samples | None) -> Frame:
        assert symbols is not None
        above_db = min(header.snr_cdb / 100, self.highest_snr_db) - self._reference_db
        rx_db = self._reference.rx_db - round(max(0, above_db + self._drift_db))
        gains = Gains(self._reference.tx_db + above_db, max(rx_db, self.radio.rx_gains_db[0]))
        frame = self._exchange(header, symbols, gains, False)
        if frame.heard:  # only the receive gain follows this, to keep clear of clipping
            self._drift_db = max(0, frame.heard.snr_db - self._reference_db - above_db)
        return frame

    def _probe(self, gains: Gains) -> tuple[float | None, Samples]:
        snr_db, samples = super()._probe(gains)
        if snr_db is not None:
            self._heard.append((gains.tx_db, snr_db))
        return snr_db, samples


def open_radio(settings: RadioSettings, seed: int = 0) -> Radio:
    """Both ends of a link, tuned and not sending. It must be closed."""
    if isinstance(settings, SoftwareSettings):
        tuning = Tuning(settings.sample_rate_hz, settings.frequency_hz, settings.frequency_hz)
        return SoftwareRadio(tuning, settings.impairments, seed)
    from semlink.phy.radio.pluto import Pluto

    assert isinstance(settings, PlutoSettings)
    return Pluto(settings)


def radio_link(
    settings: RadioSettings, seed: int = 0, tag: int = 0, loop: type[Loop] = Loop
) -> RadioLink:
    """A link over a software radio or Plutos, which `close`, or leaving a `with` block, leaves
    silent. `tag` marks its frames' headers."""
    with ExitStack() as stack:
        radio = stack.enter_context(closing(open_radio(settings, seed)))
        link = RadioLink(settings, loop(radio, settings), seed, tag, radio)
        stack.pop_all()
    return link
