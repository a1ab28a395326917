"""A training file's `[data]` table, and the examples that it gives."""

from pathlib import Path
from typing import TYPE_CHECKING, get_args

from semlink.phy.errors import InputError
from semlink.phy.settings import Count
from semlink.semantic.card import PartName, open_model
from semlink.semantic.training.recipe import Recipe
from semlink.testbed.datasets.settings import DataSettings

if TYPE_CHECKING:
    from semlink.semantic.training.examples import Examples

_VALIDATION = 2000


class TrainingData(DataSettings):
    validation: Count | None = None
    """Images held out; by default a tenth, and at most 2,000."""
    classes: tuple[str, ...] | None = None
    """Class names, for files that have none."""


def load_examples(table: TrainingData, recipe: Recipe) -> "Examples":
    """The training split, if it suits the parts that the recipe has."""
    from semlink.testbed.data import load_data

    borrowed = recipe.encoder and (recipe.encoder.model or recipe.encoder.start)
    if borrowed and not table.channels:
        channels = open_model(borrowed).card.image_shape[0]
        table = table.model_copy(update={"channels": channels})
    data, name = load_data(table, "train"), Path(table.source).name
    parts = {part for part in get_args(PartName) if getattr(recipe, part)}
    if data.classes == () and (others := parts - {"encoder"}):
        raise InputError(
            f"{name} has no labels, so it can train an [encoder] but no [{min(others)}]"
        )
    if data.masks is not None and (others := parts - {"encoder", "coder"}):
        raise InputError(f"{name} is for segmentation, which has no [{min(others)}]")
    for ours, theirs in zip(table.classes or (), data.classes or (), strict=False):
        if ours != theirs and ours in (data.classes or ()):
            raise InputError(f"data.classes has {ours!r} where {name} has {theirs!r}")
    needed = 0 if data.classes == () else int(data.labels.max()) + 1
    classes = table.classes or data.classes or tuple(map(str, range(needed)))
    if len(classes) < needed:
        raise InputError(f"data.classes names {len(classes)} classes, but there are {needed}")

    if len(classes) < 2 and parts - {"encoder"}:
        raise InputError(f"{name} has only the class {classes[0]!r}; a task needs two or more")

    import torch

    from semlink.semantic.training.examples import Examples

    images, labels = torch.from_numpy(data.images), torch.from_numpy(data.labels)
    masks = None if data.masks is None else torch.from_numpy(data.masks)
    held_out = table.validation or max(1, min(_VALIDATION, len(images) // 10))
    return Examples(name, images, labels, classes, held_out, masks, table.domain)
