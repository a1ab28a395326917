import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from semlink.scheduler import (
    AccuracyTable,
    Drgo,
    DrgoSettings,
    Fading,
    Measured,
    MeasuredSettings,
    Recipe,
    ScheduleError,
    open_policy,
    train,
)
from semlink.scheduler.baselines import learned_scheduler
from semlink.scheduler.ddpg import Learning, OuNoise
from semlink.scheduler.evaluation import Judge
from semlink.scheduler.link_model import LinkModel
from semlink.scheduler.tracker import Tracker


def system_of(kind, **keys):
    if kind == "measured":
        return Measured(MeasuredSettings(**keys))
    return Drgo(DrgoSettings(kind=kind, **keys))


@pytest.mark.parametrize("users", [10, 23, 50])
@pytest.mark.parametrize("kind", ["inference", "training", "measured"])
def test_bundled_policies_are_near_the_optimum(kind, users):
    system = system_of(kind, users=users)
    score = Judge(system, 3000 // users).score("", open_policy(system))
    assert 1 <= score.energy_vs_optimum < (1.1 if kind == "measured" else 1.05)
    assert score.violation_rate <= 0.01


@settings(max_examples=25)
@given(
    st.sampled_from(["inference", "measured"]),
    st.lists(st.floats(0, 1e-6), min_size=1, max_size=40),
    st.integers(2, 500),
)
def test_any_decision_is_within_the_limits(kind, reports, budget):
    keys = {"channel_uses": budget} if kind == "measured" else {"bandwidth_hz": 1e3 * budget}
    system = system_of(kind, **keys)
    served, power_w, resource, _ = open_policy(system)(np.array(reports))
    assert resource.sum() <= system.budget * (1 + 1e-12)
    assert ((power_w >= 0) & (power_w <= 0.01)).all()
    assert kind != "measured" or set(resource[served]) <= set(range(2, 65))


def test_users_order_does_not_matter():
    system = Drgo()
    policy, reports = open_policy(system), system.scenarios(1, np.random.default_rng(0))[1][0]
    assert policy(reports[::-1]).power_w[::-1] == pytest.approx(policy(reports).power_w, rel=1e-4)
    with pytest.raises(ScheduleError, match="not decibels"):
        policy(10 * np.log10(reports))


def test_training_learns_without_the_optimum(monkeypatch):
    system = Drgo()
    judge, ratios = Judge(system, 200), []
    monkeypatch.delattr(Drgo, "_solve")
    monkeypatch.setattr(system, "optimum", None)

    def watch(done, policy):
        if done in (0, 800):
            ratios.append(judge.score("", policy).energy_vs_optimum)

    train(system, Recipe(updates=800, users=(10,)), watch=watch)
    assert ratios[0] > 5
    assert ratios[1] < 1.5


def test_a_seed_fixes_a_policy_and_its_folder_restores_it(tmp_path):
    system = system_of("measured", fading=Fading(correlation=0.99, report_delay=1))
    state, recipe = torch.get_rng_state(), Recipe(updates=3, users=(40,))
    one, same, other = (train(system, recipe, seed) for seed in (1, 1, 2))
    assert torch.equal(state, torch.get_rng_state())
    weights = [policy.files()["actor.safetensors"] for policy in (one, same, other)]
    assert weights[0] == weights[1] != weights[2]
    for name, content in one.files().items():
        (tmp_path / name).write_bytes(content)
    reports = system.scenarios(3, np.random.default_rng(0))[1]
    np.testing.assert_array_equal(open_policy(system, tmp_path)(reports), one(reports))
    with pytest.raises(ScheduleError, match=r"trained with target_accuracy = 0\.88, not 0\.8;"):
        open_policy(system_of("measured", target_accuracy=0.8), tmp_path)
    (tmp_path / "actor.safetensors").write_bytes(weights[2])
    with pytest.raises(ScheduleError, match="damaged"):
        open_policy(system, tmp_path)
    (tmp_path / "policy.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(ScheduleError, match="later semlink"):
        open_policy(system, tmp_path)


def test_noise_is_ornstein_uhlenbeck_and_targets_follow_slowly():
    noise = OuNoise((40_000,), torch.Generator().manual_seed(0))
    first, second = noise(), noise()
    moments = [float(value) for value in (second.mean(), second.var(), (first * second).mean())]
    assert moments == pytest.approx([0, 1, 0.85], abs=0.03)
    learning = Learning(torch.nn.Linear(1, 1, bias=False), rate=0.5, tau=0.1)
    before = learning.network.weight.item()
    learning.descend(learning.network.weight.sum(), 1)
    assert learning.target.weight.item() == pytest.approx(before - 0.05, abs=1e-5)


@pytest.mark.parametrize("name", ["ddpg", "a2c"])
def test_the_learned_baselines_get_their_steps_and_learn(name):
    pytest.importorskip("stable_baselines3")
    system = Drgo(DrgoSettings(users=1))
    judge, seen = Judge(system, 100), []
    learned_scheduler(
        name, system, 1600, watch=lambda steps, one: seen.append((steps, judge.score("", one)))
    )
    assert seen[-1][0] == 1600
    assert min(score.energy_j for _, score in seen[10:]) < seen[0][1].energy_j


def link_model(floor_db=-math.inf):
    fading = Fading(correlation=0.995, shadowing_db=0, report_delay=1)
    table = AccuracyTable.read("fashion-mnist")
    return LinkModel(table, (8, 32), (8, 32), (-20, 30), fading, floor_db)


def test_the_best_fixed_choice_is_the_tables_edge_without_fading():
    model = link_model()
    row, power_db = model.best_fixed(np.zeros(1), 0.88)
    assert (row, power_db) == (0, pytest.approx(model.table.least_snr_db([8], 0.88)[0], abs=0.05))


@pytest.mark.parametrize("learn", [False, True])
def test_only_learning_makes_up_for_a_table_that_flatters(learn):
    model, reached = link_model(), []
    tracker = Tracker(model, 0.85, updates=300, learn=learn)
    for _ in range(400):
        row, power_db = tracker.choose()
        reached.append(float(model.accuracy(row, power_db - 4)))
        tracker.hear(power_db, reached[-1])
    assert (np.mean(reached[-100:]) > 0.84) == learn


def test_power_climbs_to_its_limit_while_nothing_is_heard():
    tracker, powers_db = Tracker(link_model(-7.5), 0.85, updates=1), []
    for _ in range(30):
        powers_db.append(tracker.choose()[1])
        tracker.hear(None, 0)
    assert powers_db == sorted(powers_db)
    assert powers_db[0] < powers_db[-1] == 30
