"""Users' channel gains over time, and what is reported of them."""

import math
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from semlink.scheduler.settings import CellSettings, Fading

Array = NDArray[Any]

_NEAREST_M = 10.0


def from_db(decibels: Any) -> Any:
    return 10 ** (decibels / 10)


def path_loss_db(distance_m: Array) -> Array:
    """The paper's 128.1 + 37.6 log10 d, with d in kilometres."""
    return 128.1 + 37.6 * np.log10(np.maximum(distance_m, _NEAREST_M) / 1000)


class Channels:
    """Independent channels, each with Gauss-Markov Rayleigh fading and shadowing.

    `median` is each one's power gain before both.
    """

    def __init__(self, fading: Fading, median: Array, random: np.random.Generator) -> None:
        self._fading, self._median, self._random = fading, median, random
        self._state = random.standard_normal((3, *median.shape))
        memories = fading.correlation, fading.correlation, fading.shadowing_correlation
        self._memory = np.reshape(memories, (3,) + (1,) * median.ndim)
        self._past = deque(self._advance() for _ in range(fading.report_delay))

    @classmethod
    def in_cell(
        cls, cell: CellSettings, shape: tuple[int, ...], random: np.random.Generator
    ) -> "Channels":
        """Of users who are newly placed."""
        east, north = random.uniform(-cell.side_m / 2, cell.side_m / 2, (2, *shape))
        return cls(cell.fading, from_db(-path_loss_db(np.hypot(east, north))), random)

    def step(self) -> tuple[Array, Array]:
        """The next power gains, and the reports from which a scheduler must decide."""
        self._past.append(gains := self._advance())
        error_db = self._fading.report_noise_db * self._random.standard_normal(gains.shape)
        return gains, self._past.popleft() * from_db(error_db)

    def _advance(self) -> Array:
        fresh = self._random.standard_normal(self._state.shape)
        self._state = self._memory * self._state + np.sqrt(1 - self._memory**2) * fresh
        real, imaginary, shadow = self._state
        gains: Array = self._median * np.exp(self._fading.shadowing_db * math.log(10) / 10 * shadow)
        return gains * (real**2 + imaginary**2) / 2 if self._fading.rayleigh else gains
