"""Where a simulated link puts its pilots, and the LMMSE channel estimate from them."""

import math

import torch
from torch import Tensor

from semlink.phy.settings import FadingSettings
from semlink.phy.sionna_channels import covariance
from semlink.phy.symbols import power

_GOLDEN = (math.sqrt(5) - 1) / 2


class PilotEstimator:
    """Estimates the gains of an image's data symbols from its own pilots, which all equal 1.

    It knows the noise variance and, on a TDL channel, the delay and Doppler profiles. A flat
    channel is taken to have unit mean power and an unknown phase.
    """

    def __init__(self, link: FadingSettings, k: int) -> None:
        count = link.pilot_count(k)
        is_pilot = _placement(k, count, link.subcarriers)
        self.pilots, self.data = is_pilot.nonzero()[:, 0], (~is_pilot).nonzero()[:, 0]
        if link.is_ofdm:
            among = covariance(link, self.pilots, self.pilots).to(torch.complex128)
            cross = covariance(link, self.data, self.pilots).to(torch.complex128)
        else:
            among = torch.ones(count, count, dtype=torch.complex128)
            cross = among[:1]
        strengths, modes = torch.linalg.eigh(among)
        real = strengths > 1e-6 * strengths[-1]  # the rest is the covariance's rounding error
        self._strengths: Tensor = strengths[real]
        self._modes: Tensor = modes[:, real]
        self._cross = cross @ self._modes

    def estimate(self, received: Tensor, noise_variance: Tensor) -> tuple[Tensor, Tensor]:
        """From received pilots `[images, pilots]` and their noise variance `[images, 1]`: the
        gains and their mean squared error, each of which broadcasts to `[images, data]`."""
        weights = (self._strengths + noise_variance.cpu()).reciprocal()
        gains = (received.to(self._modes) @ self._modes.conj() * weights) @ self._cross.T
        error = (1 - weights @ power(self._cross).T).clamp(min=0)
        return gains.to(received), error.to(noise_variance)


def _placement(k: int, count: int, subcarriers: int) -> Tensor:
    """A mask `[k]` with pilots spread over both subcarriers and OFDM symbols.

    Even spacing alone would put them all on a few subcarriers at some k.
    """
    by_subcarrier = torch.argsort(torch.arange(k) % subcarriers, stable=True)
    edges = torch.arange(count + 1) * k // count
    jitter = (0.5 + _GOLDEN * torch.arange(count, dtype=torch.float64)) % 1
    mask = torch.zeros(k, dtype=torch.bool)
    mask[by_subcarrier[edges[:-1] + (jitter * edges.diff()).long()]] = True
    return mask
