import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from semlink.phy import Impairments, InputError
from semlink.phy.modem import header as headers
from semlink.phy.modem import layout, wifi
from semlink.phy.modem.layout import Header
from semlink.phy.modem.receiver import Receiver
from semlink.phy.modem.transmitter import limit_peak, modulate
from semlink.phy.radio.air import Tuning
from semlink.phy.radio.software import SoftwareRadio

RATE_HZ, CARRIER_HZ = 4e6, 2.44e9
FULL = Header(7, 1, 2, 32, 0, layout.images_per_frame(32), 0)


def gaussian(random, *shape):
    return (random.standard_normal((*shape, 2), np.float32) / 2**0.5).view(np.complex64)[..., 0]


def receiver():
    return Receiver(RATE_HZ, CARRIER_HZ, 55)


def through_the_radio(header, snr_db, seed, **faults):
    """One frame at the SNR that the radio's link budget gives, worked out without the receiver."""
    symbols = gaussian(np.random.default_rng(seed), header.images, header.k)
    symbols /= np.sqrt(np.mean(np.abs(symbols) ** 2))
    samples = modulate(header, symbols)
    tuning = Tuning(RATE_HZ, CARRIER_HZ, CARRIER_HZ, tx_gain_db=0, rx_gain_db=60)
    radio = SoftwareRadio(tuning, Impairments(**faults), seed)
    gain, noise = radio.air.levels(tuning)
    per_subcarrier = np.mean(np.abs(samples[: -layout.GUARD]) ** 2) * 256 / 208
    tuning.tx_gain_db = snr_db - 10 * np.log10(gain * per_subcarrier / noise)
    radio.send(np.pad(limit_peak(samples)[0], (1000 + 37 * seed % 999, 0)))
    return symbols, receiver().receive(radio.receive(len(samples) + 3000))


def test_frames_are_found_at_minus_5_db_with_the_clocks_50_ppm_apart():
    header = FULL._replace(images=8)
    found = [through_the_radio(header, -5, seed)[1] for seed in range(200)]
    assert (
        sum([(h.header, h.continuous) for h in heard] == [(header, True)] for heard in found) >= 198
    )


@pytest.mark.parametrize(("snr_db", "most_loss_db"), [(0, 1.0), (10, 0.5)])
def test_the_loss_against_an_ideal_receiver_is_small(snr_db, most_loss_db):
    errors = []
    for seed in range(5):
        symbols, (heard,) = through_the_radio(FULL, snr_db, seed)
        residual = np.abs(heard.symbols - heard.gains * symbols) ** 2
        errors.append(residual.mean() / np.mean(np.abs(heard.gains) ** 2))
        assert np.mean(residual / heard.noise_variance) == pytest.approx(1, abs=0.06)
    assert -0.15 < snr_db + 10 * np.log10(np.mean(errors)) < most_loss_db


@pytest.mark.parametrize("snr_db", [-5, 0, 10, 20, 25])
def test_snr_evm_and_offset_are_measured_rightly(snr_db):
    heard = [through_the_radio(FULL, snr_db, seed)[1][0] for seed in range(6)]
    assert np.mean([one.snr_db for one in heard]) == pytest.approx(snr_db, abs=0.5)
    assert -20 * np.log10(np.mean([one.evm for one in heard])) == pytest.approx(snr_db, abs=0.8)
    assert [one.offset_hz for one in heard] == pytest.approx([50e-6 * CARRIER_HZ] * 6, abs=400)


def test_strong_echoes_are_equalised_subcarrier_by_subcarrier():
    symbols, (heard,) = through_the_radio(FULL, 20, 0, echoes=((2.5, -3.0), (7.0, -6.0)))
    assert np.abs(heard.gains).std() > 0.3
    assert np.mean(np.abs(heard.symbols - heard.gains * symbols) ** 2) < 10**-1.9


def test_noise_and_tones_give_no_frame():
    random, listener = np.random.default_rng(0), receiver()
    assert not any(listener.feed(0.1 * gaussian(random, 10**6)) for _ in range(100))
    tone = np.exp(0.3j * np.arange(10**5)).astype(np.complex64)
    assert not listener.receive(0.1 * tone + 0.01 * gaussian(random, 10**5))
    assert not listener.receive(np.zeros(10**5, np.complex64))


def test_a_full_frame_is_mostly_payload_and_leaves_dc_empty():
    samples = modulate(FULL, np.ones((FULL.images, FULL.k), np.complex64))
    assert FULL.symbols / len(samples) >= 0.65
    spectra = np.abs(np.fft.fft(samples[: -layout.GUARD].reshape(-1, 272)[:, 16:]))
    assert spectra[:, [-1, 0, 1]].max() < 1e-4 * spectra.max()
    assert np.abs(samples).max() < 1  # although every symbol is the same


@settings(max_examples=25)
@given(st.integers(1, 700), st.integers(0, 40), st.integers(0, 3000), st.integers(500, 20_000))
def test_a_stream_gives_the_same_frames_in_pieces_of_any_size(k, images, gap, piece):
    symbols = gaussian(np.random.default_rng(k), images, k)
    sent = [FULL._replace(number=n, k=k, images=images) for n in range(2)]
    stream = np.concatenate([np.pad(modulate(one, symbols), (gap, 0)) for one in sent])
    stream += 1e-4 * gaussian(np.random.default_rng(gap), len(stream))
    listener = receiver()
    heard = [h for at in range(0, len(stream), piece) for h in listener.feed(stream[at:][:piece])]
    assert [(one.header, one.start) for one in heard] == [
        (sent[0], gap),
        (sent[1], len(stream) // 2 + gap),
    ]
    assert np.allclose(heard[1].symbols / heard[1].gains, symbols, atol=0.05)


@settings(max_examples=30)
@given(st.integers(0, 2**16 - 1), st.integers(0, 2**32 - 1), st.integers(-5000, 10_000))
def test_a_header_comes_back_whole(tag, number, snr_cdb):
    header = Header(tag, number, tag, 1 + number % 100_000, number, 1, snr_cdb)
    symbols = headers.encode(header)
    assert headers.decode(symbols, np.ones(len(symbols), np.float32)) == header


@pytest.mark.parametrize("dropped", [1, 7, 272, 1000])
@pytest.mark.parametrize("place", [5000, 30_000, 52_000, 54_600, 55_150])
def test_samples_dropped_within_a_frame_are_noticed(dropped, place):
    random = np.random.default_rng(dropped)
    samples = np.pad(modulate(FULL, gaussian(random, FULL.images, FULL.k)), (0, 2000))
    samples = np.delete(
        samples + 0.06 * gaussian(random, len(samples)), slice(place, place + dropped)
    )
    assert [one.continuous for one in receiver().receive(samples)] == [False]


def test_clipping_is_counted_and_peaks_are_scaled_not_clipped():
    samples = modulate(FULL, 5 * gaussian(np.random.default_rng(0), FULL.images, FULL.k))
    limited, lowered_db = limit_peak(samples)
    assert np.abs(limited).max() == pytest.approx(1)
    assert np.allclose(limited * 10 ** (lowered_db / 20), samples, atol=1e-5)
    rails = samples.view(np.float32).clip(-2, 2) / 2
    at_the_limit = (np.abs(rails.reshape(-1, 2)) >= 2047 / 2048).any(1).sum()
    assert receiver().receive(rails.view(np.complex64))[0].clipped == at_the_limit > 0


def test_what_cannot_be_sent_is_refused():
    with pytest.raises(InputError, match="finite"):
        modulate(FULL._replace(images=1), np.full((1, 32), np.nan, np.complex64))
    with pytest.raises(InputError, match="at most 1152 images"):
        modulate(FULL._replace(images=2000), np.ones((2000, 32), np.complex64))


def test_the_synchroniser_finds_real_wifi_packets(reference):
    folder, hits = reference / "iq/wifi", []
    for name, packets in json.loads((folder / "truth.json").read_text()).items():
        samples = np.fromfile(folder / name, "<i2").astype(np.float32).view(np.complex64)
        bursts = list(wifi.synchroniser().find(samples))
        hits += [
            any(
                abs(b.start - packet["start"]) <= 4
                and abs(20e6 * b.offset - packet["cfo_hz"]) <= 3e3
                for b in bursts
            )
            for packet in packets
            if packet["stf_usable"]
        ]
    assert (len(hits), sum(hits) >= 99) == (100, True)
