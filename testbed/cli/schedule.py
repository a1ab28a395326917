"""`semlink schedule`."""

from pathlib import Path
from typing import Annotated

import typer

from semlink.testbed.cli.common import Overrides, Overwrite

app = typer.Typer(help="Train and judge the scheduler of power and rate.", no_args_is_help=True)

File = Annotated[
    Path | None, typer.Argument(help="[system] and [training]; by default the paper's Problem 18.")
]
Folder = Annotated[Path | None, typer.Option(help="A folder; by default a new one under runs/.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1)]
Scenarios = Annotated[int, typer.Option(min=1, help="Placings of the users.")]


@app.command()
def train(
    file: File = None,
    out: Folder = None,
    overrides: Overrides = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Train a DDPG-EI policy, which serves any number of users."""
    from semlink.testbed.scheduling import cell
    from semlink.testbed.terminal import showing_progress

    study = cell.load_study(file, overrides or ())
    with showing_progress() as progress:
        folder = cell.train(study, out, seed=seed, overwrite=overwrite, progress=progress)
    print(f"Policy: {folder}")


@app.command()
def evaluate(
    file: File = None,
    policy: Annotated[
        Path | None, typer.Option(help="A trained policy's folder; by default the bundled one.")
    ] = None,
    users: int | None = None,
    scenarios: Scenarios = 1000,
    seed: Seed = 0,
    learners: Annotated[
        bool, typer.Option("--learners", help="Also train DDPG and A2C, for as many steps.")
    ] = False,
    out: Folder = None,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
) -> None:
    """Set a policy beside the exact optimum and the baselines, and write schedule.csv."""
    from semlink.testbed.scheduling import cell
    from semlink.testbed.terminal import showing_progress

    changes = [*(overrides or ()), *([] if users is None else [f"system.users={users}"])]
    study = cell.load_study(file, changes, policy)
    with showing_progress() as progress:
        folder, scores = cell.evaluate(
            study,
            out,
            policy=policy,
            scenarios=scenarios,
            seed=seed,
            learners=learners,
            overwrite=overwrite,
            progress=progress,
        )
    cell.print_scores(scores)
    print(f"Results: {folder / cell.SCORES}")


@app.command()
def figure(
    number: Annotated[int, typer.Argument(min=3, max=9, help="Of the paper's figure.")],
    scenarios: Scenarios = 300,
    seed: Seed = 0,
    out: Folder = None,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw one of the paper's Figures 3 to 9, and write its points."""
    from semlink.testbed.scheduling import figures
    from semlink.testbed.terminal import showing_progress

    with showing_progress() as progress:
        path = figures.draw(
            number,
            out,
            overrides or (),
            scenarios=scenarios,
            seed=seed,
            overwrite=overwrite,
            progress=progress,
        )
    print(f"Figure: {path}")


@app.command()
def measure(
    data: Annotated[str, typer.Argument(help="A data set with train and test splits.")],
    dimensions: Annotated[
        list[int] | None,
        typer.Option("--dimension", min=1, help="Repeat it for each; by default Table II's."),
    ] = None,
    updates: Annotated[int, typer.Option(min=1, max=10**6)] = 2000,
    seed: Seed = 0,
) -> None:
    """Measure a table like Table II, and the smoothness L; print them as a [system] table."""
    from semlink.testbed.scheduling import cell

    print(cell.measure(data, dimensions or (), updates, seed), end="")
