"""A new task on a model's frozen encoder, with a recipe that is sized to the data."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomli_w

from semlink.phy.errors import InputError
from semlink.phy.files import write_bytes
from semlink.semantic.architecture import Hub
from semlink.semantic.card import CARD, Model, bundled_models, open_model
from semlink.semantic.progress import Progress, silent
from semlink.testbed.catalogue import NAMED
from semlink.testbed.data import locate
from semlink.testbed.datasets.fitting import read_pictures
from semlink.testbed.datasets.layouts import open_split
from semlink.testbed.datasets.settings import DataSettings, Size
from semlink.testbed.readers import Dataset
from semlink.testbed.settings_file import parse
from semlink.testbed.training import Training, train

TRAINING, EXPERIMENT = "training.toml", "experiment.toml"

_BATCH, _STEPS, _MOST_EPOCHS = 256, 600, 100
_VIEWS, _MOST_COPIES = 40_000, 16
_PROBED = 32


def adapt(
    model: str | Path,
    data: str | Path,
    out: str | Path,
    overrides: Sequence[str] = (),
    *,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Model:
    """Keep `model`'s encoder, and fit a coder and head to the training split of `data`.

    Beside the new model, `out` gets the `training.toml` that made it, which `overrides` change,
    and an `experiment.toml` that tests it.
    """
    base, out = open_model(model), Path(out)
    base.require("encoder")
    if out.resolve() == base.folder.resolve():
        raise InputError(f"{out} is the model to be adapted; choose another --out")
    if out.is_file():
        raise InputError(f"{out} is a file; --out needs a folder")
    tables: dict[str, Any] = {
        "out": ".",
        "data": {"source": data if data in NAMED else str(Path(data).resolve())},
        "encoder": {"model": model if model in bundled_models() else str(base.folder.resolve())},
    }
    about_data = [override for override in overrides if override.strip().startswith("data")]
    shape, coder = _sized(base, parse(Training, tables, "--set", about_data).data)
    tables |= {"data": tables["data"] | shape, "coder": coder}
    training = parse(Training, tables, "--set", overrides)
    if training.out != "." or not training.coder:
        raise InputError("--set cannot change `out`; use --out")
    contents = {
        out / TRAINING: training.model_dump(mode="json", exclude_unset=True),
        out / EXPERIMENT: _experiment(training, out),
    }
    earlier = {path: path.read_bytes() for path in contents if path.exists()}
    texts = {path: tomli_w.dumps(tables).encode() for path, tables in contents.items()}
    resumes = earlier.get(out / TRAINING) == texts[out / TRAINING]
    if not (overwrite or resumes) and (earlier or (out / CARD).exists()):
        raise InputError(f"{out} holds other work; choose another --out, or add --overwrite")
    for path, text in texts.items():
        if overwrite or path not in earlier:
            write_bytes(path, text)
    try:
        return train(out / TRAINING, overwrite=overwrite, progress=progress)
    except InputError:
        for path in texts:
            write_bytes(path, earlier[path]) if path in earlier else path.unlink()
        raise


def _sized(base: Model, table: DataSettings) -> tuple[dict[str, Any], dict[str, Any]]:
    """The images' shape and the `[coder]` table. Segmentation keeps its own defaults."""
    found = open_split(locate(table.source, "train"), "train", table.domain)
    channels, height, width = base.card.image_shape
    if found.masks is not None:
        return {"channels": channels}, {"dropout": 0.1}
    images = max(1, len(found.labels[: table.limit]))
    coder = {
        "shape": {"symbols": 64, "hidden": 512, "head": 256},
        "k": [4, 512],
        "batch_size": _BATCH,
        "epochs": min(_MOST_EPOCHS, math.ceil(_STEPS / max(1, images // _BATCH))),
        "dropout": 0.3,
    }
    assert base.card.encoder is not None
    if not isinstance(encoder := base.card.encoder.architecture, Hub):
        view = {"shift": 0.1, "flip": 0.5, "min_area": 0.6}
        copies = min(_MOST_COPIES, max(1, _VIEWS // images))
        return {"size": [height, width], "channels": channels}, coder | {
            "view": view,
            "copies": copies,
        }
    # A hub model takes any size. Enlarging small images here would flatter k/n.
    size: Size = encoder.pixels, encoder.pixels
    if len(found.labels):
        own = (
            found.images
            if isinstance(found, Dataset)
            else read_pictures(found.pictures[:_PROBED], None, 1, size)
        )
        size = min(size, own.shape[2:], key=max)
    return {"size": list(size), "channels": channels}, coder | {"copies": 0}


def _experiment(training: Training, out: Path) -> dict[str, Any]:
    assert training.coder is not None
    shared = set(DataSettings.model_fields) - {"limit"}
    lowest, highest = training.coder.k or (256, 4096)
    rates = [k for k in (8, 32, 128, 1024, 4096) if lowest <= k <= highest]
    return {
        "name": out.resolve().name[:100] or "adapted",
        "data": training.data.model_dump(mode="json", include=shared, exclude_none=True),
        "link": {"channel": "rayleigh"},
        "sweep": {"snr_db": [0, 5, 10, 20], "k": rates or [highest]},
        "scheme": [{"kind": "scgir", "model": "."}],
    }
