"""The scheduler's timings, for run.py, and its other figures in docs/scheduler.md.

    python benchmarks/scheduler.py PART ...

cell KIND FOLDER    five seeds against the optimum; FOLDER keeps them
learners USERS      five seeds each of DDPG and A2C
table DATA FOLDER   the bundled table, from the last 5,000 test images
loop DATA [KEY=VALUE ...]
                    five seeds on an emulated Pluto, on the first 5,000
"""

import csv
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from measure import Job, options

from semlink.phy import Emulator
from semlink.scheduler import Recipe, make_system, open_policy, train
from semlink.scheduler.baselines import LEARNERS, learned_scheduler
from semlink.scheduler.evaluation import Judge
from semlink.testbed import load_experiment, load_split, run
from semlink.testbed.scheduling import cell as commands

SEEDS = range(5)
EXAMPLE = Path(__file__).parent.parent / "examples" / "scheduler.toml"


def system_of(kind, users):
    """Above 100 users, the budget grows with them: each has what one of 50 would."""
    settings = commands.load_study(None, [f"system.kind={kind}", f"system.users={users}"]).system
    key = "channel_uses" if kind == "measured" else "bandwidth_hz"
    grown = {key: getattr(settings, key) * users // 50} if users > 100 else {}
    return make_system(settings.model_copy(update=grown))


def judge_of(kind, users):
    return Judge(system_of(kind, users), min(2000, 20_000 // users))


def tell(scores):
    parts = []
    for name in ("energy_vs_optimum", "energy_j", "spent_j", "violation_rate", "outage_rate"):
        values = [getattr(score, name) for score in scores]
        parts.append(f"{name} {np.mean(values):.4g} ({min(values):.4g} to {max(values):.4g})")
    print(f"{scores[0].users} users, {scores[0].policy}:", ", ".join(parts), flush=True)


def cell(kind, folder):
    places = [Path(folder, f"{kind}-{seed}") for seed in SEEDS]
    for seed, place in enumerate(places):
        if not place.exists():
            policy = train(system_of(kind, 10), seed=seed)
            place.mkdir(parents=True)
            for name, content in policy.files().items():
                (place / name).write_bytes(content)
        card = open_policy(system_of(kind, 10), place).card
        print(f"seed {seed}: {card.steps} steps, {card.training_s} s", flush=True)
    for users in (10, 50, 2, 25, 75, 100, 1000):
        judge = judge_of(kind, users)
        tell([judge.score("ddpg-ei", open_policy(judge.system, place)) for place in places])
        simple = judge.simple_schedulers() if users in (10, 50) else {}
        for name, scheduler in {"optimum": None, **simple}.items():
            tell([judge.score(name, scheduler)])


def learners(users):
    judge = judge_of("inference", int(users))
    steps = open_policy(judge.system).card.steps
    for name in LEARNERS:
        tell([judge.score(name, learned_scheduler(name, judge.system, steps, s)) for s in SEEDS])


def scheduler(folder: Path, large: bool) -> Iterator[Job]:
    """A training's updates, an evaluation, and single decisions."""
    updates, scenarios = (1000, 1000) if large else (100, 100)
    for kind in ("inference", "measured"):
        changes = [f"system.kind={kind}", f"training.updates={updates}"]
        system = system_of(kind, 10)
        steps = updates * open_policy(system).card.steps // Recipe().updates
        yield Job(
            f"Scheduler: training, {kind}, {updates:,} of {Recipe().updates:,} updates",
            partial(commands.train, commands.load_study(None, changes), folder / kind),
            ["schedule", "train", *options(changes), "--out", folder / f"{kind}-command"],
            partial(learned_scheduler, "ddpg", system, steps),
            "stable-baselines3's DDPG",
        )
    yield Job(
        f"Scheduler: evaluate, {scenarios:,} scenarios",
        partial(commands.evaluate, commands.load_study(), folder / "api", scenarios=scenarios),
        ["schedule", "evaluate", f"--scenarios={scenarios}", "--out", folder / "command"],
    )
    for kind, users in product(("inference", "measured"), (500, 1000) if large else (10, 50)):
        system = system_of(kind, users)
        reports = system.scenarios(20, np.random.default_rng(0))[1]
        ours, exact = (
            lambda decide=decide, reports=reports: list(map(decide, reports))
            for decide in (open_policy(system), system.optimum)
        )
        name = f"Scheduler: 20 decisions, {kind}, {users:,} users"
        yield Job(name, ours, peer=exact, peer_name="the exact solver", repeat=True)


def table(data, folder):
    test, images = load_split(data, "test"), Path(folder, "second-half.npz")
    images.parent.mkdir(parents=True, exist_ok=True)
    np.savez(images, x_test=test.images[5000:, 0], y_test=test.labels[5000:])
    snrs = [-24, -21, -18, -15, *range(-12, 13, 2), 15, 18, 21, 25, 30]
    sweep = f"sweep={{ snr_db = {snrs}, k = [2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64] }}"
    scheme = "scheme=[{ kind = 'scgir', model = 'fashion-mnist' }]"
    source = f"data={{ source = '{images.resolve()}' }}"
    run(load_experiment(None, [source, "link.channel=awgn", sweep, scheme]), Path(folder, "table"))


def loop(data, *overrides):
    for seed in SEEDS:
        with Emulator(seed=seed) as emulator, tempfile.TemporaryDirectory() as folder:
            link = f"link={{ kind = 'pluto', uri = '{emulator.uris[0]}', frequency_hz = 915e6 }}"
            changes = [f"seed={seed}", f"data.source={data}", "data.limit=5000", link]
            run(load_experiment(EXAMPLE, [*changes, "scheduler.frames=1500", *overrides]), folder)
            with Path(folder, "schedule.csv").open() as file:
                ours, fixed = csv.DictReader(file)
        print(
            f"seed {seed}: accuracy {ours['accuracy']}, fixed {fixed['accuracy']}; energy "
            f"{ours['energy_j']} J, {float(ours['energy_j']) / float(fixed['energy_j']):.3f} of "
            f"fixed; frames lost {ours['frames_lost']}, fixed {fixed['frames_lost']}",
            flush=True,
        )


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = {part.__name__: part for part in (cell, learners, table, loop)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]](*sys.argv[2:])
