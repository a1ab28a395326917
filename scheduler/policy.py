"""A trained scheduler: its decisions, and its folder with a card and weights."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load, save

from semlink.scheduler.accuracy import BUNDLED
from semlink.scheduler.card import CARD, WEIGHTS, Card, read_card
from semlink.scheduler.channels import Array
from semlink.scheduler.errors import ScheduleError
from semlink.scheduler.networks import Actor, Choice
from semlink.scheduler.system import Decision, Layout, System

_FREE = {"users", "max_power_dbm", "noise_dbm_per_hz", "side_m", "bandwidth_hz", "channel_uses"}
_FREE |= {"deadline_s", "source_bits", "symbol_rate_hz", "fading", "table", "scheme"}
"""The keys that may differ from training's: they only scale what the actor sees."""


class Policy:
    """DDPG-EI on a system."""

    def __init__(self, card: Card, actor: Actor, system: System) -> None:
        self.card, self.actor, self.system = card, actor, system

    def __call__(self, reports: Array) -> Decision:
        """For reported power gains, `[users]` or `[scenarios, users]`."""
        system = self.system
        if not (reports.size and np.isfinite(reports).all() and (reports >= 0).all()):
            raise ScheduleError("reports must be finite power gains, not decibels")
        strength = torch.from_numpy(system.strength(reports)).float()
        with torch.inference_mode():
            choice = self.actor(strength, torch.tensor([system.budget / system.unit]))
        decision = to_decision(system, choice)
        resource = decision.resource * decision.served
        if system.layout.uses:
            return decision._replace(resource=resource.round())
        total = np.maximum(resource.sum(-1, keepdims=True), system.budget)  # float32's rounding
        return decision._replace(resource=resource * (system.budget / total))

    def on(self, system: System) -> "Policy":
        """The same policy for other users, power or budget. Another task is refused."""
        now, then = system.settings.model_dump(mode="json"), self.card.system
        for key in [key for key in now if key not in _FREE and now[key] != then.get(key)][:1]:
            raise ScheduleError(
                f"the policy was trained with {key} = {then.get(key)!s:.40}, not {now[key]!s:.40}; "
                "train one for this system with semlink schedule train"
            )
        if not _alike(system.layout, self.card.layout):
            raise ScheduleError(
                "the policy was trained on another accuracy table; train one for this system "
                "with semlink schedule train"
            )
        return Policy(self.card, self.actor, system)

    def files(self) -> dict[str, bytes]:
        """What its folder holds, by name. The card comes last."""
        weights = save({name: part.clone() for name, part in self.actor.state_dict().items()})
        card = self.card.model_copy(update={"sha256": hashlib.sha256(weights).hexdigest()})
        return {WEIGHTS: weights, CARD: card.model_dump_json(indent=1).encode() + b"\n"}


def _alike(one: Layout, other: Layout) -> bool:
    return one.uses == other.uses and np.allclose(one.snr_db, other.snr_db, atol=1e-3)


def open_policy(system: System, folder: str | Path | None = None) -> Policy:
    """From a folder, or else the one that is bundled for this kind of system."""
    path = BUNDLED / system.settings.model_dump()["kind"] if folder is None else Path(folder)
    card = read_card(path)
    weights = (path / WEIGHTS).read_bytes()
    if hashlib.sha256(weights).hexdigest() != card.sha256:
        raise ScheduleError(f"{path / WEIGHTS} is damaged: its hash is not the card's")
    with torch.device("meta"):
        actor = Actor(card.layout, system.unit, card.recipe.width)
    try:
        actor.load_state_dict(load(weights), assign=True)
    except RuntimeError:
        raise ScheduleError(f"{path / CARD} is damaged: it does not fit its weights") from None
    return Policy(card, actor.requires_grad_(False), system).on(system)


def to_decision(system: System, choice: Choice) -> Decision:
    """In the system's units."""
    served, amount, row, power = (part.numpy() for part in choice)
    resource = np.exp(amount, dtype=float) * system.unit
    if system.layout.uses:
        resource = resource.clip(*system.layout.uses)
    return Decision(served, np.exp(power, dtype=float) * system.max_power_w, resource, row)
