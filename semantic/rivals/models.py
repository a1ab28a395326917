"""Finds a rival's model, and the classifier that judges its pictures."""

from dataclasses import replace
from pathlib import Path

from semlink.phy.errors import InputError
from semlink.semantic.card import Model, RivalPart, bundled_models, open_model
from semlink.semantic.rivals.shapes import RivalKind


def open_rival(source: str | Path, kind: RivalKind, judge: str | Path | None = None) -> Model:
    """A model with this rival and a classifier: `judge`'s, its own, or the one its card names.

    A bundled name also stands for its rivals: "cifar10" finds "cifar10-deepjscc".
    """
    model = open_model(name if (name := f"{source}-{kind}") in bundled_models() else source)
    model.require(kind)
    named = getattr(model.card, kind).judge
    if judge is None and named and not model.card.classifier:
        judge = named if named in bundled_models() else model.folder / named
    if judge is None:
        return model
    try:
        other = open_model(judge)
    except InputError as error:
        raise InputError(f"the judge of {model.name}: {error}") from None
    return judged_by(model, kind, other)


def judged_by(model: Model, kind: RivalKind, judge: Model) -> Model:
    """The model with another's classifier in place of its own. No file changes."""
    judge.require("classifier")
    judge.check_judges(model.card)
    classifier = judge.card.classifier
    assert classifier is not None
    rival: RivalPart = getattr(model.card, kind)
    file = (judge.folder / str(classifier.file)).resolve()
    parts = {
        "classifier": classifier.model_copy(update={"file": str(file)}),
        kind: rival.model_copy(update={"judge": judge.name}),
    }
    return replace(model, card=model.card.model_copy(update=parts))
