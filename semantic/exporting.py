"""Exports a model's sending half to ONNX. Nothing heavy is imported until the request is good."""

import json
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from typing import Literal

from semlink.phy.errors import InputError, missing_extra
from semlink.phy.files import write_bytes
from semlink.phy.settings import MAX_K
from semlink.semantic.card import Model, open_model
from semlink.semantic.rivals.models import open_rival
from semlink.semantic.rivals.shapes import RIVALS, RivalKind

SenderKind = Literal["scgir", RivalKind]

TOLERANCE = 1e-4
"""The furthest that an exported symbol may lie from the scheme's."""
_FORMAT = 1


@dataclass(frozen=True)
class Exported:
    """A file that `export_onnx` wrote."""

    path: Path
    scheme: SenderKind
    image_shape: tuple[int, int, int]
    difference: float
    """The largest distance from one of the scheme's symbols, on the images of its own check."""


def export_onnx(
    model: str | Path,
    out: str | Path,
    k: int,
    *,
    scheme: SenderKind | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write one ONNX file from uint8 `images` `[images, C, H, W]` to float32 `symbols`
    `[images, k, 2]`: each image's I and Q, at unit mean power, as `Scheme.encode` gives them.

    `k` leaves out any pilots that a link adds. `scheme` is by default SC-GIR, or else the model's
    only rival. The file is written only if onnxruntime reproduces the scheme to `TOLERANCE`.
    """
    out = Path(out)
    if isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= k <= MAX_K:
        raise InputError(f"k = {k}; it must be a whole number from 1 to {MAX_K}")
    opened, kind, sha256 = _sender(model, scheme)
    _check_free(out, overwrite)
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise missing_extra("exporting", "onnx")
    from semlink.semantic.onnx_graph import convert

    shape = opened.card.image_shape
    metadata = {
        "semlink_format": str(_FORMAT),
        "semlink_version": version("semlink"),
        "model": opened.name,
        "scheme": kind,
        "k": str(k),
        "image_shape": json.dumps(shape),
        "sender_sha256": sha256,
    }
    content, difference = convert(opened, kind, int(k), metadata)
    if not difference <= TOLERANCE:
        raise InputError(
            f"in onnxruntime, {opened.name}'s symbols at k = {k} lie up to {difference:.1e} from "
            f"the scheme's, and the limit is {TOLERANCE:.0e}; nothing was written"
        )
    _check_free(out, overwrite)  # again, since converting takes a while
    write_bytes(out, content)
    return Exported(out, kind, shape, difference)


def _sender(source: str | Path, kind: SenderKind | None) -> tuple[Model, SenderKind, str]:
    """The model, which of its schemes is meant, and the hash that a run gives that sender."""
    model = open_model(source)
    if kind is None:
        rivals = [rival for rival in RIVALS if getattr(model.card, rival)]
        if len(rivals) > 1 and not model.card.coder:
            raise InputError(f"model {model.name} has {', '.join(rivals)}; choose with --scheme")
        kind = rivals[0] if rivals and not model.card.coder else "scgir"
    if kind == "scgir":
        model.require("encoder", "coder")
        if model.card.coder and model.card.coder.grid:
            raise InputError(f"model {model.name} segments, and such models cannot be exported")
        return model, kind, model.sender_sha256()
    if kind not in RIVALS:
        raise InputError(f"{kind} cannot be exported; scgir, {', '.join(RIVALS)} can")
    model = open_rival(source, kind)
    return model, kind, getattr(model.card, kind).sha256


def _check_free(out: Path, overwrite: bool) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder; name the file to write, such as sender.onnx")
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists; choose another name, or add --overwrite")
