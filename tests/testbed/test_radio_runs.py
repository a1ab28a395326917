"""Whole runs on the software radio, and through pyadi-iio on emulated Plutos."""

import csv
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from threading import Event

import numpy as np
import pytest

from semlink.phy import InputError, RadioError
from semlink.phy.radio.gains import GainControl
from semlink.testbed import compare, gaps, load_experiment, receive, replay, run, transmit
from semlink.testbed.catalogue import BUNDLED

SMALL = ["data.limit=40", "sweep={ k = 128, snr_db = [4, 12] }", "scheme.1.pairs=['4qam 1/2']"]
WHOLE = [*SMALL, "data.limit=2000"]
COMMAND = [sys.executable, "-c", "from semlink.testbed.cli import main; main()"]


def pluto(uris):
    names = ("tx_uri", "rx_uri") if uris[1:] else ("uri",)
    named = [f"link.{name}={uri}" for name, uri in zip(names, uris, strict=True)]
    return ["link.kind=pluto", "link.frequency_hz=2.44e9", *named]


def experiment(*settings):
    return load_experiment(None, settings)


def options(*settings):
    return [word for setting in settings for word in ("--set", setting)]


def frames(folder):
    with (folder / "frames.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@contextmanager
def listening(settings, folder, **arguments):
    """`receive` in a thread; gives its future once it is listening."""
    ready = Event()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(
            receive, experiment(*settings), folder, progress=lambda *_: ready.set(), **arguments
        )
        future.add_done_callback(lambda _: ready.set())
        ready.wait()
        yield future


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    settings = "sweep.snr_db=[3.5, 4, 4.5, 11.5, 12, 12.5]"
    return run(experiment(*WHOLE, settings), tmp_path_factory.mktemp("simulated"))


def assert_like(finished, simulated, baseline_within=0.01):
    found = gaps(finished, simulated)
    assert [gap.row for gap in found] == finished.rows
    for row, accuracy in found:
        assert (row.radio, row.frames_lost, row.images) == ("emulated", 0, 2000)
        assert row.measured_snr_db == pytest.approx(row.snr_db, abs=0.5)
        within = baseline_within if row.pair else 0.01
        assert row.accuracy == pytest.approx(accuracy, abs=within)


def test_one_emulated_pluto_scores_as_the_simulated_link(emulator, simulated, tmp_path):
    shown = []
    settings = experiment(*WHOLE, *pluto(emulator.uris))
    finished = run(settings, tmp_path / "run", progress=lambda *call: shown.append(call[3]))
    assert_like(finished, simulated)
    assert emulator.boards[0].silent
    assert all(word in shown[-1] for word in ("emulated", "EVM", "kHz", "0 of 32 frames lost"))
    page = compare([simulated.folder, finished.folder], tmp_path / "both").read_text()
    assert all(text in page for text in ("Gap at equal", "Emulated radios %", "Offset kHz"))


def test_two_processes_with_no_side_channel_score_as_the_simulated_link(
    libiio, simulated, tmp_path, no_report
):
    serve = [*COMMAND, "radio", "emulate", "--pair"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            uris = [server.stdout.readline().split()[-1] for _ in range(2)]
            settings = [*WHOLE, *pluto(uris), "link.record=true", "link.tx_gain_db=-45"]
            with listening(settings, tmp_path / "rx") as future:
                send = [*COMMAND, "tx", BUNDLED / "demo.toml", *options(*settings)]
                assert subprocess.run(send, capture_output=True).stdout == b"Sent 32 frames.\n"
        finally:
            server.terminate()
    finished = future.result()
    # Here the noise follows the processes' timing, not the seed. In the baseline's waterfall that
    # moves the accuracy with a standard deviation of about half a point.
    assert_like(finished, simulated, baseline_within=0.025)
    assert finished.rows[0].offset_hz == pytest.approx(122e3, abs=200)
    replayed = replay(finished.folder, tmp_path / "replay")
    assert [row.accuracy for row in replayed.rows] == [row.accuracy for row in finished.rows]


def test_the_receiver_refuses_another_experiment_and_gives_up_on_silence(pair, tmp_path):
    settings = [*SMALL, *pluto(pair.uris)]
    with listening(settings, tmp_path) as future:
        transmit(experiment(*settings, "seed=1"))
    with pytest.raises(InputError, match="another experiment"):
        future.result()
    with pytest.raises(RadioError, match=r"no frame was heard in 0\.3 s"):
        receive(experiment(*settings), tmp_path, wait_s=0.3)
    assert all(board.silent for board in pair.boards)


def test_the_receiver_counts_and_names_what_it_misses(pair, tmp_path, no_report):
    settings, board = [*SMALL, "data.limit=1500", *pluto(pair.uris)], pair.boards[1]

    def inject(task, done, total, note=""):
        if done == 8:
            board.faults[board.reads + 1] = "overflow"

    with listening(settings, tmp_path) as future:
        transmit(experiment(*settings), progress=inject)
    finished, log = future.result(), frames(tmp_path)
    lost = [line for line in log if line["fault"]]
    assert (len(log), {line["fault"] for line in lost}) == (24, {"overflow"})
    assert sum(row.lost_in_radio for row in finished.rows) == sum(int(f["images"]) for f in lost)
    assert not (tmp_path / "captures").exists()


def test_faults_in_mid_run_are_counted_and_named(emulator, tmp_path, no_report):
    board, injected = emulator.boards[0], ["timeout", "disconnect", "short-read", "overflow"]

    def inject(task, done, total, note):
        if done >= 512 and injected and not board.faults:
            board.faults[board.reads + 1] = injected.pop(0)

    settings = [*SMALL, "data.limit=1024", "sweep.k=64", *pluto(emulator.uris)]
    finished = run(experiment(*settings), tmp_path, progress=inject)
    named = ["time-out", "dropped connection", "short read", "overflow"]
    assert [line["fault"] for line in frames(tmp_path) if line["fault"]] == named
    assert all(f"{name}: 1" in finished.record.notes[0] for name in named)
    assert [(row.frames, row.frames_lost) for row in finished.rows] == [(2, 1)] * 4
    labels = np.load(tmp_path / "predictions.npz")["labels"]
    assert ((labels[:512, 0] >= 0).all(), (labels[512:] == -1).all()) == (True, True)
    assert (finished.rows[0].lost_in_radio, finished.rows[0].accuracy < 0.5) == (512, True)


def test_a_radio_that_stays_away_loses_no_finished_point(emulator, semlink, tmp_path, no_report):
    board = emulator.boards[0]
    settings = [*SMALL, "sweep.snr_db=[-9, -8, -7, -6, -5]", *pluto(emulator.uris)]

    def fail(task, done, total, note):
        if "0 of 3 frames" in note:
            board.faults = dict.fromkeys(range(board.reads, board.reads + 99), "timeout")

    with pytest.raises(RadioError, match=r"time-out.*5 times in a row"):
        run(experiment(*settings), "run", progress=fail)
    status, _, errors = semlink("run", "--out", "run", *options(*settings))
    assert (status, errors.count("\n"), board.silent) == (1, 1, True)
    board.faults = {}
    settings.append("link.timeout_s=9.0")
    status, output, _ = semlink("run", "--out", "run", *options(*settings))
    assert (status, "5 of 10 frames lost (time-out: 5)" in output) == (0, True)
    assert [line["fault"] for line in frames(tmp_path / "run")] == [
        *[""] * 3,
        *["time-out"] * 5,
        *[""] * 2,
    ]


def test_an_snr_out_of_reach_is_said_and_not_claimed(tmp_path, no_report):
    settings = [*SMALL, "link={ kind = 'software' }", "sweep.snr_db=[-12, 60]"]
    finished = run(experiment(*settings), tmp_path)
    low, high = finished.rows[:2]
    assert (low.measured_snr_db, low.added_noise) == pytest.approx((-12, 0.8), rel=0.04)
    assert (30 < high.measured_snr_db < 42, high.added_noise) == (True, 0)
    assert "where 60 dB was asked for" in finished.record.notes[-1]


def test_measured_snr_is_averaged_over_frames_that_fade(tmp_path, no_report, monkeypatch):
    gains, shifts = GainControl.gains, cycle([-8, 8])

    def fading(control, snr_db):
        found = gains(control, snr_db)
        return replace(found, tx_db=found.tx_db + next(shifts))

    monkeypatch.setattr(GainControl, "too_strong", lambda *_: False)
    monkeypatch.setattr(GainControl, "follow", lambda *_: None)
    monkeypatch.setattr(GainControl, "gains", fading)
    settings = ["link={ kind = 'software' }", "data.limit=1024", "sweep={ k = 8, snr_db = 10 }"]
    finished = run(experiment(*settings, "scheme=[{kind='scgir',model='fashion-mnist'}]"), tmp_path)
    mean_db = 10 * np.log10((10**0.2 + 10**1.8) / 2)
    assert finished.rows[0].measured_snr_db == pytest.approx(mean_db, abs=0.5)
    assert "frames ranged from 2 to 18 dB" in finished.record.notes[-1]


def test_unlike_fading_is_not_compared(tmp_path, no_report):
    def rician(kind, factor):
        link = f"link={{ kind = '{kind}', channel = 'rician', k_factor_db = {factor} }}"
        return run(experiment(*SMALL, link), tmp_path / f"{kind}{factor}")

    radio = rician("software", 30)
    assert [len(gaps(radio, rician("simulated", factor))) for factor in (30, -30)] == [4, 0]


def test_a_seed_fixes_a_software_run_at_any_batch_size(tmp_path, no_report):
    first, second = (
        run(experiment(*SMALL, "link.kind=software", f"batch_size={n}"), tmp_path / str(n)).rows
        for n in (7, 500)
    )
    assert first == second


def test_without_libiio_only_plutos_are_refused(emulator, tmp_path):
    program = "import sys; sys.modules['iio'] = None; " + COMMAND[2]

    def call(*settings):
        command = [*COMMAND[:2], program, "run", *options(*SMALL, *settings)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    refused = call(*pluto(emulator.uris))
    assert (refused.returncode, "apt install libiio0" in refused.stderr) == (2, True)
    assert not list(tmp_path.iterdir())
    assert call("link.kind=software").returncode == 0
