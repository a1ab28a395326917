"""How far a run on radios falls from a simulated one, at equal measured SNR."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from semlink.testbed.results import Row, Run

_BEYOND_DB = 0.5  # how far past the simulated sweep's ends a point is still compared


class Gap(NamedTuple):
    row: Row
    """Of the run on radios."""
    simulated: float
    """The accuracy at that row's measured SNR, interpolated linearly."""


def gaps(radio: Run, simulated: Run) -> list[Gap]:
    """For each row that has a like curve: the same images, scheme, models, k, channel and CSI."""
    if radio.record.data_sha256 != simulated.record.data_sha256:
        return []
    curves = defaultdict(list)
    for row in simulated.rows:
        curves[_kind(simulated, row)].append((row.measured_snr_db, row.accuracy))
    found = []
    for row in radio.rows:
        if (curve := curves.get(_kind(radio, row))) and (snr_db := row.measured_snr_db) is not None:
            snrs, accuracies = np.array(sorted(curve)).T
            if snrs[0] - _BEYOND_DB <= snr_db <= snrs[-1] + _BEYOND_DB:
                found.append(Gap(row, float(np.interp(snr_db, snrs, accuracies))))
    return found


def gap_tables(runs: Sequence[Run], names: Sequence[str]) -> dict[str, list[dict[str, str]]]:
    """By title, for each pair of a run on radios and a simulated one."""
    return {
        f"{name} against {other}": [_cells(gap) for gap in gaps(radio, simulated)]
        for (radio, name), (simulated, other) in product(zip(runs, names, strict=True), repeat=2)
        if radio.rows[0].radio and not simulated.rows[0].radio
    }


def _kind(run: Run, row: Row) -> tuple[object, ...]:
    source = run.record.schemes[row.scheme].model_dump_json(exclude={"model"})
    return source, row.k, row.pilots, row.images, row.channel, row.csi


def _cells(gap: Gap) -> dict[str, str]:
    row = gap.row
    return {
        "Scheme": row.scheme,
        "k": str(row.k),
        "Measured SNR dB": f"{row.measured_snr_db:.2f}",
        f"{str(row.radio).capitalize()} radios %": f"{100 * row.accuracy:.1f}",
        "Simulated %": f"{100 * gap.simulated:.1f}",
        "Gap, points": f"{100 * (row.accuracy - gap.simulated):+.1f}",
    }
