import math

import numpy as np
import pytest
import scipy.fft
import scipy.special
import torch
from hypothesis import given
from hypothesis import strategies as st

from semlink.phy import SimulatedLink, SimulatedSettings
from semlink.semantic import BpgAtCapacity, Label, PictureCoder, open_model
from semlink.semantic.rivals.autoencoder import Autoencoder
from semlink.semantic.rivals.capacity import capacity_bits
from semlink.semantic.rivals.dct import to_planes, to_spectrum
from semlink.semantic.rivals.label import codebook
from semlink.semantic.rivals.linear import analogue_pictures
from semlink.semantic.rivals.losses import info_nce
from semlink.semantic.rivals.shapes import Plain, Residual, Transformer

SHAPES = [Plain(widths=(8, 8, 8, 8)), Residual(width=8), Transformer(width=32, blocks=(1, 1))]


def link(channel):
    return SimulatedLink(SimulatedSettings(channel=channel))


@given(st.integers(1, 9), st.integers(1, 9))
def test_the_spectrum_is_scipys_dct_from_the_mean_upwards(height, width):
    planes = torch.randn(2, height, width, generator=torch.Generator().manual_seed(0))
    spectrum = to_spectrum(planes)
    expected = scipy.fft.dctn(planes.numpy(), axes=(1, 2), norm="ortho").reshape(2, -1)
    assert np.allclose(np.sort(spectrum), np.sort(expected), atol=1e-5)
    assert np.allclose(spectrum[:, [0, -1]], expected[:, [0, -1]], atol=1e-5)
    assert torch.allclose(to_planes(spectrum, height, width), planes, atol=1e-5)


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.kind)
def test_each_row_spends_unit_power_on_its_own_k_and_is_rebuilt_from_those_alone(shape):
    torch.manual_seed(0)
    network, k = Autoencoder(shape, (3, 18, 37), 120), torch.tensor([1, 7, 50, 51, 120])
    pictures, used = torch.rand(5, 3, 18, 37), torch.arange(120) < k[:, None]
    symbols, variance = network.send(pictures, k), torch.full((5, 120), 0.1)
    assert torch.allclose((symbols.abs() ** 2 * used).sum(1) / k, torch.ones(5), atol=1e-4)
    rebuilt = network.receive(symbols, variance, k)
    assert rebuilt.shape == pictures.shape
    beyond = network.receive(symbols.where(used, 9), variance.where(used, 1e-3), k)
    assert torch.equal(beyond, rebuilt)
    last = torch.arange(120) == k[:, None] - 1
    assert (network.receive(symbols + 9 * last, variance, k) != rebuilt).flatten(1).any(1).all()


def test_info_nce_of_orthogonal_features_has_its_closed_form():
    features = 3 * torch.eye(5)
    total = math.log(math.exp(2) + 4)
    assert torch.allclose(info_nce(features, features, 0.5), torch.tensor(total - 2))
    assert torch.allclose(info_nce(features.roll(1, 0), features, 0.5), torch.tensor(total))


def test_analogue_pictures_range_from_good_to_poor(sample):
    images = sample.images[:200] / 255
    errors = (analogue_pictures(images, torch.Generator().manual_seed(0)) - images).square()
    psnr_db = -10 * errors.mean((1, 2, 3)).log10()
    assert 10 < psnr_db.quantile(0.1) < 20 < 25 < psnr_db.quantile(0.9) < 40


@pytest.mark.parametrize(("classes", "k"), [(2, 5), (10, 9), (10, 306), (17, 16)])
def test_whole_rounds_of_the_label_code_are_a_simplex(classes, k):
    words = codebook(classes, k)
    expected = (classes * torch.eye(classes) - 1) / (classes - 1)
    assert torch.allclose((words @ words.mH).real / k, expected, atol=1e-5)


def test_the_label_code_starts_as_psk_and_its_distance_grows_with_every_symbol():
    distances = [torch.pdist(torch.view_as_real(codebook(10, k)).flatten(1)) for k in range(1, 12)]
    least = torch.stack(distances).amin(1)
    assert least[0] == pytest.approx(2 * math.sin(math.pi / 10))
    assert least[1] > 1.6
    assert (least.diff() > 0).all()


def test_the_label_is_lost_as_often_as_theory_says_for_a_simplex():
    """M simplex signals err as orthogonal ones do with M / (M - 1) times the energy."""
    images, k, snr_db = 20_000, 9, -5.0
    sent = torch.arange(images) % 10
    heard = link("awgn").transmit(codebook(10, k)[sent], snr_db)
    right = (Label(open_model("fashion-mnist")).decode(heard).labels == sent).float().mean()
    x = torch.linspace(-8, 8, 4001)
    lead = math.sqrt(2 * k * 10 ** (snr_db / 10) * 10 / 9)
    density = (-(x**2) / 2).exp() / math.sqrt(2 * math.pi)
    expected = torch.trapezoid(density * torch.special.ndtr(x + lead) ** 9, x)
    assert abs(right - expected) < 4 * (expected * (1 - expected) / images).sqrt()


def test_capacity_is_shannons_and_averages_to_the_ergodic_one_under_fading():
    symbols = torch.ones(20_000, 4, dtype=torch.complex64)
    assert capacity_bits(link("awgn").transmit(symbols, 10))[0] == pytest.approx(4 * math.log2(11))
    ergodic = math.exp(0.1) * scipy.special.exp1(0.1) / math.log(2)
    faded = capacity_bits(link("rayleigh").transmit(symbols, 10)) / 4
    assert abs(faded.mean() - ergodic) < 4 * faded.std() / math.sqrt(len(faded))


def test_the_capacity_bound_gives_each_image_the_bytes_of_its_own_channel(sample):
    coder = PictureCoder(open_model("fashion-mnist"))
    bound, images = BpgAtCapacity(coder), sample.images[:3]
    snr_db = 10 * torch.tensor([1.001, 15.01, 1e-3]).log10()  # 1, 4 and almost no bits a symbol
    decoded = bound.decode(link("awgn").transmit(bound.encode(images, 240), snr_db))
    for row, budget in enumerate((30, 120)):
        (payload,) = coder.compressor.fit(images[row : row + 1].numpy(), budget)
        assert np.array_equal(decoded.pictures[row], coder.compressor.restore(payload))
    assert decoded.failed.tolist() == [False, False, True]
