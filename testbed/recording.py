"""What a capture holds of its run, so that it can be decoded with no data set and no radio."""

import json
import shutil
import zlib
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from semlink.captures.extension import MODELS, About
from semlink.captures.recorder import Recorder
from semlink.phy.fading import first_draws
from semlink.phy.radio.device import Radio
from semlink.phy.settings import Count, Settings
from semlink.semantic.card import CARD
from semlink.semantic.settings import BpgSettings
from semlink.testbed.folder import CAPTURES
from semlink.testbed.plan import Entry, Plan, receiving_parts
from semlink.testbed.results import Record, SchemeRecord


class RecordedRun(Settings):
    """`semlink:run`. An image's id is its place in the data's test split, and in `labels`."""

    record: Record
    order: list[str]
    """Of the record's schemes, since SigMF sorts keys."""
    labels: Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], Field(min_length=1)]
    batch_size: Count
    """With k, it decides which images share a frame."""
    draws: list[float]
    """See `first_draws`."""


def open_recorder(plan: Plan, record: Record, folder: Path, radio: Radio) -> Recorder:
    """Record into a run's `captures/`, beside copies of the models' receiving parts."""
    experiment = plan.experiment
    for number, entry in enumerate(plan.entries):
        if not (model := entry.model):
            continue
        copy = folder / CAPTURES / MODELS / str(number) / model.name
        copy.mkdir(parents=True, exist_ok=True)
        moved: dict[str, Any] = {}
        for name in receiving_parts(entry.settings):
            part, file = getattr(model.card, name), f"{name}.safetensors"
            shutil.copyfile(model.folder / part.file, copy / file)
            moved[name] = part.model_copy(update={"file": file})
        (copy / CARD).write_bytes(model.card.model_copy(update=moved).model_dump_json().encode())
    run = RecordedRun(
        record=record,
        order=list(record.schemes),
        labels=plan.data.labels.tolist(),
        batch_size=plan.batch_size,
        draws=first_draws(experiment.link, experiment.seed),
    )
    about = About(
        link=record.experiment["link"],
        radio=radio.describe(),
        emulated=radio.emulated,
        snr_cdb=[round(100 * snr_db) for snr_db in experiment.sweep.snr_db],
        run=run.model_dump(mode="json", exclude_none=True),
    )
    return Recorder(folder / CAPTURES, about)


def tag(plan: Plan, record: Record) -> int:
    """16 bits that stand for all that decides what is sent, and so must agree at the two ends."""
    experiment, link = plan.experiment, plan.experiment.link
    schemes = [_sender(entry, record.schemes[entry.label]) for entry in plan.entries]
    draws = [value > 1e-3 for value in first_draws(link, experiment.seed)]
    sweep = plan.rates, experiment.sweep.snr_db, plan.batch_size
    shared = record.data_sha256, sweep, link.fading(), draws, schemes
    return zlib.crc32(json.dumps(shared).encode()) & 0xFFFF


def _sender(entry: Entry, scheme: SchemeRecord) -> Any:
    if isinstance(entry.settings, BpgSettings):
        return [entry.settings.send_header, list(map(str, entry.variants))]
    if entry.own:  # signs alone, since hosts round differently
        return [scheme.sha256["weights"], [value > 0 for value in scheme.sends or ()]]
    return scheme.sha256["sender"]
