"""Leave-one-domain-out: a model and a run for each domain of a data set, and their mean."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from semlink.phy.errors import InputError
from semlink.phy.files import locked
from semlink.semantic.card import CARD, Model, bundled_models
from semlink.testbed.data import list_domains
from semlink.testbed.datasets.settings import EACH
from semlink.testbed.experiment import Description, Experiment, load_experiment
from semlink.testbed.plan import make_plan
from semlink.testbed.report import wording
from semlink.testbed.report.names import PAGE, numbered
from semlink.testbed.results import RECORD, Row, Run, open_run, read_record, write_table
from semlink.testbed.runner import run
from semlink.testbed.settings_file import load
from semlink.testbed.training import Training, train

SUMMARY = "domains.csv"
MAX_DOMAINS = 100


class Mean(NamedTuple):
    """One scheme at one point, over the domains: a line of `domains.csv`."""

    scheme: str
    k: int
    snr_db: float
    accuracy: float
    accuracy_low: float
    accuracy_high: float
    by_domain: dict[str, float]


@dataclass(frozen=True)
class DomainRuns:
    folder: Path
    runs: dict[str, Run]
    means: list[Mean]

    def lines(self) -> list[list[str]]:
        """As the terminal and the page show them, after a line of headings."""
        lines = [["Scheme", "k", "SNR dB", *self.runs, "Mean", "95% interval"]]
        for mean in self.means:
            values = [f"{100 * value:.1f}" for value in (*mean.by_domain.values(), mean.accuracy)]
            interval = f"{100 * mean.accuracy_low:.1f}-{100 * mean.accuracy_high:.1f}"
            lines.append([mean.scheme, str(mean.k), f"{mean.snr_db:g}", *values, interval])
        return lines


def train_domains(file: str | Path, overrides: Sequence[str] = (), **options: Any) -> list[Model]:
    """With `data.domain = "each"`, `train` a model in `out/DOMAIN` without each domain in turn;
    otherwise the one that the file describes. `options` are `train`'s."""
    training = load(Training, Path(file), overrides)
    if training.data.domain != EACH:
        return [train(file, overrides, **options)]
    models = []
    for domain in _domains(training.data.source):
        own = {"data.domain": domain, "out": str(Path(training.out, domain))}
        words = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in own.items()]
        models.append(train(file, [*overrides, *words], **options))
    return models


def run_domains(
    experiment: Description,
    out: str | Path | None = None,
    *,
    overwrite: bool = False,
    **options: Any,
) -> DomainRuns:
    """`run` each domain into `out/DOMAIN`, with the models in each scheme's `model/DOMAIN`.

    An unfinished set of runs resumes. `options` are `run`'s.
    """
    experiment = load_experiment(experiment)
    folds = {domain: _fold(experiment, domain) for domain in _domains(experiment.data.source)}
    candidates = numbered(Path("runs"), experiment.name)
    folder = Path(out or next(f for f in candidates if overwrite or not _obstacle(f)))
    if (reason := _obstacle(folder)) and not (overwrite and (folder / SUMMARY).exists()):
        raise InputError(f"{folder} {reason}")
    with locked(folder):
        for name in (SUMMARY, PAGE):
            (folder / name).unlink(missing_ok=True)
        runs = {
            domain: (not overwrite and _finished(fold, folder / domain))
            or run(fold, folder / domain, overwrite=overwrite, **options)
            for domain, fold in folds.items()
        }
        finished = DomainRuns(folder, runs, _means(runs))
        _write(finished, experiment.name)
    return finished


def _domains(source: str) -> list[str]:
    domains = list_domains(source)
    if not 2 <= len(domains) <= MAX_DOMAINS:
        raise InputError(f"{source} has {len(domains)} domains; 2 to {MAX_DOMAINS} are needed")
    for domain in domains:
        if not re.fullmatch(r"\w[\w -]{0,99}", domain):
            raise InputError(f"the domain {domain!r:.100} cannot name a folder; rename it")
    return domains


def _fold(experiment: Experiment, domain: str) -> Experiment:
    """A model that is not a folder of one for each domain serves them all."""
    schemes = []
    for scheme in experiment.scheme:
        model = scheme.model
        if model and model not in bundled_models() and not Path(model, CARD).exists():
            own = Path(model, domain)
            if not (own / CARD).exists():
                raise InputError(f'no model at {own}; train with data.domain = "each"')
            name = scheme.name or (
                own.parent.name[:60] if _shares_kind(experiment, scheme) else None
            )
            scheme = scheme.model_copy(update={"model": str(own), "name": name})
        schemes.append(scheme)
    data = experiment.data.model_copy(update={"domain": domain})
    return experiment.model_copy(update={"data": data, "scheme": tuple(schemes)})


def _shares_kind(experiment: Experiment, scheme: Any) -> bool:
    """Then results would tell the schemes apart by their models' folders, which are domains."""
    return any(o.kind == scheme.kind and o.model != scheme.model for o in experiment.scheme)


def _obstacle(folder: Path) -> str | None:
    if (folder / SUMMARY).exists():
        return "holds finished runs; choose another --out, or add --overwrite"
    if folder.is_file() or any((folder / name).exists() for name in (RECORD, CARD, PAGE)):
        return "is in other use; choose another --out"
    return None


def _finished(fold: Experiment, folder: Path) -> Run | None:
    """The run that an interrupted call left there, if it is of this very fold."""
    if not (folder / RECORD).exists() or not (stored := read_record(folder)).finished:
        return None
    outcome = {"finished", "radio", "notes"}
    same = stored.model_dump(exclude=outcome) == make_plan(fold).record().model_dump(
        exclude=outcome
    )
    return open_run(folder) if same else None


def _means(runs: dict[str, Run]) -> list[Mean]:
    """The interval's halves are those of the domains' Wilson intervals, added in quadrature."""
    points: dict[tuple[str, int, float], dict[str, Row]] = defaultdict(dict)
    for domain, finished in runs.items():
        for row in finished.rows:
            points[row.scheme, row.k, row.snr_db][domain] = row
    means = []
    for point, rows in points.items():
        if len(rows) < len(runs):
            raise InputError("the domains' images differ in size, and so in k; set data.size")
        mean = fmean(row.accuracy for row in rows.values())
        below = math.hypot(*(row.accuracy - row.accuracy_low for row in rows.values())) / len(rows)
        above = math.hypot(*(row.accuracy_high - row.accuracy for row in rows.values())) / len(rows)
        each = {domain: row.accuracy for domain, row in rows.items()}
        means.append(
            Mean(*point, round(mean, 6), round(mean - below, 6), round(mean + above, 6), each)
        )
    return means


def _write(finished: DomainRuns, title: str) -> None:
    from semlink.testbed.report.page import render

    runs, first = finished.runs, next(iter(finished.runs.values()))
    names = *Mean._fields[:-1], *(f"accuracy:{domain}" for domain in runs)
    lines = ((*mean[:-1], *mean.by_domain.values()) for mean in finished.means)
    write_table(finished.folder / SUMMARY, names, lines)
    render(
        "domains.html",
        finished.folder / PAGE,
        title=title,
        schemes={label: wording.provenance(s) for label, s in first.record.schemes.items()},
        notes=[f"{domain}: {note}" for domain, own in runs.items() for note in own.record.notes],
        lines=finished.lines(),
        conditions={domain: wording.conditions(own) for domain, own in runs.items()},
    )
