"""A user's scheme in a run: its trials before any work, and its copies in workers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from semlink.phy.errors import InputError
from semlink.semantic.card import Model
from semlink.semantic.networks import load_classifier
from semlink.semantic.own import probes
from semlink.semantic.own.answers import Task
from semlink.semantic.own.loading import load_object
from semlink.semantic.own.networks import Framework
from semlink.semantic.own.scheme import Own, SymbolCountError
from semlink.semantic.settings import OwnSettings
from semlink.testbed.experiment import Experiment
from semlink.testbed.own_classes import check_numbering, class_names, run_labels
from semlink.testbed.readers import Dataset
from semlink.testbed.results import alike


@dataclass(frozen=True)
class Vetted:
    """An object that has passed its trials. A worker is sent the rest, and imports its own."""

    task: Task
    seed: int
    rows: int
    symbols: int
    """At which `behaviour` was taken."""
    behaviour: probes.Behaviour
    weights_sha256: str
    framework: Framework
    target: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return Vetted, tuple(vars(replace(self, target=None)).values())

    def build(self, settings: OwnSettings, model: Model | None, device: str) -> Own:
        target = load_object(settings) if self.target is None else self.target
        scheme = _scheme(target, settings, self.task, self.seed, self.rows, model, device)
        if self.target is None:
            found = probes.behaviour(scheme, self.symbols)
            same = all(map(alike, found[:2], self.behaviour[:2]))
            if not same or scheme.networks.sha256() != self.weights_sha256:
                raise InputError(
                    f"a worker's {settings.title} is not this host's; have its module load saved "
                    "weights, from a file that is the same for all"
                )
        return scheme


def vet(
    settings: OwnSettings,
    model: Model | None,
    experiment: Experiment,
    data: Dataset,
    classes: tuple[str, ...],
    rates: tuple[int, ...],
    rows: int,
) -> Vetted:
    """Try it at every k. `classes` are the run's."""
    channels, height, width = data.images.shape[1:]
    named = any(name != str(label) for label, name in enumerate(classes))
    task = Task((channels, height, width), classes, named, data.masks is not None)
    target, link, seed = load_object(settings), experiment.link, experiment.seed
    scheme = _scheme(target, settings, task, seed, rows, model, "cpu")
    images = torch.from_numpy(data.images[: probes.IMAGES])
    payloads = [k - link.pilot_count(k) for k in rates]
    try:
        probes.check(scheme, images, payloads[0])
        behaviour, weights = probes.behaviour(scheme, payloads[0]), scheme.networks.sha256()
        for payload in payloads[1:]:
            probes.check(scheme, images, payload)
    except SymbolCountError as error:
        k, pilots = link.channel_uses(error.count), " with its pilots" * (link.csi == "pilot")
        raise InputError(f"{error}; if its rate is fixed, set sweep.k = {k}{pilots}") from None
    if scheme.labels is not None:
        if len(unknown := np.setdiff1d(data.labels, scheme.labels)) and not task.segments:
            raise InputError(f"{settings.title}'s classes do not have {classes[unknown[0]]!r}")
    elif len(images) and not behaviour.judged:
        check_numbering(settings.title, experiment.data, classes)
    return Vetted(
        task, seed, rows, payloads[0], behaviour, weights, scheme.networks.framework, target
    )


def _scheme(
    target: Any,
    settings: OwnSettings,
    task: Task,
    seed: int,
    rows: int,
    model: Model | None,
    device: str,
) -> Own:
    scheme = Own(target, settings.title, task, seed, rows)
    if model:
        scheme.judge = load_classifier(model).to(device)
    names = class_names(target, settings.title)
    if labels := run_labels(names, task.classes):
        scheme.task, scheme.labels = replace(task, classes=names, named=True), labels
    return scheme
