"""The command that copies the examples out of the package."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def examples(folder: Annotated[Path, typer.Argument(help="Where to.")] = Path("examples")) -> None:
    """Copy the manual's example files, and the bundled experiment, into a folder."""
    from semlink.testbed.examples import copy_examples

    print(f"{len(copy_examples(folder))} examples are in {folder}")
