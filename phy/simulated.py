"""The simulated link."""

from functools import lru_cache

import torch
from torch import Tensor

from semlink.phy.errors import InputError
from semlink.phy.link import Reception
from semlink.phy.pilots import PilotEstimator
from semlink.phy.seeds import derive_seed
from semlink.phy.settings import MAX_K, SimulatedSettings
from semlink.phy.sionna_channels import draw_gains, draw_noise
from semlink.phy.symbols import mean_power

# Draws are made for fixed blocks of image numbers, so that batches cannot change them.
_BLOCK = 64
_POWER_TOLERANCE = 1e-3

_estimator = lru_cache(maxsize=16)(PilotEstimator)


class SimulatedLink:
    """y = h·x + n, with h and n drawn by Sionna. Gradients flow from y back to x.

    An image's h and n follow from the seed, the image's number and k alone; n is then scaled to
    the SNR. Except on `rayleigh-fast`, an image also meets the same fading at every k.
    """

    def __init__(self, settings: SimulatedSettings, seed: int = 0) -> None:
        self.settings = settings
        self.seed = seed
        self._next_image = 0
        self._last_draw: tuple[tuple[range, int], Tensor, Tensor] | None = None

    def payload_symbols(self, k: int) -> int:
        """How many of k channel uses are left for a scheme once the link has its pilots."""
        return k - self.settings.pilot_count(k)

    def transmit(
        self,
        symbols: Tensor,
        snr_db: float | Tensor,
        *,
        k: int | None = None,
        first_image: int | None = None,
    ) -> Reception:
        """Send one row of symbols for each image.

        Args:
            symbols: complex64 `[images, payload_symbols(k)]`, each row of unit mean power.
            snr_db: Es/N0 per complex symbol, averaged over fading; one value, or `[images]`.
            k: channel uses per image, pilots included. Needed only with pilots.
            first_image: the first row's number, which selects the random draws. By default the
                numbers carry on from the last call, so that each call meets a new channel.
        """
        k = self._checked_k(symbols, k)
        sent_power = _checked_power(symbols.detach())
        images = len(symbols)
        first = self._next_image if first_image is None else first_image
        self._next_image = first + images
        snr = torch.as_tensor(snr_db, dtype=torch.float32, device=symbols.device).reshape(-1, 1)
        if len(snr) not in (1, images) or not snr.isfinite().all():
            raise InputError(f"snr_db must be one finite number, or one for each of {images} rows")
        variance = 10 ** (-snr / 10)
        gains, noise = (draw.to(symbols.device) for draw in self._draw(first, images, k))
        noise = torch.view_as_complex(torch.view_as_real(noise) * variance.sqrt()[..., None])

        if self.settings.csi == "pilot":
            layout = _estimator(self.settings, k)
            gains = gains.expand(images, k)
            heard = gains[:, layout.pilots] + noise[:, layout.pilots]
            estimate, error = layout.estimate(heard, variance)
            gains, noise, variance = gains[:, layout.data], noise[:, layout.data], variance + error
        else:
            estimate = gains.clone() if self.settings.csi == "perfect" else torch.ones_like(gains)

        faded = gains * symbols
        flat = gains.shape[1] == 1
        signal_power = mean_power(gains) * sent_power if flat else mean_power(faded.detach())
        return Reception(
            symbols=faded.add_(noise),
            channel=estimate.expand_as(symbols),
            noise_variance=variance.expand_as(symbols),
            delivered=torch.ones(images, dtype=torch.bool, device=symbols.device),
            airtime_s=images * k * self._symbol_s,
            signal_power=signal_power[:, 0],
            noise_power=mean_power(noise)[:, 0],
        )

    @property
    def _symbol_s(self) -> float:
        link = self.settings
        return link.ofdm_symbol_s / link.subcarriers if link.is_ofdm else 1 / link.symbol_rate_hz

    def _checked_k(self, symbols: Tensor, k: int | None) -> int:
        if symbols.ndim != 2 or symbols.dtype != torch.complex64 or not symbols.numel():
            raise InputError(
                f"symbols must be complex64 [images, k], not {symbols.dtype} {list(symbols.shape)}"
            )
        if k is None:
            if self.settings.csi == "pilot":
                raise InputError("a link with pilots needs k, the channel uses with the pilots")
            k = symbols.shape[1]
        if k > MAX_K:
            raise InputError(f"k = {k} is above the limit of {MAX_K}")
        if symbols.shape[1] != self.payload_symbols(k):
            raise InputError(
                f"k = {k} carries {self.payload_symbols(k)} symbols, not {symbols.shape[1]}"
            )
        return k

    def _draw(self, first: int, images: int, k: int) -> tuple[Tensor, Tensor]:
        """Gains and unit-variance noise. The last draw is kept, since sweeps ask for it again."""
        blocks = range(first // _BLOCK, (first + images - 1) // _BLOCK + 1)
        if self._last_draw is None or self._last_draw[0] != (blocks, k):
            gains = [
                draw_gains(self.settings, _BLOCK, k, derive_seed(self.seed, "gains", block))
                for block in blocks
            ]
            noise = [
                draw_noise(_BLOCK, k, derive_seed(self.seed, "noise", block, k)) for block in blocks
            ]
            self._last_draw = (blocks, k), torch.cat(gains), torch.cat(noise)
        rows = slice(first % _BLOCK, first % _BLOCK + images)
        return self._last_draw[1][rows], self._last_draw[2][rows]


def _checked_power(symbols: Tensor) -> Tensor:
    powers = mean_power(symbols)
    right = (powers[:, 0] - 1).abs() <= _POWER_TOLERANCE
    if not right.all():
        row = int(right.logical_not().nonzero()[0])
        raise InputError(
            f"row {row}'s symbols have a mean power of {powers[row, 0]:.4g}, and SNR is defined "
            "for 1; scale them with semlink.phy.unit_power"
        )
    return powers
