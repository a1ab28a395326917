import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from semlink.phy import (
    InputError,
    Qam,
    SimulatedLink,
    SimulatedSettings,
    equalise,
    pair,
    unit_power,
)
from semlink.phy.sionna_state import isolated
from semlink.phy.symbols import power

CHANNELS = ["awgn", "rayleigh", "rayleigh-fast", "rician", "tdl-a", "tdl-d"]


def link(seed=0, **values):
    return SimulatedLink(SimulatedSettings(**values), seed)


def ones(images, k):
    return torch.ones(images, k, dtype=torch.complex64)


def random_symbols(images, k):
    return unit_power(pair(torch.randn(images, 2 * k, generator=torch.Generator().manual_seed(1))))


def assert_mean(samples, expected):
    """Rows are independent; allow four standard errors."""
    rows = samples.double().reshape(len(samples), -1).mean(1)
    assert abs(rows.mean() - expected) <= 4 * rows.std() / math.sqrt(len(rows)) + 1e-6


def bit_error_rate(bits, snr, fading):
    def q(factor):
        """The mean of Q(sqrt(factor * snr * |h|^2))."""
        half = factor * snr / 2
        return (1 - math.sqrt(half / (1 + half))) / 2 if fading else special.erfc(half**0.5) / 2

    return q(1) if bits == 2 else (3 * q(1 / 5) + 2 * q(9 / 5) - q(25 / 5)) / 4


@pytest.mark.parametrize("channel", ["awgn", "rayleigh", "rayleigh-fast"])
@pytest.mark.parametrize(("bits", "snr_db"), [(2, 0), (2, 7), (4, 6), (4, 13)])
def test_uncoded_error_rates_are_the_closed_forms(channel, bits, snr_db):
    # Each row holds every point equally often, so that it has unit power as it is.
    points = np.random.default_rng(0).permuted(np.tile(np.arange(32) % 2**bits, (12800, 1)), axis=1)
    sent = torch.from_numpy(points[..., None] >> np.arange(bits) & 1).flatten(1).float()
    qam = Qam(bits)
    symbols, _ = equalise(link(channel=channel).transmit(qam.map(sent), snr_db))
    nearest = qam.llrs(symbols, torch.full(symbols.shape, 1e-3)) > 0
    expected = bit_error_rate(bits, 10 ** (snr_db / 10), channel != "awgn")
    assert_mean(nearest != sent.bool(), expected)


@pytest.mark.parametrize("channel", CHANNELS)
def test_noise_has_the_stated_variance_split_over_both_axes(channel):
    sent = random_symbols(2000, 40)
    heard = link(channel=channel).transmit(sent, 3.0)
    noise, variance = heard.symbols - heard.channel * sent, 10**-0.3
    assert torch.allclose(heard.noise_variance, torch.tensor(variance))
    assert_mean(noise.real**2, variance / 2)
    assert_mean(noise.imag**2, variance / 2)
    assert_mean(noise.real * noise.imag, 0)
    assert_mean(power(heard.channel), 1)
    assert torch.allclose(heard.noise_power, power(noise).mean(1), atol=1e-4)
    assert torch.allclose(heard.signal_power, power(heard.channel * sent).mean(1))


@pytest.mark.parametrize("channel", ["rayleigh", "rayleigh-fast", "tdl-a"])
def test_rayleigh_gains_are_circular_complex_gaussian(channel):
    gains = link(channel=channel).transmit(ones(4000, 2), 0).channel[:, 1].numpy()
    assert stats.kstest(np.abs(gains) ** 2, "expon").pvalue > 1e-3
    assert stats.kstest(np.angle(gains), "uniform", (-np.pi, 2 * np.pi)).pvalue > 1e-3


def test_block_fading_holds_over_an_image_and_fast_fading_does_not():
    block = link().transmit(ones(500, 4), 0).channel
    fast = link(channel="rayleigh-fast").transmit(ones(4000, 4), 0).channel
    assert (block == block[:, :1]).all()
    assert len(block[:, 0].real.unique()) == 500
    assert_mean((fast[:, 0] * fast[:, 1].conj()).real, 0)


@pytest.mark.parametrize("factor_db", [0.0, 10.0])
def test_rician_gains_have_the_stated_k_factor(factor_db):
    gains = link(channel="rician", k_factor_db=factor_db).transmit(ones(4000, 1), 0).channel
    factor = 10 ** (factor_db / 10)
    rice = stats.rice(math.sqrt(2 * factor), scale=math.sqrt(0.5 / (factor + 1)))
    assert stats.kstest(gains.abs().flatten(), rice.cdf).pvalue > 1e-3


def test_tdl_has_the_stated_delay_spread_and_doppler():
    values = {"channel": "tdl-a", "speed_m_s": 100.0, "delay_spread_s": 1e-7}
    gains = link(**values).transmit(ones(4000, 72 * 6), 0).channel
    doppler_hz, symbol_s = 100 * 3.5e9 / 299792458, 15 / 14 / 30e3
    jakes = special.j0(2 * math.pi * doppler_hz * 5 * symbol_s)
    assert_mean((gains[:, 0] * gains[:, 72 * 5].conj()).real, jakes)
    # Over a small step, 1 - |correlation|² is (2π · step · delay spread)².
    a, b = gains[:, :71].to(torch.complex128), gains[:, 1:72].to(torch.complex128)
    coherence = power((a * b.conj()).mean()) / power(a).mean() / power(b).mean()
    assert math.sqrt(1 - coherence) / (2 * math.pi * 30e3) == pytest.approx(1e-7, rel=0.05)


@pytest.mark.parametrize("k", [2, 78, 576])
@pytest.mark.parametrize(
    "values",
    [{}, {"channel": "tdl-c"}, {"channel": "tdl-d", "speed_m_s": 30.0}],
    ids=["flat", "tdl-c", "tdl-d moving"],
)
def test_pilots_count_in_k_and_their_error_counts_as_noise(values, k):
    piloted = link(csi="pilot", **values)
    payload = piloted.payload_symbols(k)
    assert payload == k - round(math.sqrt(k))
    sent = ones(1500, payload)
    heard = piloted.transmit(sent, 5.0, k=k)
    assert_mean(power(heard.symbols - heard.channel * sent), heard.noise_variance.mean())
    assert heard.airtime_s == link(**values).transmit(ones(1500, k), 5.0).airtime_s
    excess = heard.noise_variance.mean() - 10**-0.5
    if values:
        assert 0 < excess < 0.3
    else:
        assert excess == pytest.approx(1 / (1 + (k - payload) * 10**0.5), rel=1e-3)


def test_no_csi_tells_the_receiver_nothing():
    blind = link(csi="none").transmit(ones(64, 4), 20.0)
    assert (blind.channel == 1).all()
    assert torch.equal(blind.symbols, link().transmit(ones(64, 4), 20.0).symbols)


@pytest.mark.parametrize("csi", ["perfect", "pilot"])
def test_gradients_flow_through_the_gains(csi):
    channel = link(csi=csi)
    sent = random_symbols(5, channel.payload_symbols(9)).requires_grad_()
    heard = channel.transmit(sent, 100.0, k=9)
    heard.symbols.real.sum().backward()
    assert torch.allclose(sent.grad, heard.channel.conj(), atol=1e-3)


@settings(max_examples=25)
@given(st.sampled_from(CHANNELS), st.integers(1, 150), st.integers(1, 80))
def test_draws_do_not_depend_on_batches_or_on_earlier_calls(channel, size, k):
    sent = ones(150, k)
    whole = link(channel=channel).transmit(sent, 5.0)
    used = link(channel=channel)
    used.transmit(ones(3, 7), -3.0)
    for first in reversed(range(0, 150, size)):
        rows = slice(first, first + size)
        assert torch.equal(
            used.transmit(sent[rows], 5.0, first_image=first).symbols, whole.symbols[rows]
        )


def test_seeds_and_later_calls_differ_but_rates_share_their_fading():
    one = link()
    first, second = one.transmit(ones(8, 4), 5.0), one.transmit(ones(8, 4), 5.0)
    assert (first.channel != second.channel).all()
    assert (first.channel != link(seed=1).transmit(ones(8, 4), 5.0).channel).all()
    assert torch.equal(first.channel, link().transmit(ones(8, 90), 0.0).channel[:, :4])


def test_sionna_state_leaks_neither_in_nor_out():
    expected = link(channel="tdl-a").transmit(ones(4, 4), 5.0).symbols
    with isolated():
        from sionna.phy import config

        config.seed, config.precision = 7, "double"
        states = torch.get_rng_state(), config.torch_rng().get_state()
        assert torch.equal(link(channel="tdl-a").transmit(ones(4, 4), 5.0).symbols, expected)
        assert (config.seed, config.precision) == (7, "double")
        assert torch.equal(torch.get_rng_state(), states[0])
        assert torch.equal(config.torch_rng().get_state(), states[1])


def test_importing_the_link_keeps_torchs_seed():
    program = (
        "import torch; torch.manual_seed(1); state = torch.get_rng_state();"
        "from semlink.phy import SimulatedLink, Transport;"
        "print(torch.equal(state, torch.get_rng_state()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "True"


@pytest.mark.parametrize(
    ("symbols", "snr_db", "message"),
    [
        (2 * ones(2, 4), 0, "mean power of 4"),
        (ones(2, 4) * math.nan, 0, "NaN or infinity"),
        (torch.ones(2, 4), 0, "complex64"),
        (ones(2, 4), math.inf, "snr_db"),
        (ones(2, 4), torch.zeros(3), "snr_db"),
    ],
)
def test_bad_symbols_are_refused(symbols, snr_db, message):
    with pytest.raises(InputError, match=message):
        link().transmit(symbols, snr_db)


def test_the_equaliser_erases_lost_frames():
    heard = link().transmit(ones(2, 3), 100.0)
    heard.delivered[1] = False
    symbols, variance = equalise(heard)
    assert torch.allclose(symbols[0], ones(1, 3), atol=1e-3)
    assert torch.allclose(variance[0], 1e-10 / power(heard.channel[0]), atol=0)
    assert (symbols[1] == 0).all()
    assert variance[1].isinf().all()
