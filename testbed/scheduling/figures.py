"""The DRGO paper's Figures 3 to 9, with the optimum and the corrected bounds added."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from semlink.phy.errors import InputError
from semlink.scheduler import baselines, bounds
from semlink.scheduler.channels import Array
from semlink.scheduler.evaluation import Judge, Score, check_size, evaluate, make_system
from semlink.semantic.progress import Progress, silent
from semlink.testbed.results import write_table
from semlink.testbed.scheduling.cell import Study, load_study, output

_SIGMAS = np.linspace(0.01, 1, 100)
_SIGMA, _ROUNDS = "Distortion σ", 100
_SWEEPS = {
    "max_power_dbm": ("Maximum power (dBm)", (0, 5, 10, 15, 20)),
    "users": ("Users", (2, 5, 10, 20, 30, 40, 50)),
}
_ENERGY, _OUTAGES = "Energy with outage charges (J)", "Share of users in outage"

_Cases = dict[str, dict[str, tuple[float, ...]]]
_BOUNDS: dict[int, tuple[str, Sequence[Callable[..., Array]], _Cases]] = {
    3: (
        f"Loss gap after {_ROUNDS} rounds",
        (bounds.printed_training_bound, bounds.training_bound),
        {
            "by L, η = 0.01": {f"L = {x:g}": (x, 0.01, _ROUNDS) for x in (10, 17, 25, 32.5, 40)},
            "by η, L = 25": {f"η = {x:g}": (25, x, _ROUNDS) for x in (0.001, 0.01, 0.02, 0.04)},
        },
    ),
    4: (
        "Inference gap",
        (bounds.printed_inference_bound, bounds.inference_bound),
        {
            "by W, p = 0.9": {f"W = {x:g}": (x, 0.9) for x in (0.15, 0.3, 0.5, 0.75, 1)},
            "by p, W = 0.15": {f"p = {x:g}": (0.15, x) for x in (0.6, 0.7, 0.8, 0.9, 0.99)},
        },
    ),
}


class Point(NamedTuple):
    panel: str
    curve: str
    x: float
    y: float | None


def draw(
    number: int,
    out: str | Path | None = None,
    overrides: Sequence[str] = (),
    *,
    scenarios: int = 300,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Path:
    """Write `figures/figure-N.png` and `.pdf`, and `figure-N.csv`. Returns the first."""
    if number < 5 and overrides:
        raise InputError(f"figure {number} is of the bounds alone, and takes no --set")
    kind = "inference" if number in (6, 7) else "training"
    study, name = load_study(None, [f"system.kind={kind}", *overrides]), f"figure-{number}"
    check_size(max(study.system.users, *_SWEEPS["users"][1]), scenarios)
    with output(out, name, (f"{name}.csv", f"figures/{name}.png"), overwrite) as folder:
        if number < 5:
            label, points = _SIGMA, _bounds(number)
        elif number == 5:
            label, points = "Environment steps", _learning(study, scenarios, seed, progress)
        else:
            key = "users" if number % 2 else "max_power_dbm"
            label, points = _SWEEPS[key][0], _sweep(study, key, scenarios, seed, progress)
        found = list(points)
        write_table(folder / f"{name}.csv", Point._fields, found)
        _plot(found, label, folder, name)
    return folder / "figures" / f"{name}.png"


def _bounds(number: int) -> Iterator[Point]:
    what, forms, cases = _BOUNDS[number]
    for form, bound in zip(("as printed", "corrected"), forms, strict=True):
        for title, curves in cases.items():
            for curve, values in curves.items():
                for sigma, gap in zip(_SIGMAS, bound(_SIGMAS**2, *values), strict=True):
                    yield Point(f"{what} {title}, {form}", curve, round(sigma, 6), gap)


def _learning(study: Study, scenarios: int, seed: int, progress: Progress) -> Iterator[Point]:
    baselines.require_learners()
    from semlink.scheduler.policy import Policy
    from semlink.scheduler.training import train

    system, updates = make_system(study.system), study.training.updates
    judge, scores = Judge(system, scenarios, seed), list[tuple[int, Score]]()

    def watch(done: int, policy: Policy) -> None:
        progress("ddpg-ei", done, updates)
        if done in (0, updates) or done % 100 == 0:
            scores.append((policy.card.steps, judge.score("ddpg-ei", policy)))

    steps = train(system, study.training, seed, watch).card.steps
    for name in baselines.LEARNERS:

        def see(done: int, scheduler: baselines.Scheduler, name: str = name) -> None:
            progress(name, min(done, steps), steps)
            scores.append((done, judge.score(name, scheduler)))

        baselines.learned_scheduler(name, system, steps, seed, see)
    for name, scheduler in {"optimum": None, **judge.simple_schedulers()}.items():
        level = judge.score(name, scheduler)
        scores += [(0, level), (steps, level)]
    for done, score in scores:
        yield Point(_ENERGY, score.policy, done, score.energy_j)
        yield Point(_OUTAGES, score.policy, done, score.outage_rate)


def _sweep(
    study: Study, key: str, scenarios: int, seed: int, progress: Progress
) -> Iterator[Point]:
    from semlink.scheduler.policy import open_policy

    values = _SWEEPS[key][1]
    for done, value in enumerate(values):
        progress("points", done, len(values))
        system = make_system(study.system.model_copy(update={key: value}))
        for score in evaluate(system, {"ddpg-ei": open_policy(system)}, scenarios, seed):
            yield Point("Mean delay (s)", score.policy, value, score.delay_s)
            yield Point(_ENERGY, score.policy, value, score.energy_j)
            yield Point("Energy spent (J)", score.policy, value, score.spent_j)
            yield Point(_OUTAGES, score.policy, value, score.outage_rate)


def _plot(points: list[Point], label: str, folder: Path, name: str) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogFormatter

    from semlink.testbed.report.style import WIDTH_IN, look, save, styled

    panels: dict[str, dict[str, list[tuple[float, float | None]]]] = defaultdict(dict)
    for panel, curve, x, y in points:
        panels[panel].setdefault(curve, []).append((x, y))
    with styled():
        figure = Figure((WIDTH_IN, 1.25 * len(panels) + 0.3))
        grid = figure.subplots(len(panels) // 2, 2, squeeze=False).ravel()
        for axes, (title, curves) in zip(grid, panels.items(), strict=True):
            for index, (curve, own) in enumerate(curves.items()):
                style = look(index, curve == "ddpg-ei" and label != "Environment steps")
                axes.plot(
                    *np.array(own, float).T, label=curve, markevery=len(own) // 12 + 1, **style
                )
            axes.set(title=title, xlabel=label)
            if "(J)" in title:  # the style has no mathematical text, which the default labels use
                axes.set_yscale("log")
                axes.yaxis.set(major_formatter=LogFormatter(), minor_formatter=LogFormatter())
            if label == _SIGMA:
                axes.legend()
        if label != _SIGMA:
            figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=6)
        save(figure, folder, name)
