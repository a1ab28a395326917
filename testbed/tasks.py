"""Whether a model was trained for the task that an experiment's data sets it."""

from collections.abc import Iterable
from pathlib import Path

from semlink.phy.errors import InputError
from semlink.semantic.card import Model, PartName
from semlink.testbed.experiment import Experiment
from semlink.testbed.readers import Dataset


def check_task(
    model: Model, parts: Iterable[PartName], data: Dataset, experiment: Experiment
) -> None:
    """Refuse these parts if they do another task, or were trained on the domain to be tested."""
    table = experiment.data
    card, source, parts = model.card, Path(table.source).name, list(parts)
    segments = "coder" in parts and card.coder is not None and card.coder.grid is not None
    if segments and not len(data.images):
        raise InputError("a capture has no masks to score a segmentation by; run it as a trace")
    if segments and experiment.scheduler:
        raise InputError(
            "the scheduler holds a classifier's accuracy, and cannot serve segmentation"
        )
    if segments and data.masks is None:
        raise InputError(f"model {model.name} segments, but {source} has no masks")
    if data.masks is not None and not segments:
        raise InputError(
            f"{source} is for segmentation, which needs an scgir scheme with a model that was "
            f"trained on masks; {model.name} classifies"
        )
    if segments and len(data.classes or ()) != len(card.classes):
        raise InputError(f"model {model.name} knows {len(card.classes)} classes, unlike {source}")
    for name in parts if table.domain else ():
        part = getattr(card, name)
        if part and part.data.startswith(f"{source},"):
            raise InputError(f"model {model.name}'s {name} was trained on every domain of {source}")
        if part and (left_out := part.recipe.get("domain", table.domain)) != table.domain:
            raise InputError(
                f"model {model.name}'s {name} was trained on every domain but {left_out}, so it "
                f"has seen {table.domain}"
            )
