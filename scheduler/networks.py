"""DDPG-EI's actor and critic. All users share their weights, so any number can be served.

They work in natural logarithms: of a user's `strength` (see `System.strength`), of its `amount` of
the resource in units, of the `snr` aimed at, and of its `power` as a share of the most.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semlink.scheduler.system import Layout

NATS_PER_DB = math.log(10) / 10

_RATES_TRIED = 48
_RIPPLES = (3.0, 6.0, 9.0, 12.0, 16.0, 22.0)  # in radians for each factor of e in k


def _perceptron(*sizes: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise(sizes):
        layers += [nn.Linear(before, after), nn.SiLU()]
    return nn.Sequential(*layers[:-1])


def _seen(layout: Layout, strength: Tensor) -> Tensor:
    """With exact reports, what an SNR achieves does not depend on the gain, so that is hidden."""
    return (strength.clamp(-8, 16) - 4) * 0.4 if layout.uncertain else torch.zeros_like(strength)


def _inputs(layout: Layout, *columns: Tensor) -> Tensor:
    """From the strength, the amount and any others. A measured table is not smooth in k, so channel
    uses also come as sines and cosines."""
    inputs = torch.stack([_seen(layout, columns[0]), *columns[1:]], -1)
    if not layout.uses:
        return inputs
    angles = columns[1][..., None] * torch.tensor(_RIPPLES)
    return torch.cat([inputs, 0.3 * angles.sin(), 0.3 * angles.cos()], -1)


def _ripples(layout: Layout) -> int:
    return 2 * len(_RIPPLES) if layout.uses else 0


class Choice(NamedTuple):
    """Of each user."""

    served: Tensor
    amount: Tensor
    row: Tensor
    power: Tensor


class Critic(nn.Module):
    """One user's log airtime, as a share of the longest, and the slack of each constraint.

    Its energy is that time by its power, so these give Eq. 20's reward. Actions never move the
    state, so γ = 0 and they are also the Q function.
    """

    rows: Tensor

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        self.layout, payloads = layout, torch.tensor(layout.payloads)
        self.register_buffer("rows", torch.cat([payloads[:, None], torch.eye(len(payloads))], 1))
        self.net = _perceptron(
            4 + _ripples(layout) + len(payloads), width, width, 1 + layout.constraints
        )

    def forward(self, strength: Tensor, amount: Tensor, row: Tensor, snr: Tensor) -> Tensor:
        """`[..., 1 + constraints]`."""
        inputs = _inputs(self.layout, strength, amount, snr / 2)
        values: Tensor = self.net(torch.cat([inputs, self.rows[row]], -1))
        return values


class Tuner(nn.Module):
    """The actor's second half: a user's row (softmax) and, for each row, its SNR (sigmoid)."""

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        self.layout = layout
        self.net = _perceptron(2 + _ripples(layout), width, width, 2 * len(layout.payloads))

    def forward(self, strength: Tensor, amount: Tensor) -> tuple[Tensor, Tensor]:
        """The rows' logits and SNRs: both `[..., rows]`."""
        logits, levels = self.net(_inputs(self.layout, strength, amount)).chunk(2, -1)
        low, high = (NATS_PER_DB * end for end in self.layout.snr_db)
        return logits, low + (high - low) * torch.sigmoid(levels / 2)

    def best(self, strength: Tensor, amount: Tensor) -> tuple[Tensor, Tensor]:
        """The row and its SNR."""
        logits, snrs = self(strength, amount)
        row = logits.argmax(-1)
        return row, snrs.gather(-1, row[..., None])[..., 0]


class Allocator(nn.Module):
    """The actor's first half: who is served (sigmoid), and their shares (softmax).

    Each user sees its own strength, the budget per user, and a mean over all users.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = _perceptron(3, width, width // 2)
        self.net = _perceptron(width + 3, width, width, 2)

    def forward(self, strength: Tensor, budget: Tensor) -> tuple[Tensor, Tensor]:
        """From `[scenarios, users]` and `[scenarios, 1]`: the logits of both."""
        users = strength.shape[-1]
        level = (strength.clamp(-8, 16) - 4) * 0.4
        load = (budget / users).log().expand_as(level)
        inputs = torch.stack([level, load, torch.full_like(level, users**-0.5)], -1)
        own = self.own(inputs)
        pooled = own.mean(-2, keepdim=True).expand_as(own)
        serve, share = self.net(torch.cat([inputs, own, pooled], -1)).unbind(-1)
        return 8 * serve + 2, 12 * torch.tanh(share / 12)


class Actor(nn.Module):
    """Every decision that it gives is within the budget and the power limit."""

    margin: Tensor
    """Added to each SNR, against the networks' errors and the reports'."""

    def __init__(self, layout: Layout, unit: float, width: int) -> None:
        super().__init__()
        self.layout, self.unit = layout, unit
        self.allocator, self.tuner = Allocator(width), Tuner(layout, width)
        self.register_buffer("margin", torch.zeros(()))

    def forward(self, strength: Tensor, budget: Tensor, noise: Tensor | None = None) -> Choice:
        """`noise`, `[4, scenarios, users]`, explores; channel uses are then left fractional."""
        serve, share = self.allocator(strength, budget)
        if noise is not None:
            serve, share = serve + 2 * noise[0], share + noise[1] * noise[1].abs() * 0.7
        served, least = self.admitted(serve > 0, strength, budget)
        amount, uses = self.amounts(served.float(), share, budget, least), self.layout.uses
        if uses and noise is None:
            amount, power = self._whole(strength, amount.exp() * self.unit * served, budget, uses)
            row = torch.zeros_like(served, dtype=torch.long)
            return Choice(served & (power <= 0), amount, row, power.clamp(max=0))
        row, snr = self.tuner.best(strength, amount)
        if noise is None:
            power = self.power(strength, amount, snr)
            return Choice(served & (power <= 0), amount, row, power.clamp(max=0))
        other = (noise[2] * 1000).long() % len(self.layout.payloads)
        row = torch.where(noise[2].abs() > 1.2, other, row)
        snr = self.tuner(strength, amount)[1].gather(-1, row[..., None])[..., 0] + noise[3]
        return Choice(served, amount, row, self.power(strength, amount, snr).clamp(max=0))

    def admitted(self, wanted: Tensor, strength: Tensor, budget: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the wanted who fit the limits, strongest first, and each one's fewest units.

        Channel uses have a least: the fewest at which the tuner's SNR is within the power limit.
        """
        if not self.layout.uses:
            return wanted, torch.zeros(())
        fewest, most = self.layout.uses
        rates = torch.logspace(math.log10(fewest), math.log10(most), _RATES_TRIED).round()
        seen = strength[..., None] if self.layout.uncertain else torch.zeros(1)
        snr = self.tuner(*torch.broadcast_tensors(seen, (rates / self.unit).log()))[1][..., 0]
        able, first = (snr + self.margin <= strength[..., None]).max(-1)
        least, wanted, order = rates[first], wanted & able, strength.argsort(-1, descending=True)
        taken = (least * wanted).gather(-1, order).cumsum(-1)
        fits = torch.empty_like(wanted).scatter_(-1, order, taken <= budget * self.unit + 0.01)
        return wanted & fits, least / self.unit

    def amounts(self, served: Tensor, share: Tensor, budget: Tensor, least: Tensor) -> Tensor:
        """What each user gets if it is served, beside the others, who may be served in part."""
        weights = share.exp()
        total = (served * weights).sum(-1, keepdim=True) + (1 - served) * weights
        if not self.layout.uses:
            return budget.log() + share - total.log()
        spare = F.relu(budget - (served * least).sum(-1, keepdim=True) - (1 - served) * least)
        most = self.layout.uses[1] / self.unit
        idle = spare + 1e-6  # more uses can cost more energy, so the softmax may leave some
        return (least + spare * weights / (total + idle)).clamp(max=most).log()

    def power(self, strength: Tensor, amount: Tensor, snr: Tensor) -> Tensor:
        """That gives this SNR and the margin. Noise grows with bandwidth, but not with uses."""
        return snr + self.margin - strength + (0 if self.layout.uses else amount)

    def _whole(
        self, strength: Tensor, uses: Tensor, budget: Tensor, limits: tuple[int, int]
    ) -> tuple[Tensor, Tensor]:
        """Round down, then up for as many as the budget allows of those who save most by it.

        Returns the amounts and their powers.
        """
        floors = (uses + 1e-4).floor()
        both = (torch.stack([floors, floors + 1]).clamp(*limits) / self.unit).log()
        power = self.power(strength, both, self.tuner(strength.expand_as(both), both)[1][..., 0])
        energy = (power + both).exp() * self.unit / limits[1]
        costs = torch.where(power <= 0, energy, 1.0)
        saving = (costs[0] - costs[1]) * (floors > 0)
        left = (budget * self.unit).round() - floors.sum(-1, keepdim=True)
        raised = (saving > 0) & (saving.argsort(-1, descending=True).argsort(-1) < left)
        return torch.where(raised, both[1], both[0]), torch.where(raised, power[1], power[0])
