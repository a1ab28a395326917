"""The `semlink` command. Each command imports what it needs, so that help comes at once."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from semlink.phy.errors import InputError

app = typer.Typer(
    help="A testbed for goal-oriented semantic communication.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
bpg = typer.Typer(help="Write and read BPG files.", no_args_is_help=True)
app.add_typer(bpg, name="bpg")

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in link.channel=awgn."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier output.")]
Source = Annotated[Path, typer.Argument(metavar="IN")]
Target = Annotated[Path, typer.Argument(metavar="OUT")]


@app.command()
def run(
    file: Annotated[
        Path | None, typer.Argument(help="An experiment; by default the bundled one.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The run's folder; by default a new one under runs/.")
    ] = None,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
) -> None:
    """Run an experiment, or resume it, and write its results and report."""
    from semlink.testbed.experiment import load_experiment

    experiment = load_experiment(file, overrides or ())

    from semlink.testbed import runner
    from semlink.testbed.report.table import print_table
    from semlink.testbed.terminal import showing_progress

    with showing_progress() as progress:
        finished = runner.run(experiment, out, overwrite=overwrite, progress=progress)
    print_table([finished])
    print(f"Results: {finished.folder / 'results.csv'}\nReport:  {finished.folder / 'report.html'}")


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
    from semlink.testbed import training
    from semlink.testbed.terminal import showing_progress

    with showing_progress() as progress:
        model = training.train(
            file, overrides or (), only=only, overwrite=overwrite, progress=progress
        )
    print(f"Model:  {model.folder}\nReport: {model.folder / 'report.html'}")


@bpg.command()
def encode(
    source: Source,
    target: Target,
    qp: Annotated[int, typer.Option(help="0 (best) to 51 (smallest), as bpgenc's -q.")] = 29,
    chroma: Annotated[Literal["444", "420"], typer.Option(help="Chroma sampling.")] = "444",
    overwrite: Overwrite = False,
) -> None:
    """Compress a picture to a .bpg file."""
    from semlink.testbed.pictures import encode_file

    encode_file(source, target, qp, chroma=chroma, overwrite=overwrite)


@bpg.command()
def decode(source: Source, target: Target, overwrite: Overwrite = False) -> None:
    """Decode a .bpg file to a picture, in the format of OUT's extension."""
    from semlink.testbed.pictures import decode_file

    decode_file(source, target, overwrite=overwrite)


def main() -> None:
    """Run the command line; bad input ends in one line and exit status 2."""
    try:
        app()
    except (InputError, OSError) as error:
        print(f"semlink: {error}", file=sys.stderr)
        sys.exit(2)
