"""The `semlink` command. Each command imports what it needs, so that help comes at once."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from semlink.phy.errors import InputError, RadioError
from semlink.scheduler.errors import ScheduleError
from semlink.testbed.cli import adapt, bpg, captures, examples, experiments, export, radio, schedule

app = typer.Typer(
    help="A testbed for goal-oriented semantic communication.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(experiments.app)
app.add_typer(examples.app)
app.add_typer(adapt.app)
app.add_typer(export.app)
app.add_typer(captures.app)
app.add_typer(radio.app, name="radio")
app.add_typer(schedule.app, name="schedule")
app.add_typer(bpg.app, name="bpg")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"semlink {version('semlink')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command line. Bad input ends with status 2, and a failed radio with 1."""
    # Collecting among torch's and Sionna's objects took a quarter of the start-up, and of the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app()
    except (InputError, OSError, RadioError, ScheduleError) as error:
        earlier = None if error.__suppress_context__ else error.__context__
        for told in (earlier, error) if isinstance(earlier, RadioError) else (error,):
            print(f"semlink: {told}", file=sys.stderr)
        sys.exit(1 if isinstance(error, RadioError) else 2)
