"""What every radio does, and its converters."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from semlink.phy.errors import InputError

Samples = NDArray[np.complex64]

FULL_SCALE = 2048
"""Of the 12-bit converters."""


class Radio(Protocol):
    """A transmitter and a receiver. Samples are complex64, and 1 is the converters' full scale."""

    emulated: bool
    rx_gains_db: tuple[float, float]
    """The lowest and highest."""

    def describe(self) -> dict[str, str]:
        """What the radio is, and its settings as read back."""

    def set_tx_gain(self, gain_db: float) -> None: ...

    def set_rx_gain(self, gain_db: float) -> None: ...

    def repeat(self, samples: Samples) -> None:
        """Send these over and over, until `stop`."""

    def send(self, samples: Samples) -> None:
        """Queue these to be sent once. Until `stop`, every call must give as many."""

    def stop(self) -> None:
        """Stop sending, at once."""

    def receive(self, count: int, fresh: bool = False) -> Samples:
        """The next samples of the stream; or, if `fresh`, samples from after this call began."""

    def overflowed(self) -> bool:
        """Whether the receiver has dropped samples since this was last asked."""

    def reconnect(self) -> None:
        """After a `RadioError`: start again with the same settings, not sending."""

    def close(self) -> None:
        """Leave the transmitter silent and its oscillator off."""


def rx_gain_range(frequency_hz: float) -> tuple[float, float]:
    """The AD936x's lowest and highest receive gain, in decibels."""
    return (-1, 73) if frequency_hz <= 1.3e9 else (-3, 71) if frequency_hz <= 4e9 else (-10, 62)


def to_dac(samples: Samples) -> Samples:
    """Round to the converter's 12 bits. What it would clip or wrap is refused."""
    if not np.abs(samples).max(initial=0) <= 1 + 1e-6:
        raise InputError("samples to send must be finite, and at most 1 in magnitude")
    rails = np.ascontiguousarray(samples, np.complex64).view(np.float32)
    codes: NDArray[np.float32] = np.rint(rails * np.float32(FULL_SCALE - 1))
    return codes.view(np.complex64)


def to_codes(samples: Samples) -> NDArray[np.int16]:
    """Received samples as the converter's own I and Q: `[samples, 2]`."""
    return np.rint(samples.view(np.float32) * FULL_SCALE).astype("<i2").reshape(-1, 2)
