"""How far a run on radios falls from a simulated one, at equal measured SNR."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from semlink.phy.settings import FadingSettings
from semlink.testbed.report.wording import number
from semlink.testbed.results import Row, Run, alike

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
        if (curve := curves.get(_kind(radio, row))) and _behave_alike(row, radio, simulated):
            snrs, accuracies = np.array(sorted(curve)).T
            snr_db = np.nan if row.measured_snr_db is None else row.measured_snr_db
            within = snrs[0] - _BEYOND_DB <= snr_db <= snrs[-1] + _BEYOND_DB
            found.append(Gap(row, float(np.interp(snr_db, snrs, accuracies)) if within else None))
    return found


def gap_tables(runs: Sequence[Run], names: Sequence[str]) -> dict[str, list[dict[str, str]] | str]:
    """By title, for each run on radios against the simulated runs that have most in common with
    it; or why there is no table."""
    tables: dict[str, list[dict[str, str]] | str] = {}
    simulated = {name: run for run, name in zip(runs, names, strict=True) if not run.rows[0].radio}
    for radio, name in zip(runs, names, strict=True):
        if name in simulated:
            continue
        found = {other: gaps(radio, run) for other, run in simulated.items()}
        met = {
            other: {g.row for g in own if g.simulated is not None} for other, own in found.items()
        }
        for other, own in found.items():
            if not any(met[other] < rest for rest in met.values()):
                table = list(map(_cells, own)) or _mismatch(radio, simulated[other])
                tables[f"{name} against {other}"] = table
    return tables


def _mismatch(radio: Run, simulated: Run) -> str:
    ours, theirs = _conditions(radio), _conditions(simulated)
    if ours.pop("data") != theirs.pop("data"):
        return "the runs have different images"
    for key in sorted(ours.keys() & theirs.keys()):
        if ours[key] != theirs[key]:
            return f"{key} is {ours[key]} on the radios, but {theirs[key]} in the simulation"
    return (
        "the runs have no scheme in common with the same model, k, CSI and number of images; your "
        "own scheme must also have the same name and code, and sweeps with the same lowest k"
    )


def _conditions(run: Run) -> dict[str, object]:
    link = run.record.experiment["link"]
    known = {key: link[key] for key in FadingSettings.model_fields if key in link}
    return FadingSettings.model_validate(known).fading() | {"data": run.record.data_sha256}


def _kind(run: Run, row: Row) -> tuple[object, ...]:
    """Own schemes can share their weights, or have none, so they go by their names too."""
    scheme = run.record.schemes[row.scheme]
    source = scheme.model_dump_json(exclude={"model", "sends", "decides"})
    return source, scheme.kind == "own" and row.scheme, row.k, row.images, row.csi


def _behave_alike(row: Row, *runs: Run) -> bool:
    one, other = (run.record.schemes[row.scheme] for run in runs)
    return alike(one.sends, other.sends) and alike(one.decides, other.decides)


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
