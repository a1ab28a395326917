"""The simulated link at 11 SNRs, beside Sionna's blocks. Both draw the fading once."""

from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from inputs import SNRS_DB
from measure import Job
from torch import Tensor

from semlink.phy import SimulatedLink, SimulatedSettings, pair, unit_power
from semlink.phy.sionna_state import isolated

with isolated():
    from sionna.phy import channel as sionna
    from sionna.phy.channel.tr38901 import TDL


def _job(settings: SimulatedSettings, large: bool, gains: Callable[[int, int], Tensor]) -> Job:
    images, k = (100_000, 512) if large else (1000, 32)
    batch, awgn = unit_power(pair(torch.randn(500, 2 * k))), sionna.AWGN()

    def ours() -> None:
        link = SimulatedLink(settings)
        for first in range(0, images, len(batch)):
            for snr_db in SNRS_DB:
                link.transmit(batch, snr_db, first_image=first)

    def plain() -> None:
        faded = gains(len(batch), k) * batch
        for snr_db in SNRS_DB:
            awgn(faded, 10 ** (-snr_db / 10))

    name = f"Link, {settings.channel}, {images:,} images, k = {k}, 11 SNRs"
    return Job(name, ours, (), plain, "Sionna's blocks", len(batch) / images, repeat=True)


def rayleigh(folder: Path, large: bool) -> Iterator[Job]:
    fading = sionna.GenerateFlatFadingChannel(1, 1)
    yield _job(SimulatedSettings(), large, lambda images, k: fading(images)[:, 0])


def tdl(folder: Path, large: bool) -> Iterator[Job]:
    link = SimulatedSettings(channel="tdl-c")
    model = TDL("C", link.delay_spread_s, link.frequency_hz)
    frequencies = sionna.subcarrier_frequencies(link.subcarriers, link.subcarrier_spacing_hz)

    def gains(images: int, k: int) -> Tensor:
        taps = model(images, 1, 1 / link.ofdm_symbol_s)
        grid = sionna.cir_to_ofdm_channel(frequencies, *taps).reshape(images, -1)
        return grid[:, torch.arange(k) % link.subcarriers]

    yield _job(link, large, gains)
