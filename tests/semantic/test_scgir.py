from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from semlink.phy import InputError, SimulatedLink, SimulatedSettings
from semlink.phy.symbols import power
from semlink.semantic import ScGir, open_model
from semlink.semantic.architecture import CoderShape, ResNet34
from semlink.semantic.backbones import ConvBackbone
from semlink.semantic.inference import streamlined
from semlink.semantic.scgir.coder import Coder, task_head
from semlink.semantic.scgir.loss import cross_correlation, cross_correlation_loss, projector


@pytest.fixture(scope="module")
def scheme():
    return ScGir(open_model("fashion-mnist"))


def parameters(network):
    return sum(weight.numel() for weight in network.parameters())


@settings(max_examples=20)
@given(st.integers(4, 40), st.integers(2, 60), st.floats(0, 1))
def test_the_loss_is_equation_ten(images, width, weight):
    rng = np.random.default_rng(images * width)
    first = rng.normal(3, 2, (images, width))
    second = first + rng.normal(size=(images, width))
    matrix = np.corrcoef(first.T, second.T)[:width, width:]
    off = matrix[~np.eye(width, dtype=bool)]
    expected = ((1 - matrix.diagonal()) ** 2).sum() + weight * (off**2).sum()
    pair = torch.from_numpy(first), torch.from_numpy(second)
    assert cross_correlation_loss(*pair, weight).item() == pytest.approx(expected, rel=1e-3)
    assert np.allclose(cross_correlation(*pair), matrix, atol=1e-3)


def test_the_papers_networks_have_the_papers_sizes():
    resnet = ConvBackbone(ResNet34(kind="resnet34"), 3)
    # ResNet-34 has 21,797,672, with a 7×7 stem and a layer for 1,000 classes.
    assert parameters(resnet) == 21_797_672 - 513_000 - 3 * 64 * (49 - 9)
    assert resnet.layers(torch.zeros(2, 3, 32, 32)).shape == (2, 512, 2, 2)
    shapes = [
        [tuple(layer.weight.T.shape) for layer in network if isinstance(layer, torch.nn.Linear)]
        for network in (projector([512, 512, 1024, 2048]), task_head(512, 1024, 10))
    ]
    assert shapes[0] == [(512, 512), (512, 1024), (1024, 2048)]
    assert shapes[1] == [(512, 1024), (1024, 1024), (1024, 1024), (1024, 10)]


def test_every_k_gives_k_symbols_of_unit_power(scheme, sample):
    for k in range(1, 471):
        symbols = scheme.encode(sample.images[:8], k)
        assert symbols.shape == (8, k)
        assert torch.allclose(power(symbols).mean(1), torch.tensor(1.0), atol=1e-5)


def test_repeats_are_combined_by_their_reliability():
    coder = Coder(CoderShape(symbols=2, hidden=4, head=4), latent=3, classes=2)
    link = SimulatedLink(SimulatedSettings(channel="rayleigh-fast"))
    heard = link.transmit(torch.ones(1, 5, dtype=torch.complex64), 3.0)
    gains, received = heard.channel[0, ::2], heard.symbols[0, ::2]
    mmse = complex((gains.conj() * received).sum() / (power(gains).sum() + 10**-0.3))
    assert coder.evidence(heard)[0, :2].tolist() == pytest.approx([mmse.real, mmse.imag], abs=1e-5)


def test_a_separate_receiver_decodes_and_lost_frames_fail(scheme, sample):
    link = SimulatedLink(SimulatedSettings(channel="awgn"))
    heard = link.transmit(scheme.encode(sample.images[:200], 16), 10.0)
    delivered = torch.arange(200) % 4 > 0
    decoded = ScGir(open_model("fashion-mnist")).decode(replace(heard, delivered=delivered))
    assert torch.equal(decoded.failed, ~delivered)
    assert (decoded.labels == sample.labels[:200])[delivered].float().mean() > 0.8


def test_symbols_are_the_same_in_any_batch_and_follow_a_changed_image(scheme, sample):
    images = sample.images[:150].clone()
    whole = scheme.encode(images, 78)
    assert torch.equal(torch.cat([scheme.encode(part, 78) for part in images.split(7)]), whole)
    scheme.encode(images, 78)
    images[0] = images[1]
    assert torch.equal(scheme.encode(images, 78)[0], whole[1])


def test_float_images_are_refused(scheme):
    with pytest.raises(InputError, match=r"uint8 \[images, 1, 28, 28\]"):
        scheme.encode(torch.zeros(2, 1, 28, 28), 8)


def test_the_streamlined_receiver_gives_the_coders_own_logits():
    coder = ScGir(open_model("fashion-mnist")).coder
    heard = torch.randn(37, coder.receiver[0].in_features, generator=torch.Generator())
    quick = streamlined(*coder.receiver, *coder.head)
    assert len(quick) == len(coder.receiver) + len(coder.head) - 1
    torch.testing.assert_close(
        quick(heard), coder.head(coder.receiver(heard)), atol=1e-3, rtol=1e-4
    )


def test_gradients_pass_through_the_evidence_of_a_single_image():
    coder, link = (
        Coder(CoderShape(symbols=4, hidden=8, head=8), 6, 2),
        SimulatedLink(SimulatedSettings()),
    )
    latents = torch.randn(3, 6, generator=torch.Generator().manual_seed(0))
    # The second part begins at an odd place in memory, where no complex tensor can.
    parts = [coder.evidence(link.transmit(coder.send(one, 5), 10)) for one in latents.split(1)]
    coder.receiver(torch.cat(parts)).sum().backward()
    assert coder.sender[0].weight.grad.abs().sum() > 0
