"""What is expected of one link, whose power is given as the SNR that it yields without fading."""

import math
from dataclasses import dataclass

import numpy as np

from semlink.scheduler.accuracy import AccuracyTable
from semlink.scheduler.channels import Array, Channels, from_db
from semlink.scheduler.settings import Fading

_QUANTILES = 5000


@dataclass(frozen=True)
class LinkModel:
    table: AccuracyTable
    rates: tuple[int, ...]
    airtimes: tuple[float, ...]
    """Of a frame at each rate, in any unit."""
    power_db: tuple[float, float]
    """The least and the most."""
    fading: Fading
    floor_db: float = -math.inf
    """Below this SNR, frames are lost."""

    def fades_db(self, count: int, random: np.random.Generator) -> tuple[Array, Array]:
        """Independent frames' fading, and what is expected of it from the frame before."""
        gains, reports = Channels(self.fading, np.ones(count), random).step()
        return 10 * np.log10(gains), self.expected_db(10 * np.log10(reports))

    def expected_db(self, last_db: Array) -> Array:
        """The next frame's fading, given the last one's: a deep Rayleigh fade does not last."""
        fading = self.fading
        fresh = fading.rayleigh * (1 - fading.correlation**2)
        gains = (1 - fresh) * from_db(last_db) + fresh * from_db(-1.5 * fading.shadowing_db)
        return np.asarray(10 * np.log10(gains))

    def accuracy(self, row: Array | int, snr_db: Array | float) -> Array:
        rates = np.array(self.rates)[row]
        return np.asarray(self.table(rates, snr_db) * (np.array(snr_db) >= self.floor_db))

    def best_reachable(self, fades_db: Array) -> tuple[int, float]:
        """The row that is most accurate at full power, and its accuracy."""
        snr_db = self.power_db[1] + fades_db
        means = [float(self.accuracy(row, snr_db).mean()) for row in range(len(self.rates))]
        return int(np.argmax(means)), max(means)

    def best_fixed(self, fades_db: Array, target: float) -> tuple[int, float]:
        """The row and power of least energy that hold the target over this fading; failing
        that, the most accurate."""
        found = []
        if len(fades_db) > _QUANTILES:
            fades_db = np.quantile(fades_db, (np.arange(_QUANTILES) + 0.5) / _QUANTILES)
        for row, airtime in enumerate(self.airtimes):
            powers_db = np.linspace(*self.power_db, 200)
            means = np.array([self.accuracy(row, one + fades_db).mean() for one in powers_db])
            if means[-1] >= target:
                power_db = float(np.interp(target, means, powers_db))
                found.append((from_db(power_db) * airtime, row, power_db))
        return min(found)[1:] if found else (self.best_reachable(fades_db)[0], self.power_db[1])
