"""The commands that train, run and report."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from semlink.phy.errors import RadioError
from semlink.testbed.cli.common import Out, Overrides, Overwrite, show
from semlink.testbed.cli.domains import show_domains

app = typer.Typer()

File = Annotated[Path, typer.Argument(help="An experiment, the same on both hosts.")]


@app.command()
def run(
    file: Annotated[
        Path | None, typer.Argument(help="An experiment; by default the bundled one.")
    ] = None,
    out: Out = None,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    workers: Annotated[int, typer.Option(help="Processes to share the images among.")] = 1,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to do the work.")
    ] = None,
) -> None:
    """Run an experiment, or resume it, and write its results and report.

    For example: semlink run --set link.channel=awgn --set sweep.snr_db=5
    """
    from semlink.testbed.experiment import load_experiment

    experiment = load_experiment(file, overrides or ())

    from semlink.testbed import domains, runner
    from semlink.testbed.datasets.settings import EACH
    from semlink.testbed.terminal import showing_progress

    start = domains.run_domains if experiment.data.domain == EACH else runner.run
    with showing_progress() as progress:
        finished = start(
            experiment,
            out,
            overwrite=overwrite,
            workers=workers,
            cluster=cluster,
            progress=progress,
        )
    if isinstance(finished, domains.DomainRuns):
        show_domains(finished)
    else:
        show(finished)


@app.command()
def report(
    folders: Annotated[list[str], typer.Argument(metavar="DIR...", help="Runs, or models.")],
    out: Annotated[Path, typer.Option(help="A folder for the report.")] = Path("report"),
    overwrite: Overwrite = False,
) -> None:
    """Write one report over several runs, or over several models' training."""
    from semlink.testbed.report.compare import compare

    print(f"Report: {compare(folders, out, overwrite=overwrite)}")


@app.command()
def train(
    file: Annotated[Path, typer.Argument(help="A training file.")],
    overrides: Overrides = None,
    only: Annotated[
        Literal["encoder", "coder", "classifier"] | None, typer.Option(help="Train one part.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a model's encoder, coder and classifier, or resume their training."""
    from semlink.testbed.domains import train_domains
    from semlink.testbed.terminal import showing_progress

    with showing_progress() as progress:
        models = train_domains(
            file, overrides or (), only=only, overwrite=overwrite, progress=progress
        )
    for model in models:
        print(f"Model:  {model.folder}\nReport: {model.folder / 'report.html'}")


@app.command()
def tx(file: File, overrides: Overrides = None) -> None:
    """Send an experiment's frames to `semlink rx` on another host. Start that first."""
    from semlink.testbed.experiment import load_experiment

    experiment = load_experiment(file, overrides or ())

    from semlink.testbed.ends import transmit
    from semlink.testbed.terminal import showing_progress

    with showing_progress() as progress:
        faults = transmit(experiment, progress=progress)
    print(f"Sent {faults.pop('', 0)} frames.")
    if faults:
        causes = ", ".join(f"{fault}: {count}" for fault, count in faults.items())
        raise RadioError(f"{faults.total()} frames could not be sent ({causes})")


@app.command()
def rx(
    file: File,
    out: Out = None,
    overrides: Overrides = None,
    wait: Annotated[float, typer.Option(help="Seconds to wait for each frame.")] = 120,
    overwrite: Overwrite = False,
) -> None:
    """Listen to `semlink tx` on another host, and write the results and report."""
    from semlink.testbed.experiment import load_experiment

    experiment = load_experiment(file, overrides or ())

    from semlink.testbed.ends import receive
    from semlink.testbed.terminal import showing_progress

    with showing_progress() as progress:
        finished = receive(experiment, out, wait_s=wait, overwrite=overwrite, progress=progress)
    show(finished)
