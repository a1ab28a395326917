"""The command that exports a model's sending half."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from semlink.testbed.cli.common import Overwrite

app = typer.Typer()


@app.command()
def export(
    model: Annotated[str, typer.Argument(help="A bundled model's name, or a model's folder.")],
    out: Annotated[Path, typer.Argument(help="The .onnx file to write.")],
    k: Annotated[int, typer.Option(help="Symbols for each image, without a link's pilots.")],
    scheme: Annotated[
        Literal["scgir", "deepjscc", "semcc", "semre", "deepsc"] | None,
        typer.Option(help="By default scgir, or else the model's only rival."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a model's sending half as one ONNX file: images in, I/Q symbols out."""
    from semlink.semantic.exporting import export_onnx

    done = export_onnx(model, out, k, scheme=scheme, overwrite=overwrite)
    shape = ", ".join(map(str, done.image_shape))
    print(f"{out}: {done.scheme}'s sender, {out.stat().st_size / 1e6:.1f} MB")
    print(f"uint8 [images, {shape}] in, float32 [images, {k}, 2] out")
    print(f"In onnxruntime, its symbols were within {done.difference:.1e} of the scheme's.")
