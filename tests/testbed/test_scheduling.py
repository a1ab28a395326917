import csv
import json
import re
import tomllib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

from semlink.phy import Impairments, SoftwareSettings
from semlink.phy.radio.link import RadioLink
from semlink.phy.radio.loop import SteeredLoop, open_radio
from semlink.phy.radio.software import SoftwareRadio
from semlink.scheduler import Drgo, DrgoSettings
from semlink.testbed import load_experiment, run
from semlink.testbed.catalogue import EXAMPLE_CAPTURE
from semlink.testbed.scheduling import figures, loop

EXAMPLE = Path(__file__).parents[2] / "examples" / "scheduler.toml"
SMALL = ["data.limit=256", "sweep.k=[8, 32]", "scheduler.frames=12", "scheduler.updates=20"]


def lines(path):
    return list(csv.DictReader(path.open()))


def scheduled(folder, *overrides):
    return run(load_experiment(EXAMPLE, [*SMALL, *overrides]), folder)


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr("semlink.testbed.scheduling.report.write_page", lambda *_: None)


def test_evaluate_writes_each_policy_beside_the_optimum(semlink, tmp_path):
    command = "schedule", "evaluate", "--users", 7, "--scenarios", 50, "--seed", 3, "--out", "out"
    status, printed, _ = semlink(*command)
    rows = {row["policy"]: row for row in lines(tmp_path / "out/schedule.csv")}
    ratios = [float(row["energy_vs_optimum"]) for row in rows.values()]
    assert (status, list(rows)) == (0, ["optimum", "ddpg-ei", "fixed", "random"])
    assert ratios == sorted(ratios)
    assert ratios[0] == 1
    assert ratios[-1] > 10 * ratios[1]
    assert float(rows["optimum"]["delay_s"]) == pytest.approx(0.05)
    assert float(rows["fixed"]["violation_rate"]) == 0 < float(rows["fixed"]["unserved_rate"])
    assert "Unserved %" in printed
    assert semlink(*command)[0] == 2


def test_a_trained_policy_is_judged_on_its_own_system(semlink, tmp_path):
    (tmp_path / "s.toml").write_text(
        "system.max_gap = 0.3\ntraining = { updates = 2, users = [40] }"
    )
    assert semlink("schedule", "train", "s.toml", "--out", "mine")[0] == 0
    assert semlink("schedule", "evaluate", "--policy", "mine", "--scenarios", 2)[0] == 0
    conditions = json.loads((tmp_path / "runs/schedule/schedule.json").read_text())
    assert conditions["system"]["max_gap"] == 0.3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("evaluate --users 0", "system.users = 0"),
        ("evaluate --users 10000", "2,000,000"),
        ("evaluate --set system.bandwith_hz=1", "did you mean bandwidth_hz"),
        ("evaluate --set system.max_gap=0.3", "semlink schedule train"),
        ("evaluate --policy nowhere", "no policy.json"),
        ("train --set system.max_gap=0.01", "the best that can be reached"),
        ("train --set system.kind=measured --set system.table=none", "cannot read the table"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(semlink, tmp_path, arguments, cause):
    status, _, told = semlink("schedule", *arguments.split())
    assert (status, cause in told, list(tmp_path.iterdir())) == (2, True, [])


def test_figures_come_with_their_points(semlink, tmp_path):
    for number in (4, 7):
        assert semlink("schedule", "figure", number, "--scenarios", 3, "--out", "out")[0] == 0
        assert (tmp_path / f"out/figures/figure-{number}.pdf").exists()
    points = [row for row in lines(tmp_path / "out/figure-7.csv") if "charges" in row["panel"]]
    best, ours = (
        np.array([float(row["y"]) for row in points if row["curve"] == name])
        for name in ("optimum", "ddpg-ei")
    )
    assert len(best) == 7
    assert (best <= ours).all()


def test_the_learning_curves_give_every_learner_as_many_steps(tmp_path, monkeypatch):
    pytest.importorskip("stable_baselines3")
    monkeypatch.setattr(figures, "_plot", lambda *_: None)
    figures.draw(5, tmp_path, ["training={ updates = 2, users = [100] }"], scenarios=2)
    last = {row["curve"]: int(row["x"]) for row in lines(tmp_path / "figure-5.csv")}
    assert set(last) == {"ddpg-ei", "ddpg", "a2c", "optimum", "fixed", "random"}
    assert 0 <= last["ddpg"] - last["ddpg-ei"] < 16 > last["a2c"] - last["ddpg-ei"] >= 0


def test_what_measure_prints_is_a_system(semlink, sample, tmp_path):
    images, labels = sample.images[:64, 0, ::4, ::4].numpy(), sample.labels[:64].numpy()
    np.savez(tmp_path / "data.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    status, printed, _ = semlink("schedule", "measure", "data.npz", "--updates", 2)
    system = Drgo(DrgoSettings(**tomllib.loads(printed)["system"], max_gap=1.0))
    assert (status, system.bits.tolist()) == (0, [pytest.approx(16 * 8)])


def test_the_loop_holds_its_target_for_less_than_a_fixed_choice(tmp_path):
    sizes = "scheduler.frames=400", "scheduler.frame_images=32", "scheduler.updates=600"
    link = "link={ channel = 'awgn' }", "scheduler.shadowing_db=8", "scheduler.target_accuracy=0.88"
    finished = scheduled(tmp_path, *sizes, *link, "data.limit=1000")
    ours, fixed = lines(tmp_path / "schedule.csv")
    assert finished.rows[0].accuracy == pytest.approx(0.88, abs=0.02)
    assert finished.rows[1].accuracy == pytest.approx(finished.rows[0].accuracy, abs=0.01)
    assert float(fixed["energy_j"]) > 1.3 * float(ours["energy_j"])
    frames = [row for row in lines(tmp_path / "frames.csv") if row["policy"] == "ddpg-ei"]
    joules = [10 ** (float(row["power_dbm"]) / 10 - 3) * 32e-6 * int(row["k"]) for row in frames]
    assert sum(joules) == pytest.approx(float(ours["energy_j"]), rel=1e-4, abs=0)
    assert "figures/schedule.png" in (tmp_path / "report.html").read_text()


def test_a_choice_knows_only_earlier_frames(tmp_path, monkeypatch, no_page):
    def powers(name, later_db):
        fades = np.r_[np.zeros(6), np.full(6, later_db)]
        monkeypatch.setattr("semlink.testbed.scheduling.run.slow_fades_db", lambda *_: fades)
        scheduled(tmp_path / name, "link={ channel = 'awgn' }", "scheduler.compare=false")
        return [float(row["snr_db"]) for row in lines(tmp_path / name / "frames.csv")]

    steady, faded = powers("steady", 0), powers("faded", -10)
    assert steady[:7] == faded[:7]
    assert faded[7] > steady[7] + 5


def test_on_a_pluto_it_sets_the_gain_within_the_ceiling(tmp_path, emulator, no_page):
    link = f"kind = 'pluto', uri = '{emulator.uris[0]}', frequency_hz = 915e6, max_tx_gain_db = -45"
    finished = scheduled(tmp_path, f"link={{ {link} }}", "scheduler.target_accuracy=0.85")
    columns = "snr_db", "fade_db", "measured_snr_db", "tx_gain_db"
    rows = [row for row in lines(tmp_path / "frames.csv") if not row["fault"]]
    power_db, fade_db, heard_db, gain_db = np.array(
        [[row[c] for c in columns] for row in rows], float
    ).T
    assert gain_db.max() <= -45
    assert np.corrcoef(gain_db, heard_db)[0, 1] > 0.9
    assert np.median(abs(power_db + fade_db - heard_db)) < 0.7
    assert any("ceiling limits the power" in note for note in finished.record.notes)
    assert finished.rows[0].radio == "emulated"
    assert emulator.boards[0].silent


@pytest.mark.parametrize("path_loss_db", [0, 90])
def test_power_stays_true_where_no_gain_gives_the_reference_snr(path_loss_db):
    impairments = Impairments(path_loss_db=path_loss_db)
    settings = SoftwareSettings(impairments=impairments, sample_rate_hz=2e6)
    with closing(open_radio(settings)) as radio:
        link = RadioLink(settings, steered := SteeredLoop(radio, settings))
        link.transmit(torch.ones(64, 32, dtype=torch.complex64), -2)
    assert link.frames[0].heard.snr_db == pytest.approx(-2, abs=0.7)
    assert (steered.highest_snr_db < 5) == (path_loss_db == 90)


def test_a_ceiling_that_is_too_low_is_reported_with_the_best(tmp_path, no_page):
    ceiling = "link.max_tx_gain_db=-62", "link.tx_gain_db=-75", "scheduler.target_accuracy=0.8"
    notes = "; ".join(scheduled(tmp_path, *ceiling).record.notes)
    assert "80.0% cannot be met" in notes
    assert float(re.search(r"what gives (\S+) dB", notes)[1]) == pytest.approx(-2.6, abs=0.7)


def test_an_interrupted_loop_closes_the_radio_and_keeps_its_frames(tmp_path, monkeypatch):
    closed = []
    monkeypatch.setattr(SoftwareRadio, "close", lambda radio: closed.append(radio.repeating))

    def interrupt(task, done, total, note=""):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(load_experiment(EXAMPLE, SMALL), tmp_path, progress=interrupt)
    assert (closed, len(lines(tmp_path / "frames.csv"))) == ([None], 3)


def test_it_runs_and_learns_on_a_trace(tmp_path, no_page):
    link = f"link={{ kind = 'trace', capture = '{EXAMPLE_CAPTURE}' }}"
    changes = "sweep.snr_db=[-15, 10]", "scheduler.target_accuracy=0.7", "scheduler.learn=true"
    finished = scheduled(tmp_path, link, *changes, "scheduler.compare=false")
    assert len({row["snr_db"] for row in lines(tmp_path / "frames.csv")}) > 1
    assert finished.rows[0].accuracy > 0.4


def test_a_target_out_of_reach_is_reported_with_the_best(tmp_path, no_page):
    finished = scheduled(tmp_path, "link={ channel = 'awgn' }", "scheduler.target_accuracy=0.99")
    assert "did NOT hold" in finished.record.notes[0]
    assert "the best that can be reached is 92.0%" in finished.record.notes[1]
    assert {row["snr_db"] for row in lines(tmp_path / "frames.csv")} == {"30.0"}


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("sweep.k=[8, 307]", "covers only 2 to 64"),
        ("scheduler.frame_images=2000", "lower frame_images"),
        ("link.record=true", "cannot record"),
        ("scheme.0.kind=bpg", "one pair"),
        ("scheduler.target_accuracy=90", "target_accuracy = 90"),
    ],
)
def test_what_cannot_be_scheduled_is_refused(semlink, monkeypatch, override, cause):
    monkeypatch.delattr(loop, "Sender")
    status, _, told = semlink("run", EXAMPLE, "--set", override)
    assert (status, cause in told) == (2, True)
