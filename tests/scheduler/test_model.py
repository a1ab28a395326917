import itertools
import math

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

from semlink.scheduler import (
    AccuracyTable,
    CellEnv,
    Decision,
    Drgo,
    DrgoSettings,
    Fading,
    Measured,
    MeasuredSettings,
    ScheduleError,
    bounds,
    hessian_extremes,
    measure_compression,
)
from semlink.scheduler.channels import Channels, path_loss_db
from semlink.scheduler.evaluation import Judge

HEADER = "scheme,k,snr_db,accuracy\n"
LINES = "a,2,0,0.2\na,2,10,0.8\na,8,0,0.6\na,8,10,0.9\n"


def draws(system, count):
    return system.scenarios(count, np.random.default_rng(0))[0]


def test_gains_follow_the_path_loss_shadowing_and_rayleigh_laws():
    assert path_loss_db(np.array([1000, 100])) == pytest.approx([128.1, 90.5])
    random, ones = np.random.default_rng(0), np.ones(20_000)
    faded = Channels(Fading(shadowing_db=0), ones, random).step()[0]
    shadowed = Channels(Fading(rayleigh=False), ones, random).step()[0]
    assert stats.kstest(faded, "expon").pvalue > 0.01
    assert stats.kstest(10 * np.log10(shadowed) / 8, "norm").pvalue > 0.01


def test_fading_is_correlated_and_reports_are_late_and_noisy():
    fading = Fading(correlation=0.8, shadowing_db=0, report_delay=2, report_noise_db=1.5)
    channels = Channels(fading, np.ones(40_000), np.random.default_rng(0))
    (first, _), (second, _), (_, report) = (channels.step() for _ in range(3))
    assert np.corrcoef(first, second)[0, 1] == pytest.approx(0.8**2, abs=0.02)
    assert np.std(10 * np.log10(report / first)) == pytest.approx(1.5, abs=0.03)


def test_time_and_energy_are_shannons_and_outages_are_charged():
    system = Drgo(DrgoSettings(users=4))
    noise_w = 10**-20.4 * 1e5
    gains = np.array([3, 0.03, 3, 3]) * noise_w / 1e-3  # SNR 3: two bits a second and hertz
    served, rows = np.array([True, True, True, False]), np.array([9, 9, 8, 9])
    outcome = system.outcome(gains, Decision(served, np.full(4, 1e-3), np.full(4, 1e5), rows))
    seconds = 384 / 3072 * 24_528 / 2e5
    assert outcome.airtime_s[[0, 1, 3]] == pytest.approx([seconds, 0.05, 0])
    assert outcome.violated.tolist() == [False, True, True, False]  # late; too distorted
    assert outcome.energy_j[[0, 1, 3]] == pytest.approx([1e-3 * seconds, 5e-5 + 5e-4, 5e-4])


@pytest.mark.parametrize(("power_w", "width_hz"), [(0.011, 1e5), (1e-3, 6e5), (math.nan, 1e5)])
def test_a_decision_beyond_the_limits_is_refused(power_w, width_hz):
    decision = Decision(
        np.ones(2, bool), np.full(2, power_w), np.full(2, width_hz), np.zeros(2, int)
    )
    with pytest.raises(ScheduleError):
        Drgo().outcome(np.ones(2), decision)


def test_distortions_add_and_pool():
    assert bounds.total_variance(0.06, 0.01, 1e-4) == pytest.approx(0.0701)
    assert bounds.pooled_variance([0.1, 0.4], [300, 100]) == pytest.approx(0.175)


def test_the_printed_bounds_have_the_faults_that_the_corrected_lack():
    sigmas = np.linspace(0.01, 3, 3000)
    printed = bounds.printed_inference_bound(sigmas**2, 0.15, 0.9)
    assert sigmas[printed.argmax()] == pytest.approx(0.15 / math.sqrt(2), abs=1e-3)
    assert printed.max() > 1 > 0.25 > printed[-1]
    assert bounds.printed_training_bound(0.04, 10, 0.1, 3) == pytest.approx(3 * -0.05 * 4)
    assert (np.diff(bounds.inference_bound(sigmas**2, 0.15, 0.9)) > 0).all()
    tail = integrate.quad(stats.norm(scale=0.2).pdf, 0.15, np.inf)[0]
    assert bounds.inference_bound(0.04, 0.15, 0.9) == pytest.approx(0.9 * tail)
    for kind in ("inference", "training"):  # so, as printed, the noisiest row passes
        assert Drgo(DrgoSettings(kind=kind, bound="printed", max_gap=0.4)).admissible[0]
    assert Drgo(DrgoSettings(kind="training")).admissible.argmax() == 6


@pytest.mark.parametrize("rounds", [1, 10, 2000])
def test_the_training_bound_holds_for_descent_with_the_worst_gradient_error(rounds):
    convexity, smoothness, step, sigma, weight = 2.0, 20.0, 0.02, 0.1, 0.0
    for _ in range(rounds):
        weight -= step * (convexity * weight - smoothness * sigma)
    loss, bound = convexity * weight**2 / 2, bounds.training_bound(0.01, 20, step, rounds, 2)
    assert loss <= bound * (1 + 1e-9)
    assert rounds < 2000 or loss == pytest.approx(bound)


def general_solver(system, gains):
    """SLSQP over the powers and bandwidths of every set of users; in charges."""
    bits, best = system.bits[system.admissible].min(), len(gains) * system.settings.outage_factor
    for served in itertools.product([False, True], repeat=len(gains)):
        own = gains[list(served)]

        def time(x, own=own):
            power, width = np.exp(x).reshape(2, -1)
            snr = own * power * 0.01 / (width * system.budget * 10**-20.4)
            return bits / (width * system.budget * np.log2(1 + snr)) / 0.05

        def spare(x, own=own):
            return np.r_[-np.log(time(x)), 1 - np.exp(x[len(own) :]).sum()]

        if len(own):
            found = optimize.minimize(
                lambda x, own=own: np.log(np.exp(x[: len(own)]) @ time(x)),
                np.repeat([0, -np.log(len(own))], len(own)),
                method="SLSQP",
                bounds=[(-25, 0)] * 2 * len(own),
                constraints={"type": "ineq", "fun": spare},
                options={"ftol": 1e-12, "maxiter": 200},
            )
            if spare(found.x).min() > -1e-8:
                charges = (len(gains) - len(own)) * system.settings.outage_factor
                best = min(best, math.exp(found.fun) + charges)
    return best


@pytest.mark.parametrize(("bandwidth_hz", "factor"), [(1e6, 1), (4e4, 1), (3e4, 20)])
def test_the_optimum_agrees_with_a_general_solver(bandwidth_hz, factor):
    system = Drgo(DrgoSettings(users=3, bandwidth_hz=bandwidth_hz, outage_factor=factor))
    gains = draws(system, 6)
    outcome = system.outcome(gains, system.optimum(gains))
    assert not outcome.violated.any()
    assert bandwidth_hz == 1e6 or 0 < outcome.unserved.mean() < 1
    expected = [general_solver(system, own) for own in gains]
    assert outcome.energy_j.sum(1) / 5e-4 == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("budget", [5, 11, 100])
def test_the_measured_optimum_agrees_with_brute_force(budget):
    table = AccuracyTable([2, 8], [-10, 0, 10], [[0.1, 0.5, 0.9], [0.4, 0.88, 0.92]])
    settings = MeasuredSettings(users=3, channel_uses=budget, target_accuracy=0.8, max_power_dbm=0)
    system, noise_w = Measured(settings, table), 10**-20.4 * 180e3
    edges = {k: optimize.brentq(lambda db, k=k: table(k, db) - 0.8, -10, 10) for k in range(2, 9)}

    def cost(k, gain):
        power_w = 10 ** (edges[k] / 10) * noise_w / gain if k else math.inf
        return power_w * k / 180e3 if power_w <= 1e-3 else 1e-3 * 8 / 180e3

    choices = [ks for ks in itertools.product([0, *edges], repeat=3) if sum(ks) <= budget]
    gains = draws(system, 20)
    outcome = system.outcome(gains, system.optimum(gains))
    expected = [min(sum(map(cost, ks, own)) for ks in choices) for own in gains]
    assert not outcome.violated.any()
    assert outcome.energy_j.sum(1) == pytest.approx(expected, rel=1e-6, abs=0)


def test_no_policy_gains_by_serving_fewer_and_charges_do_not_dilute_the_ratio():
    system = Drgo(DrgoSettings(users=5, max_power_dbm=-10))
    judge = Judge(system, 40)

    def dropping(reports):
        best = system.optimum(reports)
        return best._replace(served=best.served & (best.power_w < best.power_w.max(1)[:, None]))

    def wasteful(reports):
        best = system.optimum(reports)
        return best._replace(power_w=np.full_like(reports, system.max_power_w))

    best, dropped, wasted = (judge.score("", one) for one in (None, dropping, wasteful))
    assert best.unserved_rate > 0.1
    assert dropped.spent_j < best.spent_j
    assert dropped.energy_j > best.energy_j
    assert wasted.energy_vs_optimum == pytest.approx(wasted.spent_j / best.spent_j)


def test_a_target_that_cannot_be_met_names_the_best():
    with pytest.raises(ScheduleError, match=r"best that can be reached is 0\.92\d\d, at k = "):
        Measured(MeasuredSettings(target_accuracy=0.95))
    best = 0.9 * stats.norm.sf(0.15 / math.sqrt(0.0151))
    with pytest.raises(ScheduleError, match=f"is {best:.4g}, at dimension 1536"):
        Drgo(DrgoSettings(max_gap=0.05))


@pytest.mark.filterwarnings("ignore:.*render")
@pytest.mark.parametrize("fading", [Fading(), Fading(correlation=0.9, report_delay=1)])
@pytest.mark.parametrize("kind", ["inference", "training", "measured"])
def test_environments_pass_the_checker_and_pay_what_the_system_charges(kind, fading):
    system = (
        Measured(MeasuredSettings(fading=fading, channel_uses=15))
        if kind == "measured"
        else Drgo(DrgoSettings(kind=kind, fading=fading))
    )
    for power in ("db", "snr"):
        check_env(env := CellEnv(system, 3, power))
    env.reset(seed=1)
    steps = [env.step(system.optimum(env.reports)) for _ in range(3)]
    assert [step[3] for step in steps] == [False, False, True]
    assert steps[0][1] == pytest.approx(-steps[0][4]["energy_j"] / 10 / system.outage_j)
    assert any(step[4]["violated"] for step in steps) == fading.uncertain


def test_a_table_is_read_as_spreadsheets_save_it_and_claims_nothing_outside(tmp_path):
    text = "\ufeff" + HEADER + LINES + "b,2,0,0.1\n,,,\n"
    (tmp_path / "results.csv").write_bytes(text.replace("\n", "\r\n").encode())
    table = AccuracyTable.read(tmp_path, "a")
    assert table([2, 4, 8, 9, 8], [5, 0, 99, 5, -1]) == pytest.approx([0.5, 0.4, 0.9, 0, 0])
    assert table.least_snr_db([2, 8], 0.85) == pytest.approx([np.inf, 25 / 3])
    with pytest.raises(ScheduleError, match="the schemes a, b"):
        AccuracyTable.read(tmp_path)


def test_a_radios_points_stand_at_their_measured_snr(tmp_path):
    path = tmp_path / "air.csv"
    path.write_text(f"{HEADER[:-1]},radio,measured_snr_db\na,2,0,0.2,real,1\na,2,20,0.8,real,11\n")
    assert AccuracyTable.read(path)(2, 6) == pytest.approx(0.5)


@given(
    st.integers(0, len(HEADER + LINES)), st.integers(0, 9), st.text(',.\n"-0189aeinf', max_size=4)
)
def test_a_damaged_table_is_refused_or_stays_in_range(tmp_path_factory, place, cut, text):
    path, whole = tmp_path_factory.getbasetemp() / "table.csv", HEADER + LINES
    path.write_text(whole[:place] + text + whole[place + cut :])
    try:
        table = AccuracyTable.read(path)
    except ScheduleError:
        return
    assert 0 <= table(4, 5) <= 1


def test_the_hessians_extremes_are_a_quadratics():
    rotation = torch.linalg.qr(torch.randn(30, 30, generator=torch.Generator().manual_seed(0)))[0]
    matrix = rotation @ torch.diag(torch.linspace(-2, 25, 30)) @ rotation.T
    weights = torch.ones(30, requires_grad=True)
    found = hessian_extremes(lambda: weights @ matrix @ weights / 2, [weights])
    assert found == pytest.approx((-2, 25), rel=1e-2)


def test_an_autoencoders_distortion_falls_with_its_dimension(sample):
    images = sample.images[:, :, ::3, ::3].numpy()
    rows = dict(measure_compression(images[:1500], images[1500:], [16, 1, 4], updates=150))
    assert (images[1500:] / 255).var(0).mean() > rows[1] > rows[4] > rows[16] > 0
