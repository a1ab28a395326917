"""Typed adapter for Sionna's channel models: noise, gains, and the gains' covariance."""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from semlink.phy.settings import FadingSettings
from semlink.phy.sionna_state import isolated

with isolated():
    from sionna.phy.channel import (
        AWGN,
        GenerateFlatFadingChannel,
        cir_to_ofdm_channel,
        subcarrier_frequencies,
    )
    from sionna.phy.channel.tr38901 import TDL
    from sionna.phy.ofdm import tdl_freq_cov_mat, tdl_time_cov_mat

    _AWGN = AWGN()
    _FLAT_FADING = GenerateFlatFadingChannel(num_tx_ant=1, num_rx_ant=1)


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
    """E[h_row · conj(h_column)] between positions of a TDL image: complex64 `[rows, columns]`."""
    model, width = link.channel[-1].upper(), link.subcarriers
    steps = _time_steps(link, int(max(rows.max(), columns.max())) + 1)
    with isolated():
        across = tdl_freq_cov_mat(model, link.subcarrier_spacing_hz, width, link.delay_spread_s)
        along = tdl_time_cov_mat(
            model, link.speed_m_s, link.frequency_hz, link.ofdm_symbol_s, steps
        )
    rows = rows[:, None]
    joint: Tensor = across[rows % width, columns % width]
    joint *= along[rows // width % steps, columns // width % steps]
    return joint


def _time_steps(link: FadingSettings, k: int) -> int:
    """The OFDM symbols over which an image's channel differs."""
    return math.ceil(k / link.subcarriers) if link.speed_m_s else 1


@lru_cache(maxsize=8)
def _tdl(link: FadingSettings) -> Any:
    model = link.channel[-1].upper()
    return TDL(model, link.delay_spread_s, link.frequency_hz, min_speed=link.speed_m_s)


def _ofdm_gains(link: FadingSettings, images: int, k: int) -> Tensor:
    """Symbols fill one OFDM symbol's subcarriers, then the next one's."""
    taps, delays = _tdl(link)(images, _time_steps(link, k), 1 / link.ofdm_symbol_s)
    frequencies = subcarrier_frequencies(link.subcarriers, link.subcarrier_spacing_hz)
    grid: Tensor = cir_to_ofdm_channel(frequencies, taps, delays).reshape(images, -1)
    return grid[:, torch.arange(k) % grid.shape[1]]
