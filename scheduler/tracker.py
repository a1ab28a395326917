"""DDPG-EI for one link: the rate and power of each frame, for a target of mean accuracy.

Power is given as the SNR that it yields when the fading is 0 dB, in decibels.
"""

import numpy as np
import torch
from torch import Tensor

from semlink.scheduler import ddpg
from semlink.scheduler.channels import Array
from semlink.scheduler.link_model import LinkModel
from semlink.scheduler.networks import NATS_PER_DB, Critic, Tuner
from semlink.scheduler.system import Layout

_WIDTH, _BATCH, _ROUND, _DRAWS = 48, 256, 50, 40_000
_SLACK_PER_ACCURACY = 10.0
_ABOVE_FLOOR_DB, _CLIMB_DB = 1.5, 2.0
_MEAN_STRENGTH = 4.0  # where the networks' input is centred
_TRIM_DB, _MOST_TRIM_DB = 0.5, 10.0  # for each frame's worth of accuracy that is owed; and in all
_ONLINE_PACE, _ONLINE_NOISE_DB = 0.03, 0.3


class Tracker:
    """It is first trained on the model, and from then on knows only what `hear` tells it.

    The target's Lagrange multiplier is learned by dual ascent. On the link, a trim in decibels
    follows the accuracy that is owed, which takes up what the model had wrong.
    """

    def __init__(
        self,
        model: LinkModel,
        target: float,
        updates: int = 2000,
        seed: int = 0,
        learn: bool = False,
    ) -> None:
        self.model, self.target, self.trim_db, self._learn = model, target, 0.0, learn
        self._random = np.random.default_rng([seed, 4])
        generator = torch.Generator().manual_seed(seed)
        edges_db = model.table.least_snr_db(model.rates, target)
        edges_db = np.minimum(edges_db, model.table.snr_db[-1])
        lowest_db = max(edges_db.min() - 15, model.floor_db + _ABOVE_FLOOR_DB)
        self._times = np.log(np.array(model.airtimes) / min(model.airtimes))
        layout = Layout(
            payloads=tuple(np.log(model.rates) - np.log(model.rates).mean()),
            constraints=1,
            snr_db=(lowest_db, max(edges_db.max(), lowest_db) + 20),
            uncertain=True,
        )
        with ddpg.seeded(seed):
            self._critic = ddpg.Learning(Critic(layout, _WIDTH), 5e-3, 0.05)
            self._tuner = ddpg.Learning(Tuner(layout, _WIDTH), 3e-3, 0.05)
        self._modelled, self._heard = (ddpg.Replay(n, 6, generator) for n in (_DRAWS, 2000))
        self._noise = ddpg.OuNoise((2, 16 * _BATCH), generator)
        self._online_noise = ddpg.OuNoise((2, 1), generator)
        self._log_price = NATS_PER_DB * float(edges_db.min()) + 2
        self._fade_db, self._least_db = 0.0, -np.inf
        self._last = np.zeros(1, int), np.zeros(1)
        self._train(updates)

    def choose(self) -> tuple[int, float]:
        """The next frame's row and power."""
        noise = (
            self._online_noise() * torch.tensor([[0.5], [_ONLINE_NOISE_DB]])
            if self._learn
            else None
        )
        self._last = row, power_db = self._decide(np.array([self._fade_db]), noise)
        return int(row[0]), float(power_db[0])

    def hear(self, snr_db: float | None, accuracy: float) -> None:
        """The last frame's measured SNR, or None if it was lost. Its accuracy is read only when
        learning, since that needs labels; otherwise the table's at that SNR stands in."""
        (row, power_db), model = self._last, self.model
        if self._learn:
            state = np.array([self._fade_db])
            self._heard.add(self._transitions(state, row, power_db, np.array([accuracy])))
            own = self._heard.sample(min(self._heard.added // 2 + 1, _BATCH * 3 // 4))
            self._update(torch.cat([own, self._modelled.sample(_BATCH - len(own))]), _ONLINE_PACE)
        else:
            accuracy = 0 if snr_db is None else float(model.table(model.rates[row[0]], snr_db))
        trim_db = self.trim_db + _TRIM_DB * (self.target - accuracy)
        self.trim_db = min(max(trim_db, -_MOST_TRIM_DB), _MOST_TRIM_DB)
        # After a loss, power climbs until a frame is heard, whatever the actor would choose.
        self._least_db = float(power_db[0]) + _CLIMB_DB if snr_db is None else -np.inf
        heard_db = max(model.floor_db, model.table.snr_db[0]) - 1 if snr_db is None else snr_db
        self._fade_db = float(model.expected_db(heard_db - power_db)[0])

    def _decide(self, reports_db: Array, noise: Tensor | None = None) -> tuple[Array, Array]:
        strength = _strength(reports_db)
        logits, snrs = self._tuner.target(strength, torch.zeros_like(strength))
        row = logits.argmax(1)
        if noise is not None:
            row = torch.where(noise[0].abs() > 1, (noise[0] * 1000).long() % logits.shape[1], row)
        snr_db = snrs[torch.arange(len(row)), row] / NATS_PER_DB
        snr_db = (snr_db + self.trim_db + (0 if noise is None else noise[1])).double().numpy()
        snr_db = np.maximum(snr_db, self.model.floor_db + _ABOVE_FLOOR_DB)
        return row.numpy(), np.maximum(snr_db - reports_db, self._least_db).clip(
            *self.model.power_db
        )

    def _train(self, updates: int) -> None:
        for update in range(updates):
            if update % _ROUND == 0:
                spread_db = 1.5 + 8 * (1 - update / updates) ** 4
                noise = self._noise() * torch.tensor([[1.2], [spread_db]])
                fades_db, reports_db = self.model.fades_db(noise.shape[1], self._random)
                row, power_db = self._decide(reports_db, noise)
                accuracy = self.model.accuracy(row, power_db + fades_db)
                self._modelled.add(self._transitions(reports_db, row, power_db, accuracy))
                if update >= updates / 10:
                    step = 30 * self._shortfall(fades_db, reports_db)
                    self._log_price += min(max(step, -0.4), 0.4)
            self._update(self._modelled.sample(_BATCH), ddpg.pace_at(update / updates))
        draws, (low, high) = (
            self.model.fades_db(_DRAWS, self._random),
            (-_MOST_TRIM_DB, _MOST_TRIM_DB),
        )
        for _ in range(10):
            self.trim_db = (low + high) / 2
            low, high = (self.trim_db, high) if self._shortfall(*draws) > 0 else (low, self.trim_db)

    def _shortfall(self, fades_db: Array, reports_db: Array) -> float:
        row, power_db = self._decide(reports_db)
        return self.target - float(self.model.accuracy(row, power_db + fades_db).mean())

    def _transitions(
        self, reports_db: Array, row: Array, power_db: Array, accuracy: Array
    ) -> Tensor:
        values = np.stack([self._times[row], _SLACK_PER_ACCURACY * (self.target - accuracy)], 1)
        strength, snr = _strength(reports_db), torch.tensor(NATS_PER_DB * (power_db + reports_db))
        return ddpg.transitions(
            strength, 0 * strength, torch.tensor(row), snr, torch.tensor(values)
        )

    def _update(self, batch: Tensor, pace: float) -> None:
        errors = ddpg.critic_errors(self._critic.network, batch)
        self._critic.descend(errors.square().mean(), pace)
        loss = ddpg.tuner_loss(self._tuner.network, self._critic.target, batch, self._cost, 0.02)
        self._tuner.descend(loss, pace)

    def _cost(self, strength: Tensor, snr: Tensor, values: Tensor) -> Tensor:
        """The Lagrangian over its multiplier, and a pull back to the range of the power."""
        power = snr - strength + _MEAN_STRENGTH
        held = power.clamp(*(NATS_PER_DB * end for end in self.model.power_db))
        energy = (power + values[:, 0] - self._log_price).clamp(max=4).exp()
        return energy + values[:, 1] + (power - held).abs().clamp(max=20) * 0.02


def _strength(fades_db: Array) -> Tensor:
    return torch.tensor(NATS_PER_DB * fades_db + _MEAN_STRENGTH, dtype=torch.float32)
