"""The 802.11a/g/n legacy preamble at 20 MS/s, to try the synchroniser on ordinary traffic."""

import numpy as np
from numpy.typing import NDArray

from semlink.phy.modem.sync import Samples, Synchroniser, turn

SAMPLE_RATE_HZ = 20e6
SIGNAL_END = 400
"""Samples from a packet's start to the end of its first symbol."""
_MAX_OFFSET_HZ = 300e3  # ±25 ppm at each end, at 6 GHz
_LEAST_MATCH = 0.5  # 0 dB SNR, which is below what any of its rates can use
# The signs of the training symbols' subcarriers: -24 to 24 in fours, and -26 to 26.
_SHORT = "+-+--+0--++++"
_LONG = "++--++-+-++++++--++-+-++++0+--++-+-+-----++--+-+-++++"


def synchroniser() -> Synchroniser:
    short = _symbol(_SHORT, 4) * np.sqrt(13 / 6) * (1 + 1j)
    long = _symbol(_LONG, 1)
    preamble = np.concatenate([np.tile(short[:16], 10), long[32:], long, long])
    offset = _MAX_OFFSET_HZ / SAMPLE_RATE_HZ
    return Synchroniser(preamble.astype(np.complex64), 16, 160, offset, _LEAST_MATCH)


def signal_field(packet: Samples, offset: float) -> Samples:
    """The equalised BPSK points of a packet's first symbol; none if it is cut short."""
    if len(packet) < SIGNAL_END:
        return packet[:0]
    steady = packet * turn(-offset * np.arange(len(packet)))
    first, second, signal = (np.fft.fft(steady[start:][:64]) for start in (188, 252, 332))
    data = np.setdiff1d(np.arange(-26, 27), [-21, -7, 0, 7, 21])
    gains = (first + second)[data] / 2 * np.fft.fft(_symbol(_LONG, 1))[data]
    points: Samples = (signal[data] / gains).astype(np.complex64)
    return points


def _symbol(signs: str, spacing: int) -> NDArray[np.complex128]:
    bins = np.zeros(64)
    bins[spacing * (np.arange(len(signs)) - len(signs) // 2)] = ["-0+".index(s) - 1 for s in signs]
    return np.fft.ifft(bins)
