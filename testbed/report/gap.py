"""How far a run on radios falls from a simulated one, at equal measured SNR."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from semlink.phy.settings import FadingSettings
from semlink.testbed.report.wording import number
from semlink.testbed.results import Row, Run

_BEYOND_DB = 0.5  # how far past the simulated sweep's ends a point is still compared


class Gap(NamedTuple):
    row: Row
    """Of the run on radios."""
    simulated: float | None
    """The accuracy at that row's measured SNR, interpolated linearly; None out of range."""


def gaps(radio: Run, simulated: Run) -> list[Gap]:
    """For each row that has a like curve: the same images, scheme, models, k, fading and CSI."""
    if _conditions(radio) != _conditions(simulated):
        return []
    curves = defaultdict(list)
    for row in simulated.rows:
        curves[_kind(simulated, row)].append((row.measured_snr_db, row.accuracy))
    found = []
    for row in radio.rows:
        if curve := curves.get(_kind(radio, row)):
            snrs, accuracies = np.array(sorted(curve)).T
            snr_db = np.nan if row.measured_snr_db is None else row.measured_snr_db
            within = snrs[0] - _BEYOND_DB <= snr_db <= snrs[-1] + _BEYOND_DB
            found.append(Gap(row, float(np.interp(snr_db, snrs, accuracies)) if within else None))
    return found


def gap_tables(runs: Sequence[Run], names: Sequence[str]) -> dict[str, list[dict[str, str]]]:
    """By title, for each pair of a run on radios and a simulated one."""
    return {
        f"{name} against {other}": [_cells(gap) for gap in gaps(radio, simulated)]
        for (radio, name), (simulated, other) in product(zip(runs, names, strict=True), repeat=2)
        if radio.rows[0].radio and not simulated.rows[0].radio
    }


def _conditions(run: Run) -> tuple[object, ...]:
    link = run.record.experiment["link"]
    known = {key: link[key] for key in FadingSettings.model_fields if key in link}
    return run.record.data_sha256, FadingSettings.model_validate(known).fading()


def _kind(run: Run, row: Row) -> tuple[object, ...]:
    source = run.record.schemes[row.scheme].model_dump_json(exclude={"model", "sends", "decides"})
    return source, row.k, row.images, row.csi


def _cells(gap: Gap) -> dict[str, str]:
    row, simulated = gap
    return {
        "Scheme": row.scheme,
        "k": str(row.k),
        "SNR dB": f"{row.snr_db:g}",
        "Measured SNR dB": number(row.measured_snr_db, ".2f"),
        f"{str(row.radio).capitalize()} radios %": f"{100 * row.accuracy:.1f}",
        "Simulated %": number(simulated, ".1f", 100),
        "Gap, points": "" if simulated is None else f"{100 * (row.accuracy - simulated):+.1f}",
    }
