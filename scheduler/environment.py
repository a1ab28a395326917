"""Either system as a Gymnasium environment."""

import math
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from semlink.scheduler.channels import Array, Channels, from_db
from semlink.scheduler.errors import ScheduleError
from semlink.scheduler.system import Decision, System

_POWER_RANGE_DB = 50.0
_STRENGTH_LIMIT = 5.0
_ALWAYS_SERVED = -0.8


class CellEnv(gymnasium.Env[Array, Array]):
    """An episode is one placing of the users, whose channels then fade from step to step.

    The observation is each user's reported gain, as a scaled log SNR. The action is four blocks of
    a number from −1 to 1 for each user: whether it is served (above −0.8), its power in decibels,
    its share of the budget, and its row. With `power = "snr"` the second block is instead the SNR
    to aim at. Shares are scaled down to fit the budget. The reward is minus the energy with its
    outage charges, in charges per user; `info` has it in joules, and counts the outages.
    """

    def __init__(
        self, system: System, episode_steps: int = 200, power: Literal["db", "snr"] = "db"
    ) -> None:
        self.system, self._episode_steps, self._power = system, episode_steps, power
        users = system.settings.users
        self.observation_space = Box(-_STRENGTH_LIMIT, _STRENGTH_LIMIT, (users,), np.float32)
        self.action_space = Box(-1, 1, (4 * users,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        cell, self._steps = self.system.settings, 0
        self._channels = Channels.in_cell(cell, (cell.users,), self.np_random)
        return self._advance(), {}

    def step(self, action: Array | Decision) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """It also takes a `Decision`, made from `reports`."""
        decision = action if isinstance(action, Decision) else self.decision(self.reports, action)
        outcome = self.system.outcome(self._gains, decision)
        names = "energy_j", "spent_j", "unserved", "violated"
        info = {name: getattr(outcome, name).sum().item() for name in names}
        self._steps += 1
        reward = -float(outcome.energy_j.mean()) / self.system.outage_j
        return self._advance(), reward, False, self._steps >= self._episode_steps, info

    def observation(self, reports: Array) -> Array:
        """Of any reports `[..., users]`."""
        scaled: Array = (self.system.strength(reports) - 4) * 0.4
        return scaled.clip(-_STRENGTH_LIMIT, _STRENGTH_LIMIT).astype(np.float32)

    def decision(self, reports: Array, action: Array) -> Decision:
        """What an action `[..., 4·users]` stands for."""
        if action.shape != (*reports.shape[:-1], 4 * reports.shape[-1]) or np.isnan(action).any():
            raise ScheduleError(f"an action must be {4 * reports.shape[-1]} numbers, and no NaN")
        system, layout = self.system, self.system.layout
        serve, level, share, row = np.split(action.astype(float).clip(-1, 1), 4, -1)
        served, resource = share_out(system, serve > _ALWAYS_SERVED, np.exp(2 * share))
        power = from_db((level - 1) / 2 * _POWER_RANGE_DB)
        if self._power == "snr":
            noise = 1 if layout.uses else resource / system.unit
            snr = from_db(np.interp(level, (-1, 1), layout.snr_db))
            power = np.minimum(1, snr * noise * np.exp(-system.strength(reports)))
        rows = np.minimum((row + 1) / 2 * len(layout.payloads), len(layout.payloads) - 1)
        return Decision(served, power * system.max_power_w, resource, rows.astype(int))

    def _advance(self) -> Array:
        self._gains, self.reports = self._channels.step()
        return self.observation(self.reports)


def share_out(system: System, served: Array, weights: Array) -> tuple[Array, Array]:
    """Who is served and with how much. Bandwidth is split by weight. Channel uses are asked for,
    as `unit` × weight, and scaled down; the last users are dropped if the fewest do not fit."""
    if not system.layout.uses:
        weights = weights * served
        return served, system.budget * weights / np.maximum(weights.sum(-1, keepdims=True), 1e-30)
    least, most = system.layout.uses
    served = served & (served.cumsum(-1) <= math.floor(system.budget / least))
    extra = ((system.unit * weights).clip(least, most) - least) * served
    spare = system.budget - least * served.sum(-1, keepdims=True)
    scale = np.minimum(1, spare / np.maximum(extra.sum(-1, keepdims=True), 1e-30))
    return served, served * (least + np.floor(extra * scale + 1e-9))
