import numpy as np
import pytest
import torch
from pydantic import ValidationError

from semlink.phy import (
    Impairments,
    InputError,
    PlutoSettings,
    RadioError,
    SimulatedLink,
    SimulatedSettings,
    SoftwareSettings,
    radio_link,
    unit_power,
)
from semlink.phy.modem.layout import Header
from semlink.phy.modem.transmitter import modulate
from semlink.phy.radio.air import Tuning
from semlink.phy.radio.ends import Listener
from semlink.phy.radio.software import SoftwareRadio

CLEAN = {"tx_ppm": 0, "rx_ppm": 0, "echoes": (), "phase_noise_deg": 0, "linewidth_hz": 0}
CLEAN |= {"image_db": -200, "leakage_db": -200, "dc_db": -200, "path_loss_db": 0}
COUNT, BIN = 2**14, 1000
TONE = (0.5 * np.exp(2j * np.pi * BIN * np.arange(COUNT) / COUNT)).astype(np.complex64)
SYMBOLS = unit_power(torch.randn(600, 64, dtype=torch.complex64, generator=torch.manual_seed(0)))


def radio(**faults):
    """With unit gain from converter to converter."""
    tuning = Tuning(4e6, 2.44e9, 2.44e9, tx_gain_db=-7.5, rx_gain_db=0)
    return SoftwareRadio(tuning, Impairments(**CLEAN | faults))


def heard_tone(**faults):
    one = radio(**faults)
    one.repeat(TONE)
    return one.receive(2 * COUNT)[COUNT:]


def spectrum_db(samples):
    return 20 * np.log10(np.abs(np.fft.fft(samples)) / len(samples) + 1e-12)


def test_each_steady_fault_has_the_size_asked_for():
    assert spectrum_db(heard_tone())[BIN] == pytest.approx(-6.02, abs=0.05)
    assert spectrum_db(heard_tone(dc_db=-30))[0] == pytest.approx(-30, abs=0.1)
    assert spectrum_db(heard_tone(leakage_db=-35))[0] == pytest.approx(-35, abs=0.1)
    assert -60 < spectrum_db(heard_tone(image_db=-30))[-BIN] < -6 - 30 + 6.1
    steady = heard_tone(phase_noise_deg=2) * TONE.conj()
    assert np.degrees(np.angle(steady / steady.mean())).std() == pytest.approx(2, rel=0.1)
    apart = heard_tone(tx_ppm=25, rx_ppm=-25) * TONE.conj()
    offset_hz = np.angle(np.vdot(apart[:-1], apart[1:])) * 4e6 / (2 * np.pi)
    assert offset_hz == pytest.approx(50e-6 * (2.44e9 + 4e6 * BIN / COUNT), abs=3)


def test_the_clocks_slip_one_sample_in_20_000_at_50_ppm():
    one, pulses = radio(tx_ppm=25, rx_ppm=-25, delay_samples=0), np.zeros(250_000, np.complex64)
    pulses[[1000, 201_000]] = 1
    one.send(pulses)
    heard = np.abs(one.receive(len(pulses)))
    assert 100_000 + heard[100_000:].argmax() - heard[:100_000].argmax() == 200_000 - 10


def test_the_converter_has_12_bits_and_clips_and_noise_follows_the_gain():
    one = radio()
    one.set_rx_gain(20)
    one.repeat(TONE)
    codes = one.receive(COUNT).view(np.float32) * 2048
    assert (codes.min(), codes.max(), (codes % 1).any()) == (-2048, 2047, False)
    one.stop()
    one.set_rx_gain(70)
    thermal_db = -174 + 3 + 10 * np.log10(4e6) + 70
    assert 10 * np.log10(one.receive(COUNT, fresh=True)[100:].var()) == pytest.approx(
        thermal_db, abs=0.2
    )


def test_four_reads_predate_a_change_unless_they_are_fresh():
    one = radio()
    one.receive(1024)
    one.repeat(TONE)
    assert [np.abs(one.receive(1024)).mean() > 0.1 for _ in range(6)] == [False] * 4 + [True] * 2
    one.stop()
    assert np.abs(one.receive(1024, fresh=True)).mean() < 0.01


@pytest.mark.parametrize("snr_db", [-15, -5, 3, 20])
def test_the_link_reaches_each_snr_and_says_truly_what_noise_is_left(snr_db):
    with radio_link(SoftwareSettings()) as link:
        heard = link.transmit(SYMBOLS, snr_db)
    residual = (heard.symbols - heard.channel * SYMBOLS).abs().square()
    assert -10 * residual.mean().log10() == pytest.approx(snr_db, abs=0.7)
    assert (residual / heard.noise_variance).mean() == pytest.approx(1, abs=0.08)
    assert [frame.header.images for frame in link.frames] == [576, 24]
    assert (link.frames[0].added_variance > 0) == (snr_db < -5)


@pytest.mark.parametrize("fading", [{"channel": "rayleigh"}, {"channel": "tdl-a"}])
def test_digital_fading_is_that_of_the_simulated_link(fading):
    simulated = SimulatedLink(SimulatedSettings(**fading), seed=3).transmit(SYMBOLS, 25)
    with radio_link(SoftwareSettings(**fading, impairments=Impairments(echoes=())), 3) as link:
        heard = link.transmit(SYMBOLS, 25)
    assert torch.allclose(heard.channel.abs(), simulated.channel.abs(), rtol=0.08)
    assert (heard.symbols - heard.channel * SYMBOLS).abs().square().mean() < 10**-2.35


def test_a_frame_with_dropped_samples_is_lost_and_never_sent_again():
    settings, frames = SoftwareSettings(impairments=Impairments(drop_probability=0.5)), []
    with radio_link(settings) as link:
        link.on_frame = lambda frame, sent: frames.append(frame)
        receptions = [link.transmit(SYMBOLS[:500], 15) for _ in range(30)]
    assert [frame.header.number for frame in frames] == list(range(30))
    assert {frame.fault for frame in frames} == {"", "overflow"}
    for frame, heard in zip(frames, receptions, strict=True):
        assert heard.delivered.tolist() == [not frame.fault] * 500
        error = (heard.symbols - heard.channel * SYMBOLS[:500]).abs().square().mean()
        assert error < 10**-1.3


def test_the_gain_starts_low_and_stays_under_its_ceiling(monkeypatch):
    gains = []
    monkeypatch.setattr(SoftwareRadio, "set_tx_gain", lambda _, gain_db: gains.append(gain_db))
    with radio_link(SoftwareSettings(impairments=Impairments(path_loss_db=200))) as link:
        with pytest.raises(RadioError, match="no frame is heard at a transmit gain of -10 dB"):
            link.transmit(SYMBOLS, 10)
        with pytest.raises(InputError, match="one number"):
            link.transmit(SYMBOLS, torch.arange(600) % 2)
    assert (gains[0], max(gains), np.diff(gains).max()) == (-50, -10, 10)
    assert 8 + max(gains) < 2.5  # dBm: a Pluto's most output, and its receiver's limit


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"frequency_hz": 915e6}, "give uri"),
        ({"uri": "ip:127.0.0.1"}, "frequency_hz"),
        *(
            ({"uri": uri, "frequency_hz": 915e6}, "one radio")
            for uri in ("", "ip:", "usb:", "ip: ")
        ),
        ({"uri": "ip:127.0.0.1", "frequency_hz": 915e6, "tx_gain_db": -5.0}, "damage"),
        ({"uri": "ip:127.0.0.1", "frequency_hz": 3e9, "sample_rate_hz": 1e6}, "at least"),
    ],
)
def test_there_is_no_default_radio_or_frequency_and_no_search(table, message):
    with pytest.raises(ValidationError, match=message):
        PlutoSettings(**table)


def test_a_frame_that_is_not_in_the_plan_does_not_end_the_listening():
    plan = [Header(7, n, 0, k=64, first_image=8 * n, images=8, snr_cdb=1000) for n in range(3)]
    strays = plan[1]._replace(number=900), plan[2]._replace(scheme=5)
    one = radio(path_loss_db=80)
    for header in (plan[0], *strays, *plan[1:]):
        one.send(np.pad(modulate(header, SYMBOLS[:8].numpy()), 500))
    frames = list(Listener(one, SoftwareSettings(), plan, wait_s=20))
    assert [(frame.header, frame.fault) for frame in frames] == [(header, "") for header in plan]
