"""Through unmodified pyadi-iio and libiio, against emulated Plutos on loopback."""

import gc
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.signal import upfirdn

from semlink.phy import Emulator, InputError, PlutoSettings, RadioError, check_radio, radio_link
from semlink.phy.emulator import description
from semlink.phy.emulator.chip import Chip
from semlink.phy.modem.layout import Header
from semlink.phy.modem.transmitter import modulate
from semlink.phy.radio import check
from semlink.phy.radio import libiio as loader
from semlink.phy.radio.frame import find, receiver
from semlink.phy.radio.pluto import Pluto
from semlink.phy.radio.sdr import OVERFLOW_BIT, PHY, RX, RX_CORE, TX, TX_CORE, TX_LO
from semlink.phy.radio.settings import QUIET_HZ

SYMBOLS = torch.ones(100, 32, dtype=torch.complex64)
TONE = (0.9 * np.exp(2j * np.pi * np.arange(1024) / 16)).astype(np.complex64)


def settings(emulator, **changes):
    uris = emulator.uris
    names = dict(zip(("tx_uri", "rx_uri") if uris[1:] else ("uri",), uris, strict=True))
    return PlutoSettings(**{"frequency_hz": 2.44e9, **names, **changes})


def test_iio_info_and_plain_pyadi_drive_the_emulator(emulator):
    listing = subprocess.run(["iio_info", "-u", *emulator.uris], capture_output=True, text=True)
    assert (listing.returncode, "ERROR: " in listing.stderr) == (0, False)
    assert all(name in listing.stdout for name in (PHY, RX_CORE, TX_CORE, "emulated"))
    pluto = loader.load()[0].Pluto(emulator.uris[0])
    pluto.sample_rate, pluto.loopback, pluto.tx_cyclic_buffer = 1_000_000, 1, True
    pluto.tx(TONE * 2**15)
    heard = pluto.rx()
    pluto.tx_destroy_buffer()
    pluto.rx_destroy_buffer()
    assert np.allclose(heard / 2**11, TONE, atol=2e-3)


@pytest.mark.parametrize(("radios", "offset_hz"), [("emulator", 0), ("pair", 122e3)])
def test_a_link_works_on_one_radio_or_two_and_leaves_them_silent(request, radios, offset_hz):
    emulator = request.getfixturevalue(radios)
    assert not any(board.silent for board in emulator.boards)  # a Pluto boots with its LO on
    for _ in range(2):  # the second finds the oscillator off
        with radio_link(settings(emulator)) as link:
            heard = link.transmit(SYMBOLS, 12)
        error = (heard.symbols - heard.channel).abs().square().mean()
        assert -10 * error.log10() == pytest.approx(12, abs=0.7)
        assert link.frames[0].heard.offset_hz == pytest.approx(offset_hz, abs=200)
        assert link.frames[0].emulated
        assert all(board.silent and not board.buffers for board in emulator.boards)


def test_what_another_program_left_on_is_undone_and_nothing_is_sent_on_opening(emulator):
    chip = emulator.boards[0].chip
    chip.values[PHY, "debug", "loopback"] = "2"
    chip.values[PHY, "debug", "bist_tone"] = "1 1000 0 0"
    chip.values[TX_CORE, "out altvoltage0", "scale"] = "0.9"
    chip.values[RX_CORE, RX, "sampling_frequency"] = "500000"
    with closing(Pluto(settings(emulator, frequency_hz=915_000_000.7))) as radio:
        assert chip.silent
        assert (chip.number("debug", "loopback"), chip.number("debug", "bist_tone")) == (0, 0)
        assert chip.number(RX, "sampling_frequency", RX_CORE) == pytest.approx(4e6, abs=5)
        radio.set_rx_gain(33)
        assert (chip.read((PHY, RX, "gain_control_mode")), chip.number(RX, "hardwaregain")) == (
            "manual",
            33,
        )
        assert radio.describe()["tx frequency_hz"] == chip.read((PHY, TX_LO, "frequency"))
        radio.set_tx_gain(-60)
    assert (chip.calibrations, chip.read((PHY, "", "calib_mode"))) == (0, "auto")


@pytest.mark.parametrize("state", ["sleep", "alert"])
def test_a_radio_that_was_left_idle_is_silenced_before_it_is_started(emulator, monkeypatch, state):
    chip, write, silent = emulator.boards[0].chip, Chip.write, []

    def watch(chip, key, text):
        if (key[2], text) == ("ensm_mode", "fdd"):
            silent.append(chip.silent)
        write(chip, key, text)

    chip.values[PHY, "", "ensm_mode"] = state
    monkeypatch.setattr(Chip, "write", watch)
    Pluto(settings(emulator)).close()
    assert (chip.read((PHY, "", "ensm_mode")), silent) == ("fdd", [True])


def test_a_second_transmitter_is_silenced_too(libiio, monkeypatch):
    monkeypatch.setitem(description._START[PHY], "out voltage1", {"hardwaregain": "0.000000 dB"})
    monkeypatch.setitem(description._START[TX_CORE], "out altvoltage7", {"scale": "0.9"})
    monkeypatch.setattr(Chip, "_gain", lambda chip, channel, gain_db: gain_db)
    with Emulator() as emulator, closing(Pluto(settings(emulator))):
        chip = emulator.boards[0].chip
        assert chip.number("out voltage1", "hardwaregain") == -89.75
        assert chip.number("out altvoltage7", "scale", TX_CORE) == 0


def test_an_overflow_counts_within_a_stream_and_not_while_no_buffer_is_open(emulator):
    board = emulator.boards[0]
    with closing(Pluto(settings(emulator))) as radio:
        radio.receive(1024, fresh=True)
        assert board.chip.status == OVERFLOW_BIT
        assert not radio.overflowed()
        radio.receive(1024)
        assert not radio.overflowed()
        board.chip.status = OVERFLOW_BIT  # while the host was busy; the next read clears it
        radio.receive(1024)
        radio.receive(1024)
        assert [radio.overflowed(), radio.overflowed()] == [True, False]


def test_the_filter_that_pyadi_loads_passes_a_frame(emulator, monkeypatch):
    write, written = Chip.write, {}
    monkeypatch.setattr(Chip, "write", lambda *call: (written.update([call[1:]]), write(*call)))
    Pluto(settings(emulator)).close()
    rx, tx, *lines = written[PHY, "", "filter_fir_config"].splitlines()
    assert (rx.split()[-2:], tx.split()[-2:]) == (["DEC", "4"], ["INT", "4"])
    taps = np.array([int(line.split(",")[0]) for line in lines])
    taps = taps / taps.sum()
    header = Header(0, 1, 0, k=32, first_image=0, images=100, snr_cdb=0)
    sent = np.pad(modulate(header, SYMBOLS.numpy()), 1000)
    filtered = upfirdn(taps, upfirdn(4 * taps, sent, up=4), down=4).astype(np.complex64)
    heard, _ = find(receiver(settings(emulator)), filtered, header)
    assert heard.snr_db > 40


def test_calibration_at_full_power_happens_only_when_asked_for(emulator):
    with closing(Pluto(settings(emulator, calibrate_tx=True))) as radio:
        radio.set_tx_gain(-60)
    assert emulator.boards[0].chip.calibrations == 1


def test_a_refused_or_silently_clamped_setting_is_named(emulator, monkeypatch):
    with pytest.raises(InputError, match="stock Pluto tunes from 325 to 3800 MHz"):
        Pluto(settings(emulator, frequency_hz=100e6))
    taken = Chip._taken
    monkeypatch.setattr(
        Chip, "_taken", lambda c, key, text: taken(c, key, "1" if "bandwidth" in key[2] else text)
    )
    with pytest.raises(InputError, match="rf_bandwidth reads back as 200000, not 4000000"):
        Pluto(settings(emulator))
    assert emulator.boards[0].silent


def test_rates_that_need_a_filter_work(emulator):
    with radio_link(settings(emulator, frequency_hz=433e6, sample_rate_hz=600e3)) as link:
        assert link.transmit(SYMBOLS, 10).delivered.all()


def test_samples_are_scaled_to_the_converters_and_never_wrapped(emulator):
    with closing(Pluto(settings(emulator))) as radio:
        radio.sdr("tx").set("debug", "loopback", 1)
        for sent in (TONE, TONE[:-1].conj()):  # a cyclic buffer takes one push, of even length
            radio.repeat(sent)
            assert np.allclose(radio.receive(len(sent), fresh=True), sent, atol=2e-3)
        assert [len(radio.receive(count)) for count in (100, 4097, 100)] == [100, 4097, 100]
        for wrong in (2 * TONE, TONE * np.nan):
            with pytest.raises(InputError, match="at most 1 in magnitude"):
                radio.repeat(wrong)
        with pytest.raises(InputError, match="max_tx_gain_db"):
            radio.set_tx_gain(-9.75)


def test_stale_buffers_never_reach_a_capture(emulator):
    with closing(Pluto(settings(emulator))) as radio:
        radio.set_tx_gain(-20)
        radio.set_rx_gain(40)
        radio.receive(2048)
        radio.repeat(TONE)
        assert radio.receive(2048).var() < 1e-5
        assert radio.receive(2048, fresh=True).var() > 1e-2


def test_a_radio_in_use_is_named(emulator):
    with closing(Pluto(settings(emulator))) as one, closing(Pluto(settings(emulator))) as other:
        one.repeat(TONE)
        with pytest.raises(RadioError, match="another program is using it"):
            other.repeat(TONE)


@pytest.mark.parametrize(
    ("injected", "named"),
    [
        ("timeout", "time-out"),
        ("hang", "dropped connection"),
        ("disconnect", "dropped connection"),
        ("short-read", "short read"),
        ("overflow", "overflow"),
    ],
)
def test_a_fault_costs_one_frame_and_is_named(emulator, injected, named):
    board, faults = emulator.boards[0], []
    with radio_link(settings(emulator, timeout_s=1.0)) as link:
        link.on_frame = lambda frame, sent: faults.append(frame.fault)
        link.transmit(SYMBOLS, 10)
        board.faults[board.reads + 1] = injected
        delivered = [link.transmit(SYMBOLS, 10).delivered.sum() for _ in range(2)]
    gc.collect()  # a buffer that outlived its connection would crash here
    assert (faults, delivered, board.silent) == (["", named, ""], [0, 100], True)


PROGRAM = """
import sys, time, numpy as np
from semlink.phy import PlutoSettings
from semlink.phy.radio.pluto import Pluto

def main():
    radio = Pluto(PlutoSettings(uri=sys.argv[1], frequency_hz=915e6))
    radio.set_tx_gain(-40)
    radio.repeat(np.full(1024, 0.5, np.complex64))
    radio.receive(1024)
    print("sending", flush=True)
    assert sys.stdin.readline() == "return\\n"

main()
"""


@pytest.mark.parametrize(
    ("ending", "status"),
    [("return", 0), ("raise", 1), ("SIGINT", -2), ("SIGTERM", 143), ("SIGHUP", 129)],
)
def test_the_transmitter_is_silent_however_the_program_ends(emulator, ending, status):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    program = "import signal; signal.signal(2, signal.default_int_handler)\n"
    program += "signal.signal(1, signal.SIG_DFL)" + PROGRAM  # as they are in a terminal
    with subprocess.Popen([sys.executable, "-c", program, *emulator.uris], **pipes) as child:
        assert child.stdout.readline() == b"sending\n"
        board = emulator.boards[0]
        assert (board.chip.number(TX, "hardwaregain"), board.silent) == (-40, False)
        child.send_signal(signal.SIGTSTP)  # Ctrl-Z must not freeze it, or this would hang
        if ending.startswith("SIG"):
            child.send_signal(getattr(signal, ending))
            child.wait()
        child.communicate(f"{ending}\n".encode())
    assert (child.returncode, board.silent, board.chip.number(TX_LO, "powerdown")) == (
        status,
        True,
        1,
    )


def test_a_transmitter_is_refused_where_no_signal_could_silence_it(emulator):
    with ThreadPoolExecutor() as pool, pytest.raises(InputError, match="main thread"):
        pool.submit(Pluto, settings(emulator)).result()


def test_ctrl_c_cannot_hide_that_a_radio_may_be_transmitting(emulator, monkeypatch):
    radio = Pluto(settings(emulator))
    monkeypatch.setattr(radio, "_make_safe", lambda _: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(RadioError, match="unplug it"):
        radio.close()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize(
    "iio",
    [None, SimpleNamespace(version=(1, 0, ""), Buffer=object)],
    ids=["missing", "version 1"],
)
def test_a_missing_or_mismatched_libiio_gives_the_install_step(monkeypatch, iio):
    monkeypatch.setitem(sys.modules, "iio", iio)
    with pytest.raises(InputError, match=r"apt install libiio0.*pylibiio>=0.25,<1"):
        loader.load()


def test_the_self_test_sends_only_when_given_a_frequency(emulator, semlink, monkeypatch):
    write, written = Chip.write, []
    monkeypatch.setattr(Chip, "write", lambda *call: (written.append(call[1:]), write(*call)))
    status, output, _ = semlink("radio", "check", *emulator.uris)
    assert (status, [line.split()[0] for line in output.splitlines()]) == (
        0,
        ["ok"] * 5 + ["skipped"],
    )
    assert ((PHY, TX_LO, "powerdown"), "0") not in written
    status, output, _ = semlink("radio", "check", *emulator.uris, "--frequency", "915e6")
    assert (status, output.count("ok "), emulator.boards[0].silent) == (0, 6, True)
    assert ((PHY, TX_LO, "powerdown"), "0") in written


def test_the_self_test_says_what_to_do_about_a_failure(emulator, semlink):
    emulator.boards[0].faults = {1: "short-read", 9: "overflow"}
    status, output, _ = semlink("radio", "check", *emulator.uris)
    assert (status, output.count("failed")) == (1, 2)
    assert all(advice in output for advice in ("restart the Pluto", "no hub"))
    assert (
        semlink("radio", "check", "ip:")[0] == semlink("radio", "emulate", "--fault", "x")[0] == 2
    )


@pytest.mark.skipif("SEMLINK_TEST_URI" not in os.environ, reason="no radio is named")
def test_the_named_radio_passes_the_self_test():
    frequency_hz = float(os.environ.get("SEMLINK_TEST_FREQUENCY_HZ", 0))
    named = PlutoSettings(uri=os.environ["SEMLINK_TEST_URI"], frequency_hz=frequency_hz or QUIET_HZ)
    checks = list(check_radio(named, transmit=bool(frequency_hz)))
    assert [one for one in checks if one.outcome == "failed"] == []


@pytest.mark.parametrize(("share", "outcome"), [(1.0, "ok"), (0.8, "failed")])
def test_a_real_radio_must_deliver_its_sample_rate(emulator, monkeypatch, share, outcome):
    needed_s = check._READ * check._READS / 4e6
    clock = SimpleNamespace(perf_counter=iter([0, needed_s / share]).__next__)
    monkeypatch.setattr(check, "time", clock)
    monkeypatch.setattr(check.Pluto, "emulated", property(lambda _: False, lambda *_: None), False)
    found = {one.name: one.outcome for one in check_radio(settings(emulator), transmit=False)}
    assert found["sustained rate"] == outcome
