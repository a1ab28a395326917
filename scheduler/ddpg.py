"""The parts of DDPG that both the cell's scheduler and the single link's use."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semlink.scheduler.networks import Critic, Tuner

Network = TypeVar("Network", bound=nn.Module)
Cost = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Minus the reward, from a user's strength, its SNR and the critic's values."""

_ALL_ROWS = 24  # users of a batch for whom every row is weighed


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For new networks, which draw from torch's own generator."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        yield


class OuNoise:
    """Ornstein-Uhlenbeck noise of zero mean and unit variance."""

    def __init__(
        self, shape: tuple[int, ...], random: torch.Generator, theta: float = 0.15
    ) -> None:
        self._random, self._memory = random, 1 - theta
        self._state = torch.randn(shape, generator=random)

    def __call__(self) -> Tensor:
        fresh = torch.randn(self._state.shape, generator=self._random)
        self._state = self._memory * self._state + math.sqrt(1 - self._memory**2) * fresh
        return self._state


class Replay:
    """The latest `size` rows."""

    def __init__(self, size: int, columns: int, random: torch.Generator) -> None:
        self._rows, self._random, self.added = torch.empty(size, columns), random, 0

    def add(self, rows: Tensor) -> None:
        rows = rows[-len(self._rows) :]
        self._rows[(self.added + torch.arange(len(rows))) % len(self._rows)] = rows
        self.added += len(rows)

    def sample(self, count: int) -> Tensor:
        held = min(self.added, len(self._rows))
        return self._rows[torch.randint(held, (count,), generator=self._random)]


class Learning(Generic[Network]):
    """A network, its optimiser, and the target network that follows it (Eqs. 27 and 28)."""

    def __init__(self, network: Network, rate: float, tau: float) -> None:
        self.network, self.target = network, copy.deepcopy(network).requires_grad_(False)
        self._own: list[Tensor] = list(network.parameters())
        self._following: list[Tensor] = list(self.target.parameters())
        self._optimiser = torch.optim.Adam(self._own, rate, (0.9, 0.99), fused=True)
        self._rate, self._tau = rate, tau

    def descend(self, loss: Tensor, pace: float) -> None:
        """One step, at `pace` times the learning rate."""
        for weight, slope in zip(self._own, torch.autograd.grad(loss, self._own), strict=True):
            weight.grad = slope
        self._optimiser.param_groups[0]["lr"] = pace * self._rate
        self._optimiser.step()
        with torch.no_grad():
            torch._foreach_lerp_(self._following, self._own, self._tau)


def pace_at(share: float) -> float:
    """The learning rate's factor, when this share of the training is done."""
    return min(0.02 + 30 * share, 0.002 + (1 - share) ** 2)


def transitions(
    strength: Tensor, amount: Tensor, row: Tensor, snr: Tensor, values: Tensor
) -> Tensor:
    """Rows for the replay: a user's state and action, and the values that the critic must give."""
    return torch.cat([torch.stack([strength, amount, row.float(), snr], -1), values], -1).float()


def critic_errors(critic: Critic, batch: Tensor) -> Tensor:
    """Of Eq. 25, for each of the critic's values."""
    strength, amount, row, snr = batch[:, :4].unbind(1)
    errors: Tensor = critic(strength, amount, row.long(), snr) - batch[:, 4:]
    return errors


def tuner_loss(tuner: Tuner, critic: Critic, batch: Tensor, cost: Cost, softness: float) -> Tensor:
    """Eq. 26 for the SNR, whose gradient comes through the critic. A row is discrete, so its
    softmax is drawn towards the rows that the critic finds cheapest, to within `softness`."""
    logits, snrs = tuner(batch[:, 0], batch[:, 1])
    count, rows = logits.shape
    few = min(count, _ALL_ROWS) * (rows > 1)
    user = torch.cat([torch.arange(count), torch.arange(few).repeat_interleave(rows)])
    row = torch.cat([logits.argmax(1), torch.arange(rows).repeat(few)])
    strength, amount, snr = batch[user, 0], batch[user, 1], snrs[user, row]
    costs = cost(strength, snr, critic(strength, amount, row, snr))
    if not few:
        return costs.mean()
    each = costs[count:].view(few, rows)
    choosing = F.cross_entropy(logits[:few], (-each.detach() / softness).softmax(1))
    return costs[:count].mean() + 0.1 * each.mean() + 0.1 * choosing
