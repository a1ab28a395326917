"""Decodes a capture again."""

import copy
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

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
from semlink.testbed import folder as run_folder
from semlink.testbed.catalogue import EXAMPLE_CAPTURE
from semlink.testbed.completion import Source, finish, sweep
from semlink.testbed.experiment import Experiment
from semlink.testbed.plan import Plan, plan_with
from semlink.testbed.readers import Dataset
from semlink.testbed.recording import RecordedRun
from semlink.testbed.results import Record, Run, SchemeRecord
from semlink.testbed.settings_file import parse
from semlink.testbed.sweep import Sweeper

_CHANGEABLE = (
    r"name|sweep\.snr_db|link\.(max_offset_ppm|csi)|scheme\.\d+\.(model|name|decoder|iterations)"
)


def replay(
    capture: str | Path | None = None,
    out: str | Path | None = None,
    overrides: Sequence[str] = (),
    *,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Run:
    """Feed a capture, or the bundled example, to the receiver; write a run's folder to `out`.

    `overrides` are `a.b=c` settings of the receiver. A lower SNR is reached by adding noise.
    """
    keys = [override.partition("=")[0].strip() for override in overrides]
    for key in keys:
        if not re.fullmatch(_CHANGEABLE, key):
            raise InputError(
                f"--set {key}: a replay can change only name, sweep.snr_db, link.csi, "
                "link.max_offset_ppm, and a scheme's model, name, decoder and iterations"
            )
    with Capture.open(capture or EXAMPLE_CAPTURE) as opened, TemporaryDirectory() as scratch:
        recorded = parse(RecordedRun, opened.about.run, f"{opened.path}, semlink:run")
        plan, record = _plan(opened, recorded, overrides, keys, Path(scratch))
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
    scratch: Path,
) -> tuple[Plan, Record]:
    original = recorded.record
    tables = copy.deepcopy(original.experiment)
    sources = [original.schemes[label] for label in recorded.order if label in original.schemes]
    tables["name"] = f"{tables.get('name')!s:.93}-replay"
    before = parse(Experiment, tables, str(capture.path))
    if not isinstance(before.link, RadioSettings) or len(before.scheme) != len(sources):
        raise InputError(f"{capture.path} is damaged: its semlink:run is not a radio's")
    for table, source in zip(tables["scheme"], sources, strict=True):
        if source.pairs and "modulation" not in table:  # whatever the default has since become
            table["pairs"] = list(source.pairs)
    experiment = parse(Experiment, tables, "--set", overrides)
    if (experiment.link.csi == "pilot") != (before.link.csi == "pilot"):
        raise InputError("--set link.csi: pilots cannot be added to a capture, or taken out")
    capture.source_level(round(100 * experiment.sweep.snr_db[-1]))
    models = [
        open_model(scheme.model)
        if f"scheme.{number}.model" in keys
        else _recorded_model(capture, number, source, scratch)
        for number, (scheme, source) in enumerate(zip(experiment.scheme, sources, strict=True))
    ]
    no_images = np.zeros((0, *original.image_shape), np.uint8)
    data = Dataset(no_images, np.array(recorded.labels), original.classes)
    plan = replace(plan_with(experiment, data, models), batch_size=recorded.batch_size)
    record = plan.record("replay")
    for now, then in zip(record.schemes.values(), sources, strict=True):
        if now.sha256.get("sender") != then.sha256.get("sender"):
            same = now.sha256["encoder"] == then.sha256.get("encoder")
            raise InputError(
                f"model {now.model} did not send this capture: its "
                f"{'channel coder' if same else 'encoder'} is not that of {then.model}. To try it "
                'on this channel, run it with link.kind = "trace"'
            )
    changes = {"data_sha256": original.data_sha256, "capture_sha256": capture.sha256}
    return plan, record.model_copy(update=changes)


def _recorded_model(capture: Capture, number: int, source: SchemeRecord, scratch: Path) -> Model:
    """The copy that came with the capture, or a bundled model with the same weights. The path in
    the recorded experiment is never followed."""
    folder, part = capture.recording.folder, "coder" if "coder" in source.sha256 else "classifier"
    weights, names = f"{part}.safetensors", list[str | Path]()
    for card in map(PurePosixPath, folder.glob(f"{MODELS}/{number}/[!.]*/{CARD}")[:1]):
        names.append(place := scratch / str(number) / card.parent.name)
        for name in (CARD, weights):
            with folder.open(str(card.with_name(name))) as file:
                write_bytes(place / name, file.read())
    for model in map(open_model, [*names, *bundled_models()]):
        if (found := getattr(model.card, part)) and found.sha256 == source.sha256.get(part):
            if found.file != weights:
                raise InputError(f"{found.file!r:.80} lies outside the capture, and is not opened")
            return model
    raise InputError(
        f"model {source.model!r:.60} is not with {capture.path}, and is not bundled; name its "
        f"folder with --set scheme.{number}.model=FOLDER"
    )
