"""Sets schedulers beside the exact optimum, on the same new scenarios."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from semlink.scheduler.baselines import Scheduler, fixed_scheduler, random_scheduler
from semlink.scheduler.drgo import Drgo
from semlink.scheduler.errors import ScheduleError
from semlink.scheduler.measured import Measured
from semlink.scheduler.settings import DrgoSettings, MeasuredSettings
from semlink.scheduler.system import Decision, System

MAX_DRAWS = 2_000_000
"""Of users times scenarios."""
_DRAWS_AT_ONCE = 50_000


class Score(NamedTuple):
    """A line of `schedule.csv`. Energies are of the mean scenario; rates are shares of users."""

    policy: str
    users: int
    scenarios: int
    energy_j: float
    """Spent, and charged for outages."""
    energy_vs_optimum: float | None
    """With the optimum's own charges taken off both, so that they cannot dilute it."""
    violation_rate: float
    """Served, but late or not accurate enough."""
    unserved_rate: float
    outage_rate: float
    """The last two together."""
    spent_j: float
    delay_s: float | None
    """The mean time on the air of those served."""


def make_system(settings: DrgoSettings | MeasuredSettings) -> System:
    return Drgo(settings) if isinstance(settings, DrgoSettings) else Measured(settings)


def check_size(users: int, scenarios: int) -> None:
    if not 1 <= users * scenarios <= MAX_DRAWS:
        raise ScheduleError(
            f"{scenarios:,} scenarios of {users:,} users: their product must be 1 to {MAX_DRAWS:,}"
        )


class Judge:
    """Scenarios from a stream that no training draws on, with their optimum, which knows the true
    gains even when reports are late or noisy."""

    def __init__(self, system: System, scenarios: int = 1000, seed: int = 0) -> None:
        check_size(system.settings.users, scenarios)
        self.system, self._seed = system, seed
        self._gains, self._reports = system.scenarios(scenarios, np.random.default_rng([seed, 2]))
        self._best = system.outcome(self._gains, system.optimum(self._gains))

    def simple_schedulers(self) -> dict[str, Scheduler]:
        random = np.random.default_rng([self._seed, 3])
        fixed = fixed_scheduler(self.system, random)
        return {"fixed": fixed, "random": random_scheduler(self.system, random)}

    def score(self, name: str, scheduler: Scheduler | None = None) -> Score:
        """Of the optimum, if no scheduler is given."""
        best, (scenarios, users) = self._best, self._gains.shape
        outcome = best
        if scheduler:
            pieces = np.array_split(self._reports, -(-self._reports.size // _DRAWS_AT_ONCE))
            parts = zip(*map(scheduler, pieces), strict=True)
            outcome = self.system.outcome(self._gains, Decision(*map(np.concatenate, parts)))
        excess_j, least_j = (outcome.energy_j - best.energy_j).sum(), best.spent_j.sum()
        airtimes_s = outcome.airtime_s[~outcome.unserved]
        return Score(
            policy=name,
            users=users,
            scenarios=scenarios,
            energy_j=float(outcome.energy_j.sum() / scenarios),
            energy_vs_optimum=float(1 + excess_j / least_j) if least_j else None,
            violation_rate=float(outcome.violated.mean()),
            unserved_rate=float(outcome.unserved.mean()),
            outage_rate=float((outcome.violated | outcome.unserved).mean()),
            spent_j=float(outcome.spent_j.sum() / scenarios),
            delay_s=float(airtimes_s.mean()) if len(airtimes_s) else None,
        )


def evaluate(
    system: System, schedulers: Mapping[str, Scheduler], scenarios: int = 1000, seed: int = 0
) -> list[Score]:
    """The optimum, these schedulers, and the fixed and random ones."""
    judge = Judge(system, scenarios, seed)
    named = {"optimum": None, **schedulers, **judge.simple_schedulers()}
    return [judge.score(name, scheduler) for name, scheduler in named.items()]
