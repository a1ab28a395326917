"""The fading and noise that each image meets, which follow from a seed and the image's number."""

from abc import abstractmethod
from dataclasses import replace
from functools import lru_cache, partial
from typing import Self

import torch
from torch import Tensor

from semlink.phy.errors import InputError
from semlink.phy.frameworks import is_tensorflow
from semlink.phy.link import Link, Reception, equalise
from semlink.phy.pilots import PilotEstimator
from semlink.phy.seeds import derive_seed
from semlink.phy.settings import MAX_K, FadingSettings
from semlink.phy.sionna_channels import draw_gains, draw_noise
from semlink.phy.symbols import check_unit_power, mean_power, power

# Draws are made for fixed blocks of image numbers, so that batches cannot change them.
_BLOCK = 64


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _estimator(settings: FadingSettings, k: int) -> PilotEstimator:
    return PilotEstimator(settings, k)


class FadingLink(Link):
    """What links share. With one seed, all of them give an image the same fading."""

    def __init__(self, settings: FadingSettings, seed: int = 0) -> None:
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
        scheme: int = 0,
    ) -> Reception:
        """See `Link.transmit`."""
        if is_tensorflow(symbols):
            from semlink.phy import tensorflow_bridge

            send = partial(self.transmit, k=k, first_image=first_image, scheme=scheme)
            return tensorflow_bridge.transmit(send, symbols, snr_db)
        if symbols.ndim != 2 or symbols.dtype != torch.complex64 or not symbols.numel():
            raise InputError(
                f"symbols must be complex64 [images, k], not {symbols.dtype} {list(symbols.shape)}"
            )
        if k is None and self.settings.csi == "pilot":
            raise InputError("a link with pilots needs k, the channel uses with the pilots")
        check_unit_power(symbols)
        return self.carry(
            symbols, snr_db, symbols.shape[1] if k is None else k, first_image, scheme
        )

    def carry(
        self,
        symbols: Tensor,
        snr_db: float | Tensor,
        k: int,
        first_image: int | None = None,
        scheme: int = 0,
    ) -> Reception:
        """`transmit` for rows whose power is 1 only on average, which sets the noise."""
        if k > MAX_K:
            raise InputError(f"k = {k} is above the limit of {MAX_K}")
        if symbols.shape[1] != self.payload_symbols(k):
            raise InputError(
                f"k = {k} carries {self.payload_symbols(k)} symbols, not {symbols.shape[1]}"
            )
        first = self._next_image if first_image is None else first_image
        self._next_image = first + len(symbols)
        return self._carry(symbols, snr_db, k, first, scheme)

    @abstractmethod
    def _carry(
        self, symbols: Tensor, snr_db: float | Tensor, k: int, first: int, scheme: int
    ) -> Reception:
        """Send what has been checked."""

    def close(self) -> None:
        """Silence and release any radio. The end of a `with` block does this."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @torch.inference_mode(False)  # what is kept may later be trained through
    def _draw(self, first: int, images: int, k: int) -> tuple[Tensor, Tensor]:
        """Gains and unit-variance noise. The last draw is kept, since sweeps ask for it again."""
        blocks = range(first // _BLOCK, (first + images - 1) // _BLOCK + 1)
        if self._last_draw is None or self._last_draw[0] != (blocks, k):
            gains, noise = zip(
                *(_draw_block(self.settings, self.seed, block, k) for block in blocks), strict=True
            )
            self._last_draw = (blocks, k), torch.cat(gains), torch.cat(noise)
        rows = slice(first % _BLOCK, first % _BLOCK + images)
        return self._last_draw[1][rows], self._last_draw[2][rows]

    def _faded(self, symbols: Tensor, first: int, k: int) -> Tensor:
        """`[images, k]`: the symbols and their pilots, times their gains."""
        if self.settings.csi == "pilot":
            places = _estimator(self.settings, k).data.to(symbols.device)
            symbols = symbols.new_ones(len(symbols), k).index_copy(1, places, symbols)
        return self._draw(first, len(symbols), k)[0].to(symbols.device) * symbols

    def _unfaded(self, carried: Reception, first: int) -> Reception:
        """What a scheme gets, once `_faded` symbols have been carried over a channel.

        That channel's gains and variances may be `[images, 1]`, if they are flat.
        """
        images, k = carried.symbols.shape
        symbols, channel, variance = carried.symbols, carried.channel, carried.noise_variance
        if self.settings.csi == "pilot":
            layout = _estimator(self.settings, k)
            channel, variance = channel.expand(images, k), variance.expand(images, k)
            carried = replace(carried, channel=channel, noise_variance=variance)
            heard, noise = (part[:, layout.pilots] for part in equalise(carried))
            estimate, error = layout.estimate(heard, noise.mean(1, keepdim=True))
            symbols, channel = symbols[:, layout.data], channel[:, layout.data]
            variance = variance[:, layout.data] + error * power(channel)
            channel = channel * estimate
        elif self.settings.csi == "perfect":
            channel = channel * self._draw(first, images, k)[0].to(symbols.device)
        return replace(
            carried,
            symbols=symbols,
            channel=channel.expand_as(symbols),
            noise_variance=variance.expand_as(symbols),
        )

    def _signal_power(self, channel: Tensor, first: int) -> Tensor:
        """Of unit-power symbols after their fading and this `[images, k]` channel: `[images]`."""
        gains = self._draw(first, len(channel), channel.shape[1])[0].to(channel.device)
        return mean_power(channel * gains)[:, 0]


def first_draws(settings: FadingSettings, seed: int) -> list[float]:
    """A few gains and noises, by which two installations can tell that they draw alike."""
    draws = torch.cat(_draw_block(settings, seed, 0, 2), 1)
    return torch.view_as_real(draws[:4]).ravel().tolist()


def _draw_block(settings: FadingSettings, seed: int, block: int, k: int) -> tuple[Tensor, Tensor]:
    return (
        draw_gains(settings, _BLOCK, k, derive_seed(seed, "gains", block)),
        draw_noise(_BLOCK, k, derive_seed(seed, "noise", block, k)),
    )


def noise_variances(snr_db: float | Tensor, symbols: Tensor) -> Tensor:
    """`[images or 1, 1]`, for one SNR or one for each row of `symbols`."""
    snr = torch.as_tensor(snr_db, dtype=torch.float32, device=symbols.device).reshape(-1, 1)
    if len(snr) not in (1, len(symbols)) or not snr.isfinite().all():
        raise InputError(
            f"snr_db must be one finite number, or one for each of {len(symbols)} rows"
        )
    variances: Tensor = 10 ** (-snr / 10)
    return variances
