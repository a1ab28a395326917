"""What several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from semlink.testbed.results import Run

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; dots reach into tables."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier output.")]
Out = Annotated[
    Path | None, typer.Option(help="The run's folder; by default a new one under runs/.")
]


def show(run: "Run") -> None:
    from semlink.testbed.report.table import print_table

    print_table([run])
    print(f"Results: {run.folder / 'results.csv'}\nReport:  {run.folder / 'report.html'}")
