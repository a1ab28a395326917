"""Converts between picture files and BPG files."""

import io
from pathlib import Path
from typing import Literal

from PIL import Image

from semlink.phy.errors import InputError
from semlink.phy.files import write_bytes
from semlink.semantic.bpg.codec import decode, encode, layout_of
from semlink.semantic.bpg.container import check_length
from semlink.testbed.readers import read_picture, reading


def encode_file(
    source: Path,
    target: Path,
    qp: int,
    *,
    chroma: Literal["444", "420"] = "444",
    overwrite: bool = False,
) -> None:
    """Compress any opaque 8-bit picture that Pillow reads."""
    _check_free(target, overwrite)
    with source.open("rb") as file, reading(source), Image.open(file) as stored:
        layout_of((1, stored.height, stored.width))  # before any pixel is decoded
    write_bytes(target, encode(read_picture(source.read_bytes(), source), qp, chroma=chroma))


def decode_file(source: Path, target: Path, *, overwrite: bool = False) -> None:
    """Decode to the format that `target`'s extension names."""
    _check_free(target, overwrite)
    kind = Image.registered_extensions().get(target.suffix.lower())
    if kind not in Image.SAVE:
        raise InputError(f"{target} names no picture format that can be written; use .png")
    try:
        check_length(source.stat().st_size)
        picture = decode(source.read_bytes())
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    content = io.BytesIO()
    Image.fromarray(picture[0] if len(picture) == 1 else picture.transpose(1, 2, 0)).save(
        content, kind
    )
    write_bytes(target, content.getvalue())


def _check_free(target: Path, overwrite: bool) -> None:
    if target.exists() and not overwrite:
        raise InputError(f"{target} exists; choose another name, or add --overwrite")
