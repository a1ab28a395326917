"""The command that fits a model to a new task."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from semlink.testbed.cli.common import Overrides, Overwrite

app = typer.Typer()


@app.command()
def adapt(
    model: Annotated[str, typer.Argument(help="A bundled model's name, or a model's folder.")],
    data: Annotated[str, typer.Argument(help="A data set's name, folder or file.")],
    out: Annotated[Path, typer.Option(help="A folder for the new model.")],
    overrides: Overrides = None,
    overwrite: Overwrite = False,
) -> None:
    """Keep a model's encoder, and fit a channel coder and task head to new data."""
    from semlink.testbed import adapting
    from semlink.testbed.terminal import showing_progress

    with showing_progress() as progress:
        adapting.adapt(model, data, out, overrides or (), overwrite=overwrite, progress=progress)
    print(f"Model:  {out}\nReport: {out / 'report.html'}")
    print(f"Test it with: semlink run {shlex.quote(str(out / adapting.EXPERIMENT))}")
