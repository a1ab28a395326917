"""The scheduler's figures in docs/scheduler.md.

    python benchmarks/scheduler.py PART ...

cell KIND FOLDER    five seeds against the optimum; FOLDER keeps them
learners USERS      five seeds each of DDPG and A2C
speed               decisions, beside the exact solver
table DATA FOLDER   the bundled table, from the last 5,000 test images
loop DATA           five seeds on an emulated Pluto, on the first 5,000
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import torch

from semlink.phy import Emulator
from semlink.scheduler import make_system, open_policy, train
from semlink.scheduler.baselines import LEARNERS, learned_scheduler
from semlink.scheduler.evaluation import Judge
from semlink.testbed import load_experiment, load_split, run
from semlink.testbed.scheduling.cell import load_study

SEEDS = range(5)
EXAMPLE = Path(__file__).parent.parent / "examples" / "scheduler.toml"


def system_of(kind, users):
    """Above 100 users, the budget grows with them: each has what one of 50 would."""
    settings = load_study(None, [f"system.kind={kind}", f"system.users={users}"]).system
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
    for users in (10, 50, 2, 25, 75, 1000):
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


def speed():
    for kind in ("inference", "measured"):
        for users in (10, 50, 100, 1000):
            system = system_of(kind, users)
            reports = system.scenarios(1, np.random.default_rng(0))[1][0]
            ours, exact = (
                min(timeit.repeat(partial(decide, reports), timer=time.process_time, number=n)) / n
                for decide, n in ((open_policy(system), 50), (system.optimum, 1))
            )
            print(f"{kind}, {users} users: {1e3 * ours:.2f} ms; exact solver {1e3 * exact:.1f} ms")
    for scenarios in (100, 1000):
        with tempfile.TemporaryDirectory() as folder:
            command = [
                "semlink",
                "schedule",
                "evaluate",
                f"--scenarios={scenarios}",
                "--out",
                folder,
            ]
            before = os.times().children_user
            subprocess.run(command, check=True, capture_output=True)
            print(f"evaluate, {scenarios} scenarios: {os.times().children_user - before:.1f} s")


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
    parts = {part.__name__: part for part in (cell, learners, speed, table, loop)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]](*sys.argv[2:])
