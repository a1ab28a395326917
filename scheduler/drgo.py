"""The paper's system (Eqs. 4 to 9, Problems 17 and 18) under a deadline, and its exact optimum."""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import lambertw

from semlink.scheduler import bounds
from semlink.scheduler.channels import Array
from semlink.scheduler.errors import ScheduleError
from semlink.scheduler.settings import DrgoSettings
from semlink.scheduler.system import Decision, Layout, System

_LOG_PRICES = (-200.0, 200.0)


class Drgo(System):
    """Each user sends one row's payload at the Shannon rate, and stops at the deadline.

    Its constraints are the deadline and the task's bound, which holds for each user.
    """

    settings: DrgoSettings

    def __init__(self, settings: DrgoSettings | None = None) -> None:
        settings = settings or DrgoSettings()
        dimensions, losses = np.array(settings.compression, float).T
        self.bits: Array = dimensions / settings.source_dimension * settings.source_bits
        variances = bounds.total_variance(losses, settings.model_variance, settings.data_variance)
        self.admissible = _admissible(settings, variances)
        self.budget = settings.bandwidth_hz
        self.unit = float(np.median(self.bits)) / settings.deadline_s
        self.layout = Layout(
            payloads=tuple(np.log(self.bits / np.median(self.bits)).round(6)),
            constraints=2,
            snr_db=(-30, 50),
            uncertain=settings.fading.uncertain,
        )
        super().__init__(settings, settings.deadline_s, self.unit)

    def rate(self, gains: Array, power_w: Array, bandwidth_hz: Array) -> Array:
        """Eq. 4 with no interference, in bits a second."""
        snr = gains * power_w / (self.noise_w_per_hz * np.maximum(bandwidth_hz, 1e-30))
        return np.asarray(bandwidth_hz * np.log1p(snr) / math.log(2))

    def _carry(self, gains: Array, decision: Decision) -> tuple[Array, Array]:
        rate = self.rate(gains, decision.power_w, decision.resource)
        needed_s = self.bits[decision.row] / np.maximum(rate, 1e-30)
        distorted = np.where(self.admissible[decision.row], -0.5, 0.5)
        return needed_s, np.stack([np.log(needed_s / self.longest_s), distorted], -1)

    def _solve(self, gains: Array) -> Decision:
        """All send the smallest admissible payload over the whole deadline, so those served are
        the strongest m. Each price of bandwidth bounds every m's cost from below, and an m is
        solved only while its bound is under the best cost so far."""
        row, users = int(self.admissible.argmax()), len(gains)
        nats_per_s = self.bits[row] * math.log(2) / self.longest_s
        order = np.argsort(-gains)
        full = gains[order] * self.max_power_w / (self.noise_w_per_hz * nats_per_s)
        filling = _Filling(full[full > 1 + 1e-6], self.budget / nats_per_s)
        charges = self.settings.outage_factor * (users - np.arange(filling.most + 1))
        floors = np.full(filling.most + 1, -np.inf)
        best, widths, floors[0] = charges[0], np.zeros(0), np.inf
        while floors.min() < best:
            count = filling.most - int(floors[::-1].argmin())
            price = filling.price(count)
            own = filling.widths(price, filling.most)
            powers = filling.powers(own)
            if (cost := powers[:count].sum() + charges[count]) < best:
                best, widths = cost, own[:count]
            duals = np.cumsum(powers + price * own) - price * filling.budget + charges[1:]
            floors[1:] = np.maximum(floors[1:], duals)
            floors[count] = np.inf
        served, (power_w, resource) = np.zeros(users, bool), np.zeros((2, users))
        chosen = order[: len(widths)]
        served[chosen], resource[chosen] = True, widths * nats_per_s
        power_w[chosen] = self.max_power_w * np.minimum(filling.powers(widths), 1)
        return Decision(served, power_w, resource, np.full(users, row))


class _Filling:
    """Water-filling, strongest user first. Bandwidth b is in hertz per nat a second, and power is
    a share of the most: b·(exp(1/b) − 1)/`full`."""

    def __init__(self, full: Array, budget: float) -> None:
        self.full, self.budget = full, budget
        self.least = -1 / (lambertw(-np.exp(-1 / full) / full, -1).real + 1 / full)
        self.most = int(np.searchsorted(np.cumsum(self.least), budget))
        """How many can be served."""

    def powers(self, widths: Array) -> Array:
        return np.asarray(widths * np.expm1(1 / widths) / self.full[: len(widths)])

    def widths(self, price: float, count: int) -> Array:
        """Those that minimise power + price × bandwidth."""
        level = price * self.full[:count]
        root = np.sqrt(2 * level)  # near its branch point, Lambert's function needs its series
        exact = 1 + lambertw((np.maximum(level, 1e-8) - 1) / math.e).real
        efficiency = np.where(level < 1e-8, root - root**2 / 3, exact)
        return np.asarray(np.maximum(self.least[:count], 1 / efficiency))

    def price(self, count: int) -> float:
        """At which the first `count` users take the whole budget."""

        def excess(log_price: float) -> float:
            return math.log(self.widths(math.exp(log_price), count).sum() / self.budget)

        return math.exp(brentq(excess, *_LOG_PRICES))


def _admissible(settings: DrgoSettings, variances: Array) -> Array:
    """Which rows meet 17h or 18h."""
    printed = settings.bound == "printed"
    if settings.kind == "inference":
        bound = bounds.printed_inference_bound if printed else bounds.inference_bound
        key, values = "max_gap", bound(variances, settings.boundary, settings.confidence)
    elif printed:
        key = "max_learning_gap"
        values = bounds.printed_training_bound(variances, settings.smoothness, settings.step_size)
    else:
        key, values = "max_variance", variances
    if values.min() > (limit := getattr(settings, key)):
        raise ScheduleError(
            f"{key} = {limit:g} cannot be met: the best that can be reached is "
            f"{values.min():.4g}, at dimension {settings.compression[values.argmin()][0]}"
        )
    return np.asarray(values <= limit)
