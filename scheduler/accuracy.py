"""Task accuracy against k and SNR, as a `semlink run` measured it."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression

from semlink.scheduler.channels import Array
from semlink.scheduler.errors import ScheduleError

BUNDLED = Path(__file__).parent / "bundled"

_NEEDED = ("scheme", "k", "snr_db", "accuracy")


class AccuracyTable:
    """`accuracy` is `[k, snr_db]`, with both rising. It is read linearly in log k and in decibels.

    Dips as the SNR rises are averaged out. Above the table accuracy stays level; below it, or at
    another k, nothing is known and it counts as 0.
    """

    def __init__(self, k: ArrayLike, snr_db: ArrayLike, accuracy: ArrayLike) -> None:
        self.k, self.snr_db = np.array(k, int), np.array(snr_db, float)
        self.accuracy: Array = np.array([isotonic_regression(row).x for row in np.array(accuracy)])
        self.conditions: dict[str, str] = {}
        """What the run's other columns say, such as its `model` and `channel`."""

    @classmethod
    def read(cls, source: str | Path, scheme: str | None = None) -> "AccuracyTable":
        """From a bundled name, a run's folder or its `results.csv`."""
        path = BUNDLED / f"{source}.csv" if source == "fashion-mnist" else Path(source)
        path = path / "results.csv" if path.is_dir() else path
        lines = _lines(path, scheme)
        curves: dict[int, dict[float, tuple[float, float]]] = defaultdict(dict)
        for line in lines:
            k, asked_db, reached_db, accuracy = _point(path, line)
            curves[k][asked_db] = reached_db, accuracy
        points = [np.array(sorted(curves[k].values())).T for k in sorted(curves)]
        lowest, grid = max(own[0, 0] for own in points), np.unique(np.hstack(points)[0])
        if min(own.shape[1] for own in points) < 2 or len(grid := grid[grid >= lowest]) < 2:
            raise ScheduleError(f"{path} needs at least two SNRs at each k")
        table = cls(sorted(curves), grid, [np.interp(grid, *own) for own in points])
        table.conditions = {key: lines[0].get(key) or "" for key in ("model", "channel", "csi")}
        return table

    def __call__(self, k: ArrayLike, snr_db: ArrayLike) -> Array:
        k, snr_db = np.broadcast_arrays(k, snr_db)
        low, high, up = _between(np.log(np.maximum(k, 1e-9)), np.log(self.k))
        left, right, along = _between(snr_db, self.snr_db)
        sides = [
            (1 - up) * self.accuracy[low, at] + up * self.accuracy[high, at] for at in (left, right)
        ]
        known = (self.k[0] <= k) & (k <= self.k[-1]) & (snr_db >= self.snr_db[0] - 1e-9)
        return np.asarray(known * ((1 - along) * sides[0] + along * sides[1]))

    def least_snr_db(self, k: ArrayLike, target: float) -> Array:
        """For each k of a list, where accuracy reaches the target; infinity if it never does."""
        curves = self(np.array(k)[:, None], self.snr_db)
        right = (curves >= target).argmax(1)
        left, each = np.maximum(right - 1, 0), np.arange(len(curves))
        rise = np.maximum(curves[each, right] - curves[each, left], 1e-300)
        back = (curves[each, right] - target).clip(0) / rise
        found = self.snr_db[right] - back * (self.snr_db[right] - self.snr_db[left])
        return np.where(curves[:, -1] >= target, found, np.inf)


def _between(values: Array, knots: Array) -> tuple[Array, Array, Array]:
    """The knots on each side, and how far along each value is."""
    place = np.interp(values, knots, np.arange(len(knots)))
    low = np.floor(place).astype(int)
    return low, np.minimum(low + 1, len(knots) - 1), place - low


def _lines(path: Path, scheme: str | None) -> list[dict[str, str]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file, restval="")
            if missing := [name for name in _NEEDED if name not in (reader.fieldnames or ())]:
                raise ScheduleError(f"{path} is not a run's results: it has no {missing[0]} column")
            lines = [line for line in reader if any(line.values())]
    except OSError as error:
        raise ScheduleError(f"cannot read the table {path}: {error.strerror}") from None
    except (UnicodeDecodeError, csv.Error) as error:
        raise ScheduleError(f"{path} is damaged: {error}") from None
    names = list(dict.fromkeys(line["scheme"] for line in lines))
    if not names:
        raise ScheduleError(f"{path} has no results")
    if scheme not in names and (scheme or len(names) > 1):
        raise ScheduleError(f"{path} has the schemes {', '.join(names)}; set scheme to one of them")
    return [line for line in lines if line["scheme"] == (scheme or names[0])]


def _point(path: Path, line: dict[str, str]) -> tuple[int, float, float, float]:
    """A radio's point stands at the SNR that it measured."""
    reached = line.get("radio") and line.get("measured_snr_db")
    try:
        k, asked_db, accuracy = int(line["k"]), float(line["snr_db"]), float(line["accuracy"])
        reached_db = float(reached or asked_db)
        if 1 <= k <= 100_000 and abs(reached_db) <= 200 and 0 <= accuracy <= 1:
            return k, asked_db, reached_db, accuracy
    except ValueError:
        pass
    cells = ", ".join(f"{name} = {line[name]:.20}" for name in _NEEDED[1:])
    raise ScheduleError(f"{path} is damaged: it has a line with {cells}")
