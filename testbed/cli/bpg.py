"""`semlink bpg`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from semlink.testbed.cli.common import Overwrite

app = typer.Typer(help="Write and read BPG files.", no_args_is_help=True)

Source = Annotated[Path, typer.Argument(metavar="IN")]
Target = Annotated[Path, typer.Argument(metavar="OUT")]


@app.command()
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


@app.command()
def decode(source: Source, target: Target, overwrite: Overwrite = False) -> None:
    """Decode a .bpg file to a picture, in the format of OUT's extension."""
    from semlink.testbed.pictures import decode_file

    decode_file(source, target, overwrite=overwrite)
