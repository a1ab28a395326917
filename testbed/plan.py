"""An experiment checked against its data and models, before any work."""

import hashlib
import math
from collections import Counter
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from semlink.phy.errors import InputError
from semlink.semantic.card import Model, PartName, open_model
from semlink.semantic.settings import BpgSettings, Pair, SchemeSettings
from semlink.testbed.data import load_split
from semlink.testbed.experiment import Experiment
from semlink.testbed.readers import Dataset
from semlink.testbed.results import Record, SchemeRecord

_PACKAGES = ("semlink", "sionna-no-rt", "torch", "numpy", "numba", "av")
_PARTS: dict[str, tuple[PartName, ...]] = {"scgir": ("encoder", "coder"), "bpg": ("classifier",)}


@dataclass(frozen=True)
class Entry:
    """One `[[scheme]]` table."""

    label: str
    settings: SchemeSettings
    model: Model

    @property
    def variants(self) -> list[Pair | None]:
        """What is run for it; the best is reported."""
        return [*self.settings.candidates] if isinstance(self.settings, BpgSettings) else [None]


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    data: Dataset
    rates: tuple[int, ...]
    entries: list[Entry]

    @property
    def shown_k(self) -> int:
        """The rate at which sample pictures and constellations are kept."""
        return self.rates[len(self.rates) // 2]

    @property
    def shown_snr_db(self) -> list[float]:
        """The lowest, middle and highest SNR."""
        snrs = self.experiment.sweep.snr_db
        return sorted({snrs[0], snrs[len(snrs) // 2], snrs[-1]})

    def record(self) -> Record:
        """Everything that decides the results."""
        digest = hashlib.sha256(self.data.images.data)
        digest.update(self.data.labels.astype("<i8").data)
        card = self.entries[0].model.card
        return Record(
            experiment=self.experiment.model_dump(mode="json", exclude_none=True),
            versions={package: version(package) for package in _PACKAGES},
            data=Path(self.experiment.data.source).name,
            data_sha256=digest.hexdigest(),
            image_shape=card.image_shape,
            classes=self.data.classes or card.classes,
            schemes={entry.label: _scheme_record(entry) for entry in self.entries},
        )


def make_plan(experiment: Experiment) -> Plan:
    """Open the models and the data, and refuse whatever would fail or mislead later."""
    models = [open_model(scheme.model) for scheme in experiment.scheme]
    for scheme, model in zip(experiment.scheme, models, strict=True):
        model.require(*_PARTS[scheme.kind])
    data = load_split(experiment.data.source, "test", experiment.data.limit)
    for model in models:
        _check_match(model, data, Path(experiment.data.source).name)
    rates = experiment.sweep.rates(math.prod(data.images.shape[1:]))
    for k in rates:
        experiment.link.pilot_count(k)
    labels = _labels(experiment.scheme, models)
    return Plan(experiment, data, rates, list(map(Entry, labels, experiment.scheme, models)))


def _check_match(model: Model, data: Dataset, source: str) -> None:
    card = model.card
    if card.image_shape != data.images.shape[1:]:
        raise InputError(
            f"model {model.name} takes images of shape {card.image_shape}, but {source} has "
            f"{data.images.shape[1:]}"
        )
    if data.labels.max() >= len(card.classes):
        raise InputError(
            f"{source} has the label {data.labels.max()}, but model {model.name} knows only "
            f"{len(card.classes)} classes"
        )
    for label, (theirs, ours) in enumerate(zip(data.classes or (), card.classes, strict=False)):
        named = str(label) not in (theirs, ours)
        if named and _letters(theirs) != _letters(ours):
            raise InputError(
                f"label {label} is {theirs!r} in {source} but {ours!r} in model {model.name}"
            )


def _letters(name: str) -> str:
    """Copies of one data set differ in how they space and punctuate a class's name."""
    return "".join(filter(str.isalnum, name.casefold()))


def _labels(schemes: tuple[SchemeSettings, ...], models: list[Model]) -> list[str]:
    """The kind and the pair; and the model too, where two schemes would look alike."""
    labels = []
    for scheme in schemes:
        detail = scheme.name
        if detail is None and isinstance(scheme, BpgSettings):
            detail = "best" if len(scheme.candidates) > 1 else str(scheme.candidates[0])
        labels.append(f"{scheme.kind} {detail or ''}".strip())
    counts = Counter(labels)
    labels = [
        f"{label} {model.name}" if counts[label] > 1 else label
        for label, model in zip(labels, models, strict=True)
    ]
    label, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} schemes are called {label!r}; give each a different name")
    return labels


def _scheme_record(entry: Entry) -> SchemeRecord:
    card = entry.model.card
    parts = {name: getattr(card, name) for name in _PARTS[entry.settings.kind]}
    hashes = {name: part.sha256 for name, part in parts.items()}
    if isinstance(entry.settings, BpgSettings):
        return SchemeRecord(
            model=entry.model.name,
            sha256=hashes,
            decoder=entry.settings.decoder,
            header="sent" if entry.settings.send_header else "shared",
            pairs=tuple(map(str, entry.variants)),
        )
    encoder = parts["encoder"]
    outside = encoder.architecture if encoder.architecture.kind == "hub" else encoder.teacher
    return SchemeRecord(
        model=entry.model.name,
        sha256=hashes,
        coder="labelled" if parts["coder"].labels_used else "label-free",
        teacher=outside.name if outside else "none",
    )
