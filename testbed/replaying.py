"""Decodes a capture again."""

import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from semlink.captures.capture import Capture
from semlink.captures.extension import MODELS
from semlink.captures.playback import Playback
from semlink.phy.errors import InputError
from semlink.phy.fading import first_draws
from semlink.phy.files import write_bytes
from semlink.phy.radio.link import RadioLink
from semlink.phy.radio.settings import RadioSettings
from semlink.semantic.card import CARD, Model, bundled_models, open_model
from semlink.semantic.progress import Progress, silent
from semlink.semantic.rivals.models import judged_by, open_rival
from semlink.semantic.settings import OwnSettings, RivalSettings, SchemeSettings, names_object
from semlink.testbed import folder as run_folder
from semlink.testbed.catalogue import EXAMPLE_CAPTURE
from semlink.testbed.completion import Source, finish, sweep
from semlink.testbed.experiment import Experiment
from semlink.testbed.plan import Plan, plan_with, receiving_parts
from semlink.testbed.readers import Dataset
from semlink.testbed.recording import RecordedRun
from semlink.testbed.results import Record, Run, SchemeRecord, alike
from semlink.testbed.settings_file import parse
from semlink.testbed.sweep import Sweeper

_CHANGEABLE = (
    r"name|device|sweep\.snr_db|link\.(max_offset_ppm|csi)|"
    r"scheme\.\d+\.(kind|folder|model|judge|name|decoder|iterations)"
)


def replay(
    capture: str | Path | None = None,
    out: str | Path | None = None,
    overrides: Sequence[str] = (),
    *,
    own: Sequence[object] = (),
    overwrite: bool = False,
    progress: Progress = silent,
) -> Run:
    """Feed a capture, or the bundled example, to the receiver; write a run's folder to `out`.

    `overrides` are `a.b=c` settings of the receiver. A lower SNR is reached by adding noise.
    A capture holds no code, and none that it names is run: `own` gives the user's schemes that it
    recorded, in order, as objects or as `module:object` names.
    """
    keys = [override.partition("=")[0].strip() for override in overrides]
    for key in keys:
        if not re.fullmatch(_CHANGEABLE, key):
            raise InputError(
                f"--set {key}: a replay can change only name, device, sweep.snr_db, link.csi, "
                "link.max_offset_ppm, a scheme's model, judge, name, decoder and iterations, and "
                "your own scheme's kind and folder"
            )
    with Capture.open(capture or EXAMPLE_CAPTURE) as opened, TemporaryDirectory() as scratch:
        recorded = parse(RecordedRun, opened.about.run, f"{opened.path}, semlink:run")
        plan, record = _plan(opened, recorded, overrides, keys, own, Path(scratch))
        settings = plan.experiment.link
        assert isinstance(settings, RadioSettings)
        link = RadioLink(settings, Playback(opened, settings), plan.experiment.seed)
        draws = first_draws(settings, link.seed)
        if len(draws) != len(recorded.draws) or not np.allclose(draws, recorded.draws, atol=1e-3):
            made = recorded.record.versions
            raise InputError(
                f"{opened.path} was made with other random draws of fading and noise; install "
                f"torch {made.get('torch')} and sionna-no-rt {made.get('sionna-no-rt')}"
            )
        sweeper = Sweeper(plan)
        with run_folder.claim(record, out, overwrite) as folder:
            run_folder.begin(folder, record, overwrite, [opened.path, *plan.inputs])
            run_folder.discard_batches(folder)  # so that all damage is met, and named
            outcomes = sweep(sweeper, link, folder, progress)
            fits = outcomes["fits"]
            for variant, k, images in opened.too_large:
                if variant < fits.shape[1] and k in plan.rates:
                    fits[[n for n in images if n < len(fits)], variant, plan.rates.index(k)] = False
            return finish(plan, record, folder, outcomes, Source.of(opened))


def _plan(
    capture: Capture,
    recorded: RecordedRun,
    overrides: Sequence[str],
    keys: list[str],
    own: Sequence[object],
    scratch: Path,
) -> tuple[Plan, Record]:
    original = recorded.record
    tables = copy.deepcopy(original.experiment)
    sources = [original.schemes[label] for label in recorded.order if label in original.schemes]
    tables["name"] = f"{tables.get('name')!s:.93}-replay"
    tables.pop("device", None)
    before = parse(Experiment, tables, str(capture.path))
    if not isinstance(before.link, RadioSettings) or len(before.scheme) != len(sources):
        raise InputError(f"{capture.path} is damaged: its semlink:run is not a radio's")
    for table, source in zip(tables["scheme"], sources, strict=True):
        if source.pairs and "modulation" not in table:  # whatever the default has since become
            table["pairs"] = list(source.pairs)
    _put_own(tables["scheme"], before, own)
    experiment = parse(Experiment, tables, "--set", overrides)
    _check_kinds(experiment, before, sources)
    if (experiment.link.csi == "pilot") != (before.link.csi == "pilot"):
        raise InputError("--set link.csi: pilots cannot be added to a capture, or taken out")
    capture.source_level(round(100 * experiment.sweep.snr_db[-1]))
    models = [
        _model(capture, number, scheme, source, keys, scratch)
        for number, (scheme, source) in enumerate(zip(experiment.scheme, sources, strict=True))
    ]
    no_images = np.zeros((0, *original.image_shape), np.uint8)
    data = Dataset(no_images, np.array(recorded.labels), original.classes)
    plan = replace(plan_with(experiment, data, models), batch_size=recorded.batch_size)
    record = plan.record("replay")
    for now, then in zip(record.schemes.values(), sources, strict=True):
        if now.sends is not None and not _sends_alike(now, then):
            raise InputError(
                f"{now.model} did not send this capture: its encoder gives other symbols than "
                f"{then.model!s:.100} did. To try it on this channel, run it with link.kind = "
                '"trace"'
            )
        if now.sha256.get("sender") != then.sha256.get("sender"):
            same = "encoder" in now.sha256 and now.sha256["encoder"] == then.sha256.get("encoder")
            raise InputError(
                f"model {now.model} did not send this capture: its "
                f"{'channel coder' if same else 'encoder'} is not that of {then.model}. To try it "
                'on this channel, run it with link.kind = "trace"'
            )
    changes = {"data_sha256": original.data_sha256, "capture_sha256": capture.sha256}
    return plan, record.model_copy(update=changes)


def _put_own(tables: list[dict[str, Any]], recorded: Experiment, own: Sequence[object]) -> None:
    """In place of whatever the capture names."""
    places = [n for n, scheme in enumerate(recorded.scheme) if isinstance(scheme, OwnSettings)]
    if own and len(own) != len(places):
        raise InputError(f"the capture has {len(places)} own schemes, but {len(own)} were given")
    for number, target in zip_longest(places, own):
        tables[number].pop("folder", None)
        tables[number]["kind"] = "own" if target is None else target
        if names_object(target):
            tables[number]["folder"] = str(Path.cwd())


def _check_kinds(experiment: Experiment, recorded: Experiment, sources: list[SchemeRecord]) -> None:
    for number, (now, then) in enumerate(zip(experiment.scheme, recorded.scheme, strict=True)):
        if now.kind != then.kind:
            raise InputError(f"--set scheme.{number}.kind: it was recorded as {then.kind}")
        if isinstance(now, OwnSettings) and isinstance(then, OwnSettings) and now.target is None:
            raise InputError(
                f"scheme {number} is the user's own {sources[number].model!r:.100}, and a replay "
                f"runs only code that you name: add --set scheme.{number}.kind="
                f"{then.target or 'MODULE:OBJECT'} or, in Python, own=[OBJECT]"
            )


def _sends_alike(now: SchemeRecord, then: SchemeRecord) -> bool:
    """An encoder that draws random numbers is known only by its weights."""
    if then.sends:
        return alike(now.sends, then.sends)
    return now.sha256["weights"] == then.sha256.get("weights")


def _model(
    capture: Capture,
    number: int,
    scheme: SchemeSettings,
    source: SchemeRecord,
    keys: list[str],
    scratch: Path,
) -> Model | None:
    """What the overrides name, or else what was recorded. The paths in the recorded experiment
    are never followed."""
    if scheme.model is None:
        return None
    named = f"scheme.{number}.model" in keys
    if not isinstance(scheme, RivalSettings):
        return (
            open_model(scheme.model)
            if named
            else _recorded(capture, number, scheme, source, scratch)
        )
    judge = scheme.judge if f"scheme.{number}.judge" in keys else None
    if named:
        return open_rival(scheme.model, scheme.kind, judge)
    model = _recorded(capture, number, scheme, source, scratch)
    return judged_by(model, scheme.kind, open_model(judge)) if judge else model


def _recorded(
    capture: Capture, number: int, scheme: SchemeSettings, source: SchemeRecord, scratch: Path
) -> Model:
    """The copy that came with the capture, or a bundled model with the same weights."""
    folder, files = (
        capture.recording.folder,
        {p: f"{p}.safetensors" for p in receiving_parts(scheme)},
    )
    models = []
    for card in map(PurePosixPath, folder.glob(f"{MODELS}/{number}/[!.]*/{CARD}")[:1]):
        place = scratch / str(number) / card.parent.name
        for name in (CARD, *files.values()):
            with folder.open(str(card.with_name(name))) as file:
                write_bytes(place / name, file.read())
        models.append(open_model(place))
        for part, weights in files.items():
            if (found := getattr(models[0].card, part)) and found.file != weights:
                raise InputError(f"{found.file!r:.80} lies outside the capture, and is not opened")
    for model in chain(models, _bundled(scheme)):
        parts = {part: getattr(model.card, part) for part in files}
        if all(found and found.sha256 == source.sha256.get(part) for part, found in parts.items()):
            return model
    raise InputError(
        f"model {source.model!r:.60} is not with {capture.path}, and is not bundled; name its "
        f"folder with --set scheme.{number}.model=FOLDER"
    )


def _bundled(scheme: SchemeSettings) -> Iterator[Model]:
    for model in map(open_model, bundled_models()):
        if isinstance(scheme, RivalSettings) and getattr(model.card, scheme.kind):
            yield open_rival(model.name, scheme.kind)
        else:
            yield model
