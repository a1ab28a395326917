"""Typed adapter for Sionna's channel models: noise, gains, and the gains' covariance."""

import math
from functools import lru_cache
from typing import Any

import torch
from scipy.special import j0
from torch import Tensor

from semlink.phy.settings import FadingSettings
from semlink.phy.sionna_state import isolated

with isolated():
    from sionna.phy import SPEED_OF_LIGHT
    from sionna.phy.channel import (
        AWGN,
        GenerateFlatFadingChannel,
        cir_to_ofdm_channel,
        subcarrier_frequencies,
    )
    from sionna.phy.channel.tr38901 import TDL

    _AWGN = AWGN()
    _FLAT_FADING = GenerateFlatFadingChannel(num_tx_ant=1, num_rx_ant=1)

_SIGHT_COSINE = 0.7  # a line of sight's share of the largest Doppler shift, as in Sionna's default


def draw_noise(images: int, k: int, seed: int) -> Tensor:
    """CN(0, 1) noise, complex64 `[images, k]`."""
    with isolated(seed):
        noise: Tensor = _AWGN(torch.zeros(images, k, dtype=torch.complex64), 1.0)
    return noise


def draw_gains(link: FadingSettings, images: int, k: int, seed: int) -> Tensor:
    """Gains of unit mean power: complex64 `[images, k]`, or `[images, 1]` if flat over an image."""
    if link.channel == "awgn":
        return torch.ones(images, 1, dtype=torch.complex64)
    with isolated(seed):
        if link.is_ofdm:
            return _ofdm_gains(link, images, k)
        each = k if link.channel == "rayleigh-fast" else 1
        scattered: Tensor = _FLAT_FADING(images * each).reshape(images, each)
    if link.channel != "rician":
        return scattered
    factor = 10 ** (link.k_factor_db / 10)
    return (scattered + math.sqrt(factor)) / math.sqrt(factor + 1)


def covariance(link: FadingSettings, rows: Tensor, columns: Tensor) -> Tensor:
    """E[h_row · conj(h_column)] between positions of a TDL image: complex64 `[rows, columns]`.

    It is not the product of Sionna's two covariance matrices: a line of sight has a Doppler shift
    of its own, and its matrix across 4,096 subcarriers takes 6 GB to make.
    """
    with isolated():
        tdl = _tdl(link)
        powers, delays_s = tdl.mean_powers.double(), tdl.delays.double()
        direct = float(tdl.mean_power_los) if tdl.los else 0.0
    width, steps = link.subcarriers, int(max(rows.max(), columns.max())) // link.subcarriers + 1
    apart_hz = link.subcarrier_spacing_hz * torch.arange(1 - width, width, dtype=torch.float64)
    apart_s = link.ofdm_symbol_s * torch.arange(1 - steps, steps, dtype=torch.float64)
    # The line of sight has no delay, so it adds the same at every distance in frequency.
    across = (powers * (-2j * math.pi * apart_hz[:, None] * delays_s).exp()).sum(1) - direct
    turns = 2 * math.pi * link.speed_m_s / SPEED_OF_LIGHT * link.frequency_hz * apart_s
    sight = direct * (1j * _SIGHT_COSINE * turns).exp()
    table = sight[:, None] + torch.from_numpy(j0(turns.numpy()))[:, None] * across
    rows = rows[:, None]
    joint: Tensor = table.to(torch.complex64)[
        rows // width - columns // width + steps - 1, rows % width - columns % width + width - 1
    ]
    return joint


def _time_steps(link: FadingSettings, k: int) -> int:
    """The OFDM symbols over which an image's channel differs."""
    return math.ceil(k / link.subcarriers) if link.speed_m_s else 1


@lru_cache(maxsize=8)
def _tdl(link: FadingSettings) -> Any:
    return TDL(
        link.channel[-1].upper(),
        link.delay_spread_s,
        link.frequency_hz,
        los_angle_of_arrival=math.acos(_SIGHT_COSINE),
        min_speed=link.speed_m_s,
    )


def _ofdm_gains(link: FadingSettings, images: int, k: int) -> Tensor:
    """Symbols fill one OFDM symbol's subcarriers, then the next one's."""
    taps, delays = _tdl(link)(images, _time_steps(link, k), 1 / link.ofdm_symbol_s)
    frequencies = subcarrier_frequencies(link.subcarriers, link.subcarrier_spacing_hz)
    grid: Tensor = cir_to_ofdm_channel(frequencies, taps, delays).reshape(images, -1)
    return grid[:, torch.arange(k) % grid.shape[1]]
