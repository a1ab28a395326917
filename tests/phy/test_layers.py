import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import erfc
from torch import nn

from semlink.phy import (
    InputError,
    LinkLayer,
    SimulatedSettings,
    SionnaChannel,
    equalise,
    pair,
    unit_power,
    unpair,
)
from semlink.phy.sionna_state import isolated
from semlink.testbed import open_link


def reals(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_unpair_undoes_pair():
    values = reals(3, 2, 6)
    assert pair(values)[1, 1, 2] == torch.complex(values[1, 1, 4], values[1, 1, 5])
    assert torch.equal(unpair(pair(values)), values)
    assert torch.equal(pair(values.numpy()), pair(values))
    assert torch.equal(unpair(pair(values[0, 0, 1:5])), values[0, 0, 1:5])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pair(reals(2, 5)), "even number"),
        (lambda: pair([[1.0, 2.0]]), "not list"),
        (lambda: LinkLayer(open_link(), 5)(reals(4)), "a row for each"),
        (lambda: unit_power(reals(2, 4)), "complex symbols"),
        (lambda: open_link().transmit(unit_power(pair(torch.zeros(2, 4))), 5), "NaN"),
        (lambda: open_link(chanel="awgn"), "did you mean channel"),
        (lambda: open_link(kind="software", record=True), "needs a run"),
        (lambda: SionnaChannel(open_link())(reals(2, 4), 0.1), "complex"),
        (lambda: SionnaChannel(open_link())(pair(reals(2, 4)), 0.0), "above 0"),
        (lambda: SionnaChannel(open_link())(pair(reals(2, 4)), torch.ones(2, 2)), "each of 2"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@given(st.integers(1, 90_000), st.sampled_from([None, 1, 7]))
def test_channel_uses_is_the_lowest_k_with_room_for_the_symbols(symbols, pilots):
    link = SimulatedSettings(csi="pilot", pilots=pilots)
    k = link.channel_uses(symbols)
    assert k - link.pilot_count(k) == symbols
    assert symbols == 1 or k - 1 - link.pilot_count(k - 1) < symbols


def test_a_layer_adds_the_noise_of_its_snr_and_new_noise_at_each_call():
    layer, sent = LinkLayer(open_link(channel="awgn"), snr_db=10), reals(500, 64)
    clean = unpair(unit_power(pair(sent)))
    first, second, weak = layer(sent), layer(sent), layer(sent, snr_db=0)
    assert (first - clean).var() == pytest.approx(0.05, rel=0.04)
    assert (weak - clean).var() == pytest.approx(0.5, rel=0.04)
    assert (first - second).var() == pytest.approx(0.1, rel=0.04)


@pytest.mark.parametrize(
    "keys", [{"csi": "pilot"}, {"kind": "software", "channel": "rayleigh"}], ids=["pilots", "radio"]
)
def test_an_encoder_learns_through_the_layer(keys):
    torch.manual_seed(0)
    with open_link(**keys) as link:
        decoder = nn.Linear(8, 4).requires_grad_(False)
        model = nn.Sequential(nn.Embedding(4, 8), LinkLayer(link, snr_db=20), decoder)
        labels, optimiser = torch.arange(64) % 4, torch.optim.Adam(model[0].parameters(), 0.3)
        before = (model(labels).argmax(1) == labels).float().mean()
        for _ in range(20):
            optimiser.zero_grad()
            nn.functional.cross_entropy(5 * model(labels), labels).backward()
            optimiser.step()
        assert before < 0.6 < 0.9 < (model(labels).argmax(1) == labels).float().mean()


def test_a_layer_keeps_shape_and_type_and_trains_after_inference():
    layer = LinkLayer(open_link(csi="pilot", pilots=3), snr_db=90)
    maps = reals(5, 2, 3, 4).double().requires_grad_()
    with torch.inference_mode():
        layer(maps.detach())
    heard = layer(maps)
    heard.sum().backward()
    scale = (2 * maps.square().mean((1, 2, 3), keepdim=True)).sqrt()
    assert torch.allclose(heard, maps / scale, atol=1e-3)
    assert maps.grad.any()


def test_a_radios_gradient_is_its_channel_and_changes_no_symbol():
    symbols = unit_power(pair(reals(20, 16)))
    with open_link(kind="software") as link:
        plain = link.transmit(symbols, 10)
    with open_link(kind="software") as link:
        reception = link.transmit(symbols.requires_grad_(), 10)
    with pytest.raises(InputError, match="closed"):
        link.transmit(symbols, 10)
    assert torch.equal(reception.symbols, plain.symbols)
    equalise(reception)[0].real.sum().backward()
    assert torch.allclose(symbols.grad, torch.ones_like(symbols), atol=1e-5)


def qam16_error_rate(channel, no, rows, with_variance=False):
    """A Sionna model, whose rows of 16-QAM have unit power only on average."""
    with isolated(1):
        from sionna.phy.mapping import BinarySource, Demapper, Mapper

        bits = BinarySource()([rows, 2, 16])
        y = channel(Mapper("qam", 4)(bits), no)
        y, no = y if with_variance else (y, no)
        return (Demapper("maxlog", "qam", 4, hard_out=True)(y, no) != bits).float().mean().item()


@pytest.mark.parametrize("kind", ["simulated", "software"])
def test_a_sionna_model_keeps_its_error_rate(kind):
    no, spread = 0.1, math.sqrt(1 / (10 * 0.1))
    expected = (3 * erfc(spread) + 2 * erfc(3 * spread) - erfc(5 * spread)) / 8
    with open_link(kind=kind, channel="awgn") as link:
        found = qam16_error_rate(SionnaChannel(link), no, 4000)
    assert found == pytest.approx(expected, rel=0.05 if kind == "simulated" else 0.15)


def test_a_sionna_model_fades_as_theory_says():
    def faded(gain):
        return 1 - math.sqrt(gain / (1 + gain))

    channel, gain = SionnaChannel(open_link(channel="rayleigh"), return_variance=True), 1.0
    expected = (3 * faded(gain) + 2 * faded(9 * gain) - faded(25 * gain)) / 8
    assert qam16_error_rate(channel, 0.1, 20_000, True) == pytest.approx(expected, rel=0.03)


def test_noise_is_no_whatever_a_rows_power_and_type():
    x = pair(reals(2, 20_000)).to(torch.complex128) * torch.tensor([[0.1], [30.0]])
    no = torch.tensor([[0.5], [2.0]])
    y, variance = SionnaChannel(open_link(channel="awgn"), return_variance=True)(x, no)
    assert (y.dtype, variance.dtype) == (torch.complex128, torch.float64)
    assert (y - x).abs().square().mean(1).tolist() == pytest.approx([0.5, 2.0], rel=0.04)
    assert torch.allclose(variance, no.double().expand(2, 10_000), rtol=1e-4)
