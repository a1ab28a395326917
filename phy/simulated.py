"""The simulated link."""

import torch
from torch import Tensor

from semlink.phy.fading import FadingLink, noise_variances
from semlink.phy.link import Reception
from semlink.phy.settings import SimulatedSettings
from semlink.phy.symbols import mean_power


class SimulatedLink(FadingLink):
    """y = h·x + n, with h and n drawn by Sionna. Gradients flow from y back to x.

    An image's h and n follow from the seed, the image's number and k alone; n is then scaled to
    the SNR. Except on `rayleigh-fast`, an image also meets the same fading at every k.
    """

    settings: SimulatedSettings

    def _carry(
        self, symbols: Tensor, snr_db: float | Tensor, k: int, first: int, scheme: int
    ) -> Reception:
        images, variance = len(symbols), noise_variances(snr_db, symbols)
        noise = self._draw(first, images, k)[1].to(symbols.device)
        noise = torch.view_as_complex(torch.view_as_real(noise) * variance.sqrt()[..., None])
        faded = self._faded(symbols, first, k)
        signal_power = mean_power(faded.detach())[:, 0]
        carried = Reception(
            symbols=faded.add_(noise),
            channel=noise.new_ones(images, 1),
            noise_variance=variance.expand(images, 1),
            delivered=torch.ones(images, dtype=torch.bool, device=symbols.device),
            airtime_s=images * k * self._symbol_s,
            signal_power=signal_power,
            noise_power=mean_power(noise)[:, 0],
        )
        return self._unfaded(carried, first)

    @property
    def _symbol_s(self) -> float:
        link = self.settings
        return link.ofdm_symbol_s / link.subcarriers if link.is_ofdm else 1 / link.symbol_rate_hz
