"""A policy's card: what it was trained on, and how."""

from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from semlink.scheduler.errors import ScheduleError
from semlink.scheduler.settings import Recipe, Table
from semlink.scheduler.system import Layout

CARD, WEIGHTS = "policy.json", "actor.safetensors"


class Card(Table):
    format: Literal[1] = 1
    system: dict[str, Any]
    layout: Layout
    recipe: Recipe
    seed: int
    steps: int
    """Of the environment, each a decision for all its users."""
    training_s: float
    sha256: str = ""


def read_card(folder: Path) -> Card:
    if not (folder / CARD).is_file():
        raise ScheduleError(f"{folder} is not a policy's folder: it has no {CARD}")
    try:
        return Card.model_validate_json((folder / CARD).read_bytes())
    except ValidationError as error:
        later = any(fault["loc"] == ("format",) for fault in error.errors())
        reason = "is from a later semlink; upgrade to open it" if later else "is damaged"
        raise ScheduleError(f"{folder / CARD} {reason}") from None
