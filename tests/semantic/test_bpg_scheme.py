from fractions import Fraction

import pytest
import torch

from semlink.phy import SimulatedLink, SimulatedSettings
from semlink.phy.symbols import power
from semlink.semantic import Bpg, Pair, PictureCoder, open_model
from semlink.semantic.bpg.codec import decode
from semlink.semantic.settings import BpgSettings

PAIR = Pair("16qam", Fraction(2, 3))


def coder(**options):
    return PictureCoder(open_model("fashion-mnist"), **options)


def over_awgn(symbols, snr_db):
    return SimulatedLink(SimulatedSettings(channel="awgn")).transmit(symbols, snr_db)


@pytest.mark.parametrize("pair", BpgSettings(kind="bpg", model="").candidates, ids=str)
def test_a_separate_receiver_gets_the_bpg_files_pixels(pair, sample):
    sender, images = Bpg(coder(), pair), sample.images[:4]
    symbols = sender.encode(images, 300)
    assert torch.allclose(power(symbols).mean(1), torch.tensor(1.0), atol=1e-5)
    decoded = Bpg(coder(), pair).decode(over_awgn(symbols, 40.0))
    files = map(sender.coder.compressor.to_file, sender.payloads(images, 300))
    assert [picture.tolist() for picture in decoded.pictures] == [decode(f).tolist() for f in files]
    assert not decoded.failed.any()


def test_the_link_fails_below_capacity_and_works_above_it(sample):
    scheme = Bpg(coder(), PAIR)
    symbols = scheme.encode(sample.images[:60], 400)
    assert scheme.decode(over_awgn(symbols, 7.0)).failed.all()  # 8/3 bits need 7.3 dB
    assert (scheme.decode(over_awgn(symbols, 11.0)).labels == sample.labels[:60]).sum() >= 50


@pytest.mark.parametrize(("k", "send_header"), [(2, False), (8, False), (60, True)])
def test_an_image_that_does_not_fit_is_lost_and_is_no_error(k, send_header, sample):
    scheme, images = Bpg(coder(send_header=send_header), PAIR), sample.images[:4]
    symbols = scheme.encode(images, k)
    assert torch.allclose(power(symbols).mean(1), torch.tensor(1.0), atol=1e-5)
    assert not scheme.fits(images, k).any()
    assert scheme.decode(over_awgn(symbols, 40.0)).failed.all()


def test_a_payload_that_passes_the_crc_but_is_no_picture_is_lost():
    assert coder(send_header=True).judge([b"not a picture", None, b""]).failed.all()
