"""Trains DDPG-EI on a cell. It sees what its own decisions cost, and never the optimum."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from semlink.scheduler import ddpg
from semlink.scheduler.card import Card
from semlink.scheduler.channels import Array, Channels, from_db
from semlink.scheduler.errors import ScheduleError
from semlink.scheduler.networks import Actor, Choice, Critic
from semlink.scheduler.policy import Policy, to_decision
from semlink.scheduler.settings import Recipe
from semlink.scheduler.system import Outcome, System

_USERS_A_ROUND, _UPDATES_A_ROUND = 500, 20
_BATCH, _USERS_A_BATCH = 192, 400
_SHARPNESS = 30.0  # of the selection's logit, against a user's advantage in outage charges
_MARGINS = np.r_[0, np.geomspace(0.004, 4, 25)]
_CALIBRATIONS = (0.4, 0.8, 1.0)


def train(
    system: System,
    recipe: Recipe | None = None,
    seed: int = 0,
    watch: Callable[[int, Policy], None] = lambda updates, policy: None,
) -> Policy:
    """`watch` is shown the policy before each round, and at the end."""
    recipe, began = recipe or Recipe(), time.process_time()
    trainer = _Trainer(system, recipe, seed)

    def policy() -> Policy:
        card = Card(
            system=system.settings.model_dump(mode="json", exclude_none=True),
            layout=system.layout,
            recipe=recipe,
            seed=seed,
            steps=trainer.steps,
            training_s=round(time.process_time() - began, 1),
        )
        return Policy(card, trainer.deployed, system)

    calibrations = {math.ceil(share * recipe.updates) for share in _CALIBRATIONS}
    for update in range(recipe.updates):
        if update % _UPDATES_A_ROUND == 0:
            watch(update, policy())
            trainer.explore(update / recipe.updates)
        trainer.update(update)
        if update + 1 in calibrations:
            trainer.calibrate(3 if update + 1 == recipe.updates else 1)
    watch(recipe.updates, policy())
    return policy()


class _Trainer:
    def __init__(self, system: System, recipe: Recipe, seed: int) -> None:
        self.system, self.recipe, self.steps = system, recipe, 0
        self._places = np.random.default_rng([seed, 1])
        random = torch.Generator().manual_seed(seed)
        with ddpg.seeded(seed):
            self.deployed = actor = Actor(system.layout, system.unit, recipe.width)
            critic = Critic(system.layout, recipe.width)
        self._critic = ddpg.Learning(critic, recipe.critic_rate, recipe.tau)
        self._tuner = ddpg.Learning(actor.tuner, recipe.actor_rate, recipe.tau)
        self._allocator = ddpg.Learning(actor.allocator, recipe.actor_rate, recipe.tau)
        actor.tuner, actor.allocator = self._tuner.target, self._allocator.target
        self._replay = ddpg.Replay(40_000, 5 + system.layout.constraints, random)
        self._states = {users: ddpg.Replay(4096, users + 1, random) for users in recipe.users}
        self._noises = {
            users: ddpg.OuNoise((4, _scenarios(users, _USERS_A_ROUND // 4), users), random)
            for users in recipe.users
        }

    def explore(self, share: float) -> None:
        """Act, with noise, on new scenarios of each size."""
        spread = 0.1 + 2 * (1 - share) ** 6
        for users, noise in self._noises.items():
            draws = noise() * torch.tensor([1, 1, 1, spread])[:, None, None]
            gains, strength, budget = self._draw(draws.shape[1], users)
            choice = self.deployed(strength, budget, draws)
            outcome = self._act(gains, choice)
            airtime = np.log(np.maximum(outcome.needed_s / self.system.longest_s, 1e-9))
            values = np.concatenate([airtime[..., None], outcome.slacks], -1).clip(-8, 8)
            actor = self.deployed
            snr = choice.power + actor.margin - actor.power(strength, choice.amount, 0 * strength)
            rows = ddpg.transitions(strength, choice.amount, choice.row, snr, torch.tensor(values))
            self._replay.add(rows[choice.served])
            self._states[users].add(torch.cat([budget, strength], 1))
        if not self._replay.added:
            raise ScheduleError("no user is within reach; raise max_power_dbm or lower side_m")

    def update(self, number: int) -> None:
        pace, batch = ddpg.pace_at(number / self.recipe.updates), self._replay.sample(_BATCH)
        errors = ddpg.critic_errors(self._critic.network, batch)
        if self.system.layout.uncertain:
            self._critic.descend(errors.square().mean(), pace)
        else:  # precision matters most at the edge of a constraint
            weights = 1 / (0.3 + batch[:, 5:6].abs())
            self._critic.descend((weights * (errors.square() + 1e-5).sqrt()).mean(), pace)
        loss = ddpg.tuner_loss(self._tuner.network, self._critic.target, batch, self._cost, 0.1)
        self._tuner.descend(loss, pace)
        users = self.recipe.users[number % len(self.recipe.users)]
        states = self._states[users].sample(_scenarios(users, _USERS_A_BATCH))
        self._allocator.descend(self._allocation_loss(states[:, 1:], states[:, :1]), pace)

    def calibrate(self, effort: int) -> None:
        """Search for the margin of least cost, by trying some on the same new scenarios."""
        drawn = [self._draw(_scenarios(users, 400 * effort), users) for users in self._states]
        costs: dict[int, float] = {}

        def cost(place: int) -> float:
            self.deployed.margin.fill_(_MARGINS[place])
            if place not in costs:
                outcomes = (self._act(gains, self.deployed(*state)) for gains, *state in drawn)
                costs[place] = sum(math.log(outcome.energy_j.mean()) for outcome in outcomes)
            return costs[place]

        best = min(range(2, len(_MARGINS), 4), key=cost)
        for stride in (2, 1):
            best = min(
                np.clip([best - stride, best, best + stride], 0, len(_MARGINS) - 1), key=cost
            )
        self.deployed.margin.fill_(
            _MARGINS[min(best + 1, len(_MARGINS) - 1)]
        )  # too little is worse

    def _draw(self, count: int, users: int) -> tuple[Array, Tensor, Tensor]:
        """True gains, and the state. A change of the power limit is a change of every gain."""
        system, recipe = self.system, self.recipe
        gains, reports = Channels.in_cell(system.settings, (count, users), self._places).step()
        power, budget = self._places.uniform(-1, 1, (2, count, 1))
        scale = from_db(power * recipe.power_spread_db)
        budget = system.budget * recipe.budget_spread**budget
        budget = np.ceil(budget) if system.layout.uses else budget
        state = system.strength(reports * scale), budget / system.unit
        strength, budgets = (torch.tensor(part, dtype=torch.float32) for part in state)
        return gains * scale, strength, budgets

    def _act(self, gains: Array, choice: Choice) -> Outcome:
        self.steps += len(gains)
        return self.system.relaxed_outcome(gains, to_decision(self.system, choice))

    def _cost(self, strength: Tensor, snr: Tensor, values: Tensor) -> Tensor:
        """A user's log energy, up to a constant, and the Lagrangian penalty."""
        return snr + values[..., 0] + self.recipe.penalty * F.softplus(values[..., 1:], 300).sum(-1)

    def _allocation_loss(self, strength: Tensor, budget: Tensor) -> Tensor:
        """Eq. 26 for selection and shares, through the targets of the tuner and the critic."""
        actor, charge = self.deployed, self.system.settings.outage_factor
        serve, share = self._allocator.network(strength, budget)
        admitted, least = actor.admitted(serve > 0, strength, budget)
        served = (torch.sigmoid(serve) * (admitted | (serve <= 0))).detach().requires_grad_()
        amount = actor.amounts(served, share, budget, least)
        row, snr = actor.tuner.best(strength, amount)
        values = self._critic.target(strength, amount, row, snr)
        power = actor.power(strength, amount, snr)
        broken = F.relu(values[..., 1:] - 0.03).sum(-1)
        energy = power + values[..., 0] - math.log(charge)
        costs = 1 + F.elu(energy) + 3 * broken
        if not actor.layout.uses:
            costs = costs + 2 * F.softplus(power + 0.05, 30)
        total = (served * costs + 1 - served).sum(-1)
        scale = (served * costs).sum(-1).detach() + 0.01 * strength.shape[-1]
        harm, slopes = torch.autograd.grad(total.sum(), (served, share))
        # The logit learns what serving saves; a sigmoid's own gradient would vanish too early.
        choosing = F.smooth_l1_loss(serve, -_SHARPNESS * harm.clamp(-0.5, 0.5), beta=4.0)
        sharing: Tensor = (share * slopes / scale[:, None]).sum(-1).mean()
        return sharing + 0.02 * choosing


def _scenarios(users: int, total: int) -> int:
    return max(1, total // users)
