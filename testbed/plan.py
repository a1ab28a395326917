"""An experiment checked against its data and models, before any work."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from semlink.captures.settings import complete_trace
from semlink.phy.errors import InputError
from semlink.phy.radio.settings import RadioSettings
from semlink.phy.settings import MAX_K, TraceSettings
from semlink.semantic.card import Model, PartName, open_model
from semlink.semantic.rivals.models import open_rival
from semlink.semantic.rivals.shapes import RIVALS
from semlink.semantic.settings import (
    BpgSettings,
    CapacitySettings,
    OwnSettings,
    Pair,
    RivalSettings,
    SchemeSettings,
)
from semlink.testbed.data import load_data
from semlink.testbed.datasets.listing import letters
from semlink.testbed.experiment import Experiment
from semlink.testbed.readers import Dataset
from semlink.testbed.results import Command, Record, SchemeRecord
from semlink.testbed.tasks import check_task

if TYPE_CHECKING:
    from semlink.testbed.own import Vetted

MAX_OUTCOMES = 250_000_000

_PACKAGES = ("semlink", "sionna-no-rt", "torch", "numpy", "numba", "av")
_PARTS: dict[str, tuple[PartName, ...]] = {
    "scgir": ("encoder", "coder"),
    **dict.fromkeys(("bpg", "bpg-capacity", "label", "own"), ("classifier",)),
    **{kind: (kind, "classifier") for kind in RIVALS},
}
"""Of a model, those that each kind of scheme uses."""
_CODERS = {True: "labelled", False: "label-free"}
_BATCH_IMAGES, _BATCH_VALUES, _MOST_BATCH_VALUES = 512, 2**22, 2**27


@dataclass(frozen=True)
class Entry:
    """One `[[scheme]]` table."""

    label: str
    settings: SchemeSettings
    model: Model | None
    """Only a user's own scheme may have none."""
    own: "Vetted | None" = None

    @property
    def source(self) -> str:
        """Its model's name, or its object's."""
        if isinstance(self.settings, OwnSettings):
            return self.settings.title
        assert self.model
        return self.model.name

    @property
    def variants(self) -> list[Pair | None]:
        """What is run for it; the best is reported."""
        return [*self.settings.candidates] if isinstance(self.settings, BpgSettings) else [None]

    @property
    def rebuilds(self) -> bool:
        """Whether its receiver makes pictures."""
        if self.own:
            return self.own.behaviour.rebuilds
        return isinstance(self.settings, BpgSettings | CapacitySettings | RivalSettings)

    @property
    def trained_k(self) -> tuple[int, int]:
        """The lowest and highest rate that its networks have met."""
        if not self.model:
            return 1, MAX_K
        if isinstance(self.settings, RivalSettings):
            rates: tuple[int, int] = getattr(self.model.card, self.settings.kind).k
            return rates
        coder = self.model.card.coder if self.settings.kind == "scgir" else None
        return (coder and coder.recipe.get("k")) or (1, MAX_K)


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    data: Dataset
    """In a replay it has the labels and no images."""
    rates: tuple[int, ...]
    entries: list[Entry]
    batch_size: int
    classes: tuple[str, ...]

    @property
    def batches(self) -> list[range]:
        """The images' numbers."""
        images, size = range(len(self.data.labels)), self.batch_size
        return [images[first : first + size] for first in images[::size]]

    @property
    def inputs(self) -> list[Path]:
        """The models and any capture that the run reads."""
        link = self.experiment.link
        captures = [Path(link.capture)] if isinstance(link, TraceSettings) else []
        models = [entry.model for entry in self.entries if entry.model]
        judges = [(m.folder / str(c.file)).parent for m in models if (c := m.card.classifier)]
        return [*captures, *(model.folder for model in models), *judges]

    @property
    def shown_k(self) -> int:
        """The rate at which sample pictures and constellations are kept."""
        return self.rates[len(self.rates) // 2]

    @property
    def shown_snr_db(self) -> list[float]:
        """The lowest, middle and highest SNR."""
        snrs = self.experiment.sweep.snr_db
        return sorted({snrs[0], snrs[len(snrs) // 2], snrs[-1]})

    def notes(self) -> list[str]:
        """A coder can do far worse at a rate that it never met."""
        found = []
        for entry in self.entries:
            lowest, highest = entry.trained_k
            if not lowest <= self.rates[0] <= self.rates[-1] <= highest:
                found.append(f"{entry.label} was trained only for k from {lowest} to {highest}")
        return found

    def record(self, command: Command = "run") -> Record:
        """Everything that decides the results."""
        digest = hashlib.sha256(self.data.images.data)
        digest.update(self.data.labels.astype("<i8").data)
        digest.update(b"" if self.data.masks is None else self.data.masks.data)
        return Record(
            command=command,
            experiment=self.experiment.model_dump(mode="json", exclude_none=True),
            versions={package: version(package) for package in _PACKAGES},
            data=Path(self.experiment.data.source).name,
            data_sha256=digest.hexdigest(),
            image_shape=self.data.images.shape[1:],
            classes=self.classes,
            schemes={entry.label: _scheme_record(entry) for entry in self.entries},
        )


def receiving_parts(scheme: SchemeSettings) -> list[PartName]:
    """The parts of its model that a scheme's receiver needs."""
    return [name for name in _PARTS[scheme.kind] if name != "encoder"]


def open_scheme_model(scheme: SchemeSettings) -> Model | None:
    if scheme.model is None:
        return None
    if isinstance(scheme, RivalSettings):
        return open_rival(scheme.model, scheme.kind, scheme.judge)
    return open_model(scheme.model)


def make_plan(experiment: Experiment) -> Plan:
    """Open the models and the data, and refuse whatever would fail or mislead later."""
    models = list(map(open_scheme_model, experiment.scheme))
    for scheme, model in zip(experiment.scheme, models, strict=True):
        if model:
            model.require(*_PARTS[scheme.kind])
    if isinstance(link := experiment.link, TraceSettings):
        link = complete_trace(link, experiment.sweep.snr_db[-1])
        experiment = experiment.model_copy(update={"link": link})
    data = load_data(experiment.data, "test", like=next((m.card for m in models if m), None))
    return plan_with(experiment, data, models)


def plan_with(experiment: Experiment, data: Dataset, models: Sequence[Model | None]) -> Plan:
    """`models` has one for each scheme."""
    for scheme, model in zip(experiment.scheme, models, strict=True):
        if not model:
            continue
        model.require(*receiving_parts(scheme))
        if isinstance(scheme, CapacitySettings):
            _check_capacity(experiment)
        check_task(model, _PARTS[scheme.kind], data, experiment)
        _check_match(model, data, Path(experiment.data.source).name)
    rates = experiment.sweep.rates(n := math.prod(data.images.shape[1:]))
    for k in rates:
        experiment.link.pilot_count(k)
    chosen = None if isinstance(experiment.link, RadioSettings) else experiment.batch_size
    values = _MOST_BATCH_VALUES if chosen else _BATCH_VALUES
    size = min(chosen or _BATCH_IMAGES, max(1, values // max(*rates, n)))
    _check_outcomes(experiment, len(data.labels), len(rates))
    classes, entries = _classes(experiment, data, models), []
    for label, scheme, model in zip(
        _labels(experiment.scheme, models), experiment.scheme, models, strict=True
    ):
        own = None
        if isinstance(scheme, OwnSettings):
            from semlink.testbed.own import vet

            own = vet(scheme, model, experiment, data, classes, rates, size)
        entries.append(Entry(label, scheme, model, own))
    return Plan(experiment, data, rates, entries, size, classes)


def _classes(
    experiment: Experiment, data: Dataset, models: Sequence[Model | None]
) -> tuple[str, ...]:
    """The data's names, or else a model's, or else numbers."""
    if names := data.classes or next((model.card.classes for model in models if model), None):
        return names
    if data.classes is not None:
        raise InputError(f"{Path(experiment.data.source).name} has no labels to score a run by")
    return tuple(map(str, range(data.labels.max() + 1)))


def _check_outcomes(experiment: Experiment, images: int, rates: int) -> None:
    schemes = experiment.scheme
    variants = sum(len(one.candidates) if isinstance(one, BpgSettings) else 1 for one in schemes)
    points = rates * len(experiment.sweep.snr_db)
    if images * variants * points > MAX_OUTCOMES and not experiment.scheduler:
        raise InputError(
            f"{images:,} images × {variants} schemes and pairs × {points:,} points are above the "
            f"limit of {MAX_OUTCOMES:,} outcomes; split the sweep into several runs"
        )


def _check_capacity(experiment: Experiment) -> None:
    link = experiment.link
    if isinstance(link, RadioSettings):
        raise InputError(
            'bpg-capacity is a calculation, with no signal for a radio; use a "simulated" link, or '
            'a "trace" of the radio'
        )
    if link.csi == "none" and link.channel != "awgn":
        raise InputError(
            'bpg-capacity needs to know the fading; set link.csi to "perfect" or "pilot"'
        )


def _check_match(model: Model, data: Dataset, source: str) -> None:
    card = model.card
    if card.image_shape != data.images.shape[1:]:
        raise InputError(
            f"model {model.name} takes images of shape {card.image_shape}, but {source} has "
            f"{data.images.shape[1:]}; data.size and data.channels would convert them"
        )
    if data.labels.max() >= len(card.classes):
        raise InputError(
            f"{source} has the label {data.labels.max()}, but model {model.name} knows only "
            f"{len(card.classes)} classes"
        )
    for label, (theirs, ours) in enumerate(zip(data.classes or (), card.classes, strict=False)):
        named = str(label) not in (theirs, ours)
        if named and letters(theirs) != letters(ours):
            raise InputError(
                f"label {label} is {theirs!r} in {source} but {ours!r} in model {model.name}"
            )


def _labels(schemes: tuple[SchemeSettings, ...], models: Sequence[Model | None]) -> list[str]:
    """The kind and the pair; and the model too, where two schemes would look alike."""
    labels = []
    for scheme in schemes:
        detail = scheme.name
        if detail is None and isinstance(scheme, BpgSettings):
            detail = "best" if len(scheme.candidates) > 1 else str(scheme.candidates[0])
        kind: str = scheme.kind
        if isinstance(scheme, OwnSettings):
            named = isinstance(scheme.target, str)
            kind, detail = (scheme.title, detail) if named else (kind, detail or scheme.title)
        labels.append(f"{kind} {detail or ''}".strip())
    counts = Counter(labels)
    labels = [
        f"{label} {model.name}" if counts[label] > 1 and model else label
        for label, model in zip(labels, models, strict=True)
    ]
    label, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} schemes are called {label!r}; give each a different name")
    return labels


def _scheme_record(entry: Entry) -> SchemeRecord:
    if entry.own:
        return _own_record(entry, entry.own)
    assert entry.model
    settings, card = entry.settings, entry.model.card
    parts: dict[str, Any] = {name: getattr(card, name) for name in _PARTS[settings.kind]}
    hashes = {name: part.sha256 for name, part in parts.items()}
    details: dict[str, Any] = {}
    outside = (parts.get("encoder") or parts["classifier"]).teacher
    if isinstance(settings, BpgSettings):
        details = {
            "decoder": settings.decoder,
            "iterations": settings.iterations,
            "header": "sent" if settings.send_header else "shared",
            "pairs": tuple(map(str, entry.variants)),
        }
    elif isinstance(settings, RivalSettings):
        rival = parts[settings.kind]
        hashes["sender"] = rival.sha256
        details = {"coder": _CODERS[rival.labels_used], "judge": rival.judge or entry.model.name}
    elif settings.kind == "label":
        hashes["sender"] = hashes["classifier"]
    elif settings.kind == "scgir":
        hashes["sender"] = entry.model.sender_sha256()
        details = {"coder": _CODERS[parts["coder"].labels_used]}
        if parts["encoder"].architecture.kind == "hub":
            outside = parts["encoder"].architecture
    return SchemeRecord(
        kind=settings.kind,
        model=entry.model.name,
        sha256=hashes,
        teacher=outside.name if outside else "none",
        **details,
    )


def _own_record(entry: Entry, own: "Vetted") -> SchemeRecord:
    """Nothing is known of how it was trained, so it names a teacher only for its judge."""
    hashes: dict[str, str] = {"weights": own.weights_sha256}
    details: dict[str, Any] = {}
    if entry.model and (part := entry.model.card.classifier):
        hashes["classifier"] = part.sha256
        if own.behaviour.judged:
            details = {"judge": entry.model.name, "teacher": part.teacher and part.teacher.name}
    sends, decides = own.behaviour.sends, own.behaviour.decides
    return SchemeRecord(
        kind="own",
        framework=own.framework,
        model=entry.source,
        sha256=hashes,
        sends=sends,
        decides=decides,
        **details,
    )
