"""What semlink takes for granted of Sionna."""

import subprocess
import sys

import pytest
import torch

from semlink.phy import SimulatedSettings
from semlink.phy.sionna_channels import covariance, draw_gains
from semlink.phy.sionna_state import isolated


def moving(channel, **changes):
    return SimulatedSettings(channel=channel, speed_m_s=100, delay_spread_s=3e-6, **changes)


@pytest.mark.parametrize("channel", ["tdl-a", "tdl-c", "tdl-d", "tdl-e"])
def test_the_covariance_is_that_of_the_gains_that_sionna_draws(channel):
    link, images, k = moving(channel, subcarriers=6, frequency_hz=6e9), 8000, 48
    gains = draw_gains(link, images, k, seed=1)
    measured = gains.T @ gains.conj() / images
    # A product of two gains varies by at most 1, and with a line of sight by under 0.22.
    limit = 3.5 * ((0.22 if channel in ("tdl-d", "tdl-e") else 1) / images) ** 0.5
    assert (covariance(link, torch.arange(k), torch.arange(k)) - measured).abs().max() < limit


@pytest.mark.parametrize("model", "ABCDE")
def test_along_either_axis_the_covariance_is_sionnas_own(model):
    link = moving(f"tdl-{model.lower()}", subcarriers=12)
    with isolated():
        from sionna.phy.ofdm import tdl_freq_cov_mat, tdl_time_cov_mat

        across = tdl_freq_cov_mat(model, 30e3, 12, 3e-6)
        along = tdl_time_cov_mat(model, 100, 3.5e9, link.ofdm_symbol_s, 12)
    for places, expected in ((torch.arange(12), across), (12 * torch.arange(12), along)):
        assert torch.allclose(covariance(link, places, places), expected, atol=1e-5)


PROGRAM = """
import hashlib, sys
from fractions import Fraction
import torch

def user():
    from sionna.phy import config
    config.seed, config.precision = 7, "double"

def draws():
    from sionna.phy import config
    from sionna.phy.channel import AWGN
    noise = AWGN()(torch.zeros(2, dtype=config.cdtype), 1.0)
    return [noise.dtype, noise.tolist(), config.np_rng.random(), config.py_rng.random(),
            torch.rand(1).item(), config.seed, config.device]

def work():
    from semlink.phy import SimulatedLink, SimulatedSettings, Transport, equalise
    from semlink.phy.modem.transmitter import preamble
    link = SimulatedLink(SimulatedSettings(channel="tdl-d", csi="pilot", speed_m_s=10))
    transport = Transport(link.payload_symbols(144), 4, Fraction(1, 2), "sionna")
    heard = link.transmit(transport.encode([b"semlink"]), 20, k=144)
    assert transport.decode(*equalise(heard)) == [b"semlink"]
    return hashlib.sha256(heard.symbols.numpy().tobytes() + preamble().tobytes()).hexdigest()

first = work() if sys.argv[1] == "semlink" else None
user()
alone = draws(), draws()
user()
before = draws()
result = work()
assert (before, draws()) == alone and first in (None, result)
print(result)
"""


def test_a_users_sionna_and_ours_leave_each_other_alone_whichever_comes_first():
    results = {
        subprocess.check_output([sys.executable, "-c", PROGRAM, first])
        for first in ("semlink", "sionna")
    }
    assert len(results) == 1
