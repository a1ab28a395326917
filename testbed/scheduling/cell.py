"""Trains and judges the scheduler of a cell, from a settings file into a folder."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomli_w
from rich import box
from rich.console import Console
from rich.table import Column, Table

from semlink.phy.errors import InputError
from semlink.phy.files import locked, write_bytes
from semlink.phy.settings import Settings
from semlink.scheduler.card import CARD, WEIGHTS, read_card
from semlink.scheduler.settings import TABLE_II, DrgoSettings, Recipe, SystemSettings
from semlink.semantic.progress import Progress, silent
from semlink.testbed.report.names import numbered
from semlink.testbed.settings_file import load, parse

if TYPE_CHECKING:
    from semlink.scheduler.evaluation import Score

SCORES, CONDITIONS = "schedule.csv", "schedule.json"

_HELD_OUT, _CURVATURE_IMAGES = 2000, 512


class Study(Settings):
    """The scheduler's settings file."""

    system: SystemSettings = DrgoSettings()
    training: Recipe = Recipe()


def load_study(
    file: str | Path | None = None, overrides: Sequence[str] = (), policy: Path | None = None
) -> Study:
    """From a file; or else the system that a policy was trained on, or the default one."""
    if file is not None:
        return load(Study, Path(file), overrides)
    tables = {"system": read_card(policy).system} if policy else {}
    return parse(Study, tables, "schedule", overrides)


@contextmanager
def output(
    out: str | Path | None, name: str, files: Sequence[str], overwrite: bool
) -> Iterator[Path]:
    """Hold a folder in which these files may be written: `out`, or a new one under runs/."""
    folder = Path(out or next(path for path in numbered(Path("runs"), name) if not path.exists()))
    if folder.is_file():
        raise InputError(f"{folder} is a file; --out needs a folder")
    with locked(folder):
        for file in files:
            if (folder / file).exists() and not overwrite:
                raise InputError(
                    f"{folder / file} exists; choose another --out, or add --overwrite"
                )
        yield folder


def train(
    study: Study,
    out: str | Path | None = None,
    *,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Path:
    """Returns the policy's folder."""
    from semlink.scheduler.evaluation import make_system

    system, recipe = make_system(study.system), study.training
    with output(out, "policy", (CARD, WEIGHTS), overwrite) as folder:
        from semlink.scheduler import training

        policy = training.train(
            system, recipe, seed, lambda done, _: progress("updates", done, recipe.updates)
        )
        for name, content in policy.files().items():
            write_bytes(folder / name, content)
    return folder


def evaluate(
    study: Study,
    out: str | Path | None = None,
    *,
    policy: Path | None = None,
    scenarios: int = 1000,
    seed: int = 0,
    learners: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> tuple[Path, list["Score"]]:
    """Returns the folder of `schedule.csv`, and its lines."""
    from semlink.scheduler import baselines, evaluation
    from semlink.testbed.results import write_table

    system = evaluation.make_system(study.system)
    evaluation.check_size(study.system.users, scenarios)
    if learners:
        baselines.require_learners()
    with output(out, "schedule", (SCORES, CONDITIONS), overwrite) as folder:
        from semlink.scheduler.policy import open_policy

        trained = open_policy(system, policy)
        schedulers: dict[str, baselines.Scheduler] = {"ddpg-ei": trained}
        for name in baselines.LEARNERS if learners else ():
            progress("learners", len(schedulers) - 1, len(baselines.LEARNERS), name)
            schedulers[name] = baselines.learned_scheduler(name, system, trained.card.steps, seed)
        scores = evaluation.evaluate(system, schedulers, scenarios, seed)
        conditions = {"format": 1, "seed": seed, "system": study.system.model_dump()}
        conditions["policy"] = trained.card.model_dump()
        write_bytes(folder / CONDITIONS, json.dumps(conditions, indent=1).encode() + b"\n")
        write_table(folder / SCORES, evaluation.Score._fields, scores)
    return folder, scores


def print_scores(scores: Sequence["Score"]) -> None:
    names = "Energy J", "vs optimum", "Violated %", "Unserved %", "Spent J", "Delay s"
    table = Table("Policy", *(Column(name, justify="right") for name in names), box=box.SIMPLE_HEAD)
    for score in scores:
        shares = f"{100 * score.violation_rate:.2f}", f"{100 * score.unserved_rate:.2f}"
        table.add_row(
            score.policy,
            *map(_number, (score.energy_j, score.energy_vs_optimum)),
            *shares,
            *map(_number, (score.spent_j, score.delay_s)),
        )
    console = Console(markup=False, highlight=False, width=100)
    console.print(f"{scores[0].scenarios:,} scenarios of {scores[0].users:,} users", table)
    console.print("Energy includes the charge for each user who is unserved or violated.")


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.4g}"


def measure(source: str, dimensions: Sequence[int] = (), updates: int = 2000, seed: int = 0) -> str:
    """A `[system]` table, in TOML, with what an autoencoder and the Hessian give on this data."""
    from semlink.testbed.data import load_split

    data, held_out = load_split(source, "train"), load_split(source, "test", _HELD_OUT)
    values = data.images[0].size
    sizes = dimensions or [size for size, _ in TABLE_II if size <= values / 2]

    from semlink.scheduler.estimates import classifier_curvature, measure_compression

    rows = measure_compression(data.images, held_out.images, sizes, updates, seed)
    some = slice(None, None, -(-len(data.labels) // _CURVATURE_IMAGES))
    least, most = classifier_curvature(data.images[some], data.labels[some], seed)
    table: dict[str, Any] = {"source_dimension": values, "source_bits": 8 * values}
    table["smoothness"] = float(f"{most:.4g}")
    pairs = "".join(f"    [{size}, {variance:.4g}],\n" for size, variance in rows)
    return (
        f"{tomli_w.dumps({'system': table})}compression = [\n{pairs}]\n"
        f"# The Hessian's least eigenvalue is {least:.4g}.\n"
    )
