"""The system whose constraint is measured task accuracy, and its exact optimum."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from semlink.scheduler.accuracy import AccuracyTable
from semlink.scheduler.channels import Array, from_db
from semlink.scheduler.errors import ScheduleError
from semlink.scheduler.settings import MeasuredSettings
from semlink.scheduler.system import Decision, Layout, System

_SLACK_PER_ACCURACY = 15.0  # makes its slope against SNR like the deadline's
_MOST_CELLS = 50_000_000


class Measured(System):
    """Each user sends one image in k channel uses, and must reach the target accuracy."""

    settings: MeasuredSettings

    def __init__(
        self, settings: MeasuredSettings | None = None, table: AccuracyTable | None = None
    ) -> None:
        settings = settings or MeasuredSettings()
        self.table = table = table or AccuracyTable.read(settings.table, settings.scheme)
        rates = np.arange(table.k[0], table.k[-1] + 1)
        least_db = table.least_snr_db(rates, settings.target_accuracy)
        if not (able := np.isfinite(least_db)).any():
            best = table(rates, table.snr_db[-1])
            raise ScheduleError(
                f"target_accuracy = {settings.target_accuracy:g} cannot be met: the best that can "
                f"be reached is {best.max():.4f}, at k = {rates[best.argmax()]}"
            )
        self._rates, self._least_snr = rates[able], from_db(least_db[able] + 1e-10)
        if (fewest := self._rates[0]) > settings.channel_uses:
            raise ScheduleError(
                f"channel_uses = {settings.channel_uses} serves nobody: the target needs {fewest}"
            )
        self.budget, self.unit = settings.channel_uses, float(np.sqrt(table.k[0] * table.k[-1]))
        self.layout = Layout(
            payloads=(0.0,),
            constraints=1,
            snr_db=(max(least_db.min() - 12, table.snr_db[0]), least_db[able].max() + 12),
            uses=(int(self._rates[0]), int(table.k[-1])),
            uncertain=settings.fading.uncertain,
        )
        super().__init__(settings, table.k[-1] / settings.symbol_rate_hz, settings.symbol_rate_hz)

    def _carry(self, gains: Array, decision: Decision) -> tuple[Array, Array]:
        rate_hz = self.settings.symbol_rate_hz
        snr = gains * decision.power_w / (self.noise_w_per_hz * rate_hz)
        accuracy = self.table(decision.resource, 10 * np.log10(np.maximum(snr, 1e-30)))
        short = _SLACK_PER_ACCURACY * (self.settings.target_accuracy - accuracy)
        return decision.resource / rate_hz, short[..., None]

    def _solve(self, gains: Array) -> Decision:
        """A multiple-choice knapsack, by dynamic programming over the channel uses."""
        rate_hz, users = self.settings.symbol_rate_hz, len(gains)
        rates = np.r_[0, self._rates]
        powers = np.r_[0, self._least_snr] * self.noise_w_per_hz * rate_hz / gains[:, None]
        costs = np.where(powers <= self.max_power_w, powers * rates / rate_hz, np.inf)
        costs[:, 0] = self.outage_j
        # A rate is of use only if it is cheaper than all lower ones.
        useful = np.diff(np.minimum.accumulate(costs, 1), prepend=np.inf) < 0
        top = int(rates[useful.any(0)].max())
        room = min(self.settings.channel_uses, int((rates * useful).max(1).sum()))
        if users * room > _MOST_CELLS:
            raise ScheduleError(
                f"the exact optimum takes users × channel uses of up to {_MOST_CELLS:,}, "
                f"not {users * room:,}"
            )
        least = np.r_[np.full(top, np.inf), np.zeros(room + 1)]
        before, picks = sliding_window_view(least, top + 1), []
        for own, options in zip(costs, map(np.flatnonzero, useful), strict=True):
            totals = before[:, top - rates[options]] + own[options]
            picks.append(options[totals.argmin(1)])
            least[top:] = totals.min(1)
        chosen = np.zeros(users, int)
        for user in reversed(range(users)):
            chosen[user] = picks[user][room]
            room -= rates[chosen[user]]
        power_w = powers[np.arange(users), chosen]
        return Decision(chosen > 0, power_w, rates[chosen].astype(float), np.zeros(users, int))
