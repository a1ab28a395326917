"""What became of one frame."""

from dataclasses import dataclass, field

import numpy as np

from semlink.phy.modem.layout import Header, Samples
from semlink.phy.modem.receiver import Heard, Receiver
from semlink.phy.radio.settings import RadioSettings

NOT_HEARD, BROKEN, OVERFLOW = "not heard", "dropped samples", "overflow"
NOT_RECORDED = "not recorded"
"""A capture lacks the frame. That is no fault of the link's, so its images are not scored."""


@dataclass(frozen=True)
class Frame:
    header: Header
    """As it was sent."""
    emulated: bool
    heard: Heard | None = None
    fault: str = ""
    """Why it was lost; empty if it was heard."""
    samples: Samples = field(default_factory=lambda: np.zeros(0, np.complex64))
    """What the receiver was given."""
    tx_gain_db: float | None = None
    rx_gain_db: float | None = None
    add_noise: bool = False
    """It was sent stronger than its SNR asks, and noise makes up the difference."""

    @property
    def added_variance(self) -> float:
        if not (self.heard and self.add_noise):
            return 0.0
        wanted, present = 10 ** (-self.header.snr_cdb / 1000), 10 ** (-self.heard.snr_db / 10)
        return max(0.0, float(wanted - present))


def receiver(settings: RadioSettings) -> Receiver:
    return Receiver(settings.sample_rate_hz, settings.frequency_hz, settings.max_offset_ppm)


def find(receiver: Receiver, samples: Samples, header: Header) -> tuple[Heard | None, str]:
    """The first copy of this frame in a capture, or why it is lost. A second copy never counts."""
    heard = receiver.first(samples, header)
    if heard and heard.continuous:
        return heard, ""
    return None, BROKEN if heard else NOT_HEARD
