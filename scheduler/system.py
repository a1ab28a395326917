"""What the two system models share. Arrays have users on their last axis."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from semlink.scheduler.channels import Array, Channels, from_db
from semlink.scheduler.errors import ScheduleError
from semlink.scheduler.settings import CellSettings, Table

ROUNDING = 1e-9
"""By which a limit may be passed."""


class Decision(NamedTuple):
    served: Array
    """β, as booleans."""
    power_w: Array
    resource: Array
    """Bandwidth in hertz, or channel uses."""
    row: Array
    """Of the compression table; 0 in the measured model, where the resource is the rate."""


class Outcome(NamedTuple):
    spent_j: Array
    airtime_s: Array
    needed_s: Array
    """How long the whole payload would take, were there no deadline."""
    slacks: Array
    """`[..., users, constraints]`: above 0 where a constraint is broken."""
    unserved: Array
    violated: Array
    """Served, but not within the constraints."""
    energy_j: Array
    """What was spent, and the charge for an outage: being unserved or violated."""


class Layout(Table):
    """What the networks must know of a problem."""

    payloads: tuple[float, ...]
    """The log size of each row."""
    constraints: int
    snr_db: tuple[float, float]
    """The range of the SNR that may be aimed at."""
    uses: tuple[int, int] | None = None
    """The fewest and most of a user, if the resource is channel uses; else it is bandwidth."""
    uncertain: bool = False


class System(ABC):
    """A cell, its costs and its constraints."""

    layout: Layout
    budget: float
    """Of the resource."""
    unit: float
    """A usual amount of the resource."""

    def __init__(self, settings: CellSettings, longest_s: float, reference_hz: float) -> None:
        self.settings, self.longest_s = settings, longest_s
        self.max_power_w: float = from_db(settings.max_power_dbm - 30)
        self.noise_w_per_hz: float = from_db(settings.noise_dbm_per_hz - 30)
        self.outage_j = settings.outage_factor * self.max_power_w * longest_s
        self._reference_hz = reference_hz

    def scenarios(self, count: int, random: np.random.Generator) -> tuple[Array, Array]:
        """The gains of newly placed users, and their reports: both `[count, users]`."""
        return Channels.in_cell(self.settings, (count, self.settings.users), random).step()

    def strength(self, gains: Array) -> Array:
        """The log of the SNR that full power gives, in one `unit` of the resource."""
        full = self.max_power_w / (self.noise_w_per_hz * self._reference_hz)
        return np.asarray(np.log(np.maximum(gains * full, 1e-30)))

    def outcome(self, gains: Array, decision: Decision) -> Outcome:
        """What a decision costs on these true gains. One beyond the cell's limits is refused."""
        served, power_w, resource, _ = decision
        if not ((power_w >= 0) & (power_w <= self.max_power_w * (1 + ROUNDING))).all():
            raise ScheduleError(f"a power is outside 0 to {self.max_power_w:g} W")
        total = np.where(served, resource, 0).sum(-1)
        if not ((resource >= 0).all() and (total <= self.budget * (1 + ROUNDING)).all()):
            raise ScheduleError(f"the users' shares must be 0 or more, and {self.budget:g} in all")
        return self.relaxed_outcome(gains, decision)

    def relaxed_outcome(self, gains: Array, decision: Decision) -> Outcome:
        """Without regard to the budget, which training varies."""
        needed_s, slacks = self._carry(gains, decision)
        airtime_s = np.where(decision.served, np.minimum(needed_s, self.longest_s), 0)
        violated = decision.served & (slacks > ROUNDING).any(-1)
        spent_j, unserved = decision.power_w * airtime_s, ~decision.served
        energy_j = spent_j + self.outage_j * (violated | unserved)
        return Outcome(spent_j, airtime_s, needed_s, slacks, unserved, violated, energy_j)

    def optimum(self, gains: Array) -> Decision:
        """The decision of least energy, outages charged, for each scenario's true gains."""
        decisions = map(self._solve, gains.reshape(-1, gains.shape[-1]))
        return Decision(*(np.reshape(part, gains.shape) for part in zip(*decisions, strict=True)))

    @abstractmethod
    def _carry(self, gains: Array, decision: Decision) -> tuple[Array, Array]:
        """`needed_s` and `slacks`."""

    @abstractmethod
    def _solve(self, gains: Array) -> Decision:
        """One scenario's optimum."""
