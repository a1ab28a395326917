"""Finds the bursts in a recording: by semlink's preamble, by Wi-Fi's, or by their power."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from semlink.captures.iq import Recording
from semlink.phy.errors import InputError
from semlink.phy.modem import wifi
from semlink.phy.modem.sync import Burst, Samples, Synchroniser
from semlink.phy.settings import MAX_K

Preamble = Literal["semlink", "wifi", "none"]

PIECE = 2**18
_POINTS = 4096
_ABOVE_FLOOR = 4.0
_MAX_OFFSET = 0.08


def find_bursts(
    recording: Recording, channel: int, preamble: Preamble, powers: NDArray[np.float64], step: int
) -> tuple[list[Burst], Samples, str]:
    """The bursts, the points of a constellation, and what those are.

    `powers` is the mean power of each `step` samples.
    """
    if preamble == "none":
        spans = _loud(powers, step)
        bursts = [
            Burst(start, _centre(recording.read(start, min(end - start, PIECE), channel)), np.nan)
            for start, end in spans
        ]
        start, end = spans[0] if spans else (0, _POINTS)
        return bursts, recording.read(start, min(end - start, _POINTS), channel), "samples"
    if not recording.is_complex:
        raise InputError(f"{recording.path} is real-valued, and a preamble needs I and Q")
    if preamble == "wifi":
        if abs((recording.core.sample_rate or 0) / wifi.SAMPLE_RATE_HZ - 1) > 1e-3:
            raise InputError(
                "--preamble wifi needs a recording at 20 MS/s; give --rate if it is one"
            )
        bursts = list(_search(recording, channel, wifi.synchroniser()))
        fields = [
            wifi.signal_field(recording.read(burst.start, wifi.SIGNAL_END, channel), burst.offset)
            for burst in bursts[: _POINTS // 48]
        ]
        return bursts, np.concatenate([np.zeros(0, np.complex64), *fields]), "SIGNAL fields"

    from semlink.phy.modem import layout
    from semlink.phy.modem.receiver import Receiver, synchroniser

    bursts = list(_search(recording, channel, synchroniser(_MAX_OFFSET)))
    rate_hz, carrier_hz = recording.core.sample_rate or 1, recording.frequency_hz or 0
    if carrier_hz < rate_hz:  # no radio's, so it says nothing of the sample clock
        carrier_hz = 1e12
    receiver = Receiver(rate_hz, carrier_hz, 1e6 * _MAX_OFFSET * rate_hz / carrier_hz)
    for burst in sorted(bursts, key=lambda burst: -burst.match)[:8]:
        samples = recording.read(burst.start, layout.length(MAX_K), channel)
        for heard in receiver.receive(samples):
            if heard.continuous and heard.symbols.size:
                points = (heard.symbols / heard.gains).ravel()[:_POINTS]
                return bursts, points, f"payload of frame {heard.header.number}"
    return bursts, np.zeros(0, np.complex64), "no whole frame"


def _search(recording: Recording, channel: int, synchroniser: Synchroniser) -> Iterator[Burst]:
    margin, position = 2 * len(synchroniser.preamble), 0
    for begin in range(0, recording.samples, PIECE):
        left = max(0, begin - margin)
        for burst in synchroniser.find(
            recording.read(left, begin + PIECE + margin - left, channel)
        ):
            if position <= (start := left + burst.start) < begin + PIECE:
                position = start + len(synchroniser.preamble)
                yield burst._replace(start=start)


def _loud(powers: NDArray[np.float64], step: int) -> list[tuple[int, int]]:
    """Where the power is 6 dB above that of the quietest twentieth."""
    if not powers.any():
        return []
    loud = powers > _ABOVE_FLOOR * np.percentile(powers, 5)
    edges = np.flatnonzero(np.diff(loud, prepend=False, append=False)) * step
    return list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))


def _centre(samples: Samples) -> float:
    """The mean frequency, in cycles per sample."""
    return float(np.angle(np.vdot(samples[:-1], samples[1:])) / (2 * np.pi))
