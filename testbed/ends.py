"""An experiment's two ends, on two hosts that each have its file, data and models."""

from collections import Counter
from contextlib import closing
from itertools import product
from pathlib import Path

import numpy as np

from semlink.captures.capture import Capture
from semlink.captures.extension import NAME
from semlink.captures.iq import META
from semlink.captures.playback import Playback
from semlink.captures.recorder import Recorder
from semlink.phy.errors import InputError
from semlink.phy.modem.layout import Header
from semlink.phy.radio.ends import Listener, Sender
from semlink.phy.radio.link import RadioLink, headers
from semlink.phy.radio.pluto import Pluto
from semlink.phy.radio.settings import PlutoSettings
from semlink.semantic.progress import Progress, silent
from semlink.testbed import folder as run_folder
from semlink.testbed import frames
from semlink.testbed.completion import Source, finish, sweep
from semlink.testbed.experiment import Description, load_experiment
from semlink.testbed.plan import Plan, make_plan
from semlink.testbed.recording import open_recorder, tag
from semlink.testbed.results import Record, Run
from semlink.testbed.sweep import Sweeper


def transmit(experiment: Description, *, progress: Progress = silent) -> Counter[str]:
    """Send every frame once. Counts them by the fault that kept them back; "" means sent."""
    plan, settings = _plan(experiment)
    sweeper, planned, faults = Sweeper(plan), _headers(plan, plan.record()), Counter[str]()
    with closing(Pluto(settings, "tx")) as radio:
        sender = Sender(radio, settings, planned)
        link = RadioLink(settings, sender, plan.experiment.seed, planned[0].experiment)
        link.on_frame = lambda frame, sent: faults.update([frame.fault])
        for batch in plan.batches:
            for _ in sweeper.send(link, batch):
                progress("frames", link.next_frame, len(planned), "emulated" * radio.emulated)
    return faults


def receive(
    experiment: Description,
    out: str | Path | None = None,
    *,
    wait_s: float = 120,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Run:
    """Listen to `transmit`, then decode what was heard, and write a run's folder to `out`.

    It waits `wait_s` for the first frame, and for each next one. If `out` has frames from a call
    that was interrupted, those are decoded, and no frame gets a second chance.
    """
    if not wait_s > 0:
        raise InputError(f"--wait must be above 0 seconds, not {wait_s:g}")
    plan, settings = _plan(experiment)
    record, sweeper = plan.record("rx"), Sweeper(plan)
    with run_folder.claim(record, out, overwrite) as folder:
        if overwrite or not _has_frames(folder):
            with closing(Pluto(settings, "rx")) as radio:
                run_folder.begin(folder, record, True, plan.inputs)
                with open_recorder(plan, record, folder, radio) as recorder:
                    planned, live = _headers(plan, record), frames.Live()
                    progress("listening; start `semlink tx` now", 1, 1)
                    for frame in Listener(radio, settings, planned, wait_s):
                        recorder.add(frame)
                        live.add(frame)
                        progress("frames", frame.header.number + 1, len(planned), str(live))
        with Capture.open(folder) as capture:
            link = RadioLink(settings, Playback(capture), plan.experiment.seed)
            outcomes = sweep(sweeper, link, folder, progress)
        if settings.record:
            recorder = Recorder(capture.path.parent, capture.about)
            for variant, rate in np.argwhere(~outcomes["fits"].all(0)).tolist():
                images = np.flatnonzero(~outcomes["fits"][:, variant, rate]).tolist()
                recorder.add_too_large(variant, plan.rates[rate], images)
            recorder.close(capture.about.finished)
        finished = finish(plan, record, folder, outcomes, Source.of(capture))
        if not settings.record:
            run_folder.discard_captures(folder)
    return finished


def _has_frames(folder: Path) -> bool:
    if not (folder / run_folder.CAPTURES / f"{NAME}{META}").exists():
        return False
    with Capture.open(folder) as capture:
        return bool(capture.notes)


def _plan(experiment: Description) -> tuple[Plan, PlutoSettings]:
    experiment = load_experiment(experiment)
    if not isinstance(experiment.link, PlutoSettings):
        raise InputError(f'tx and rx need link.kind = "pluto", not "{experiment.link.kind}"')
    if experiment.scheduler:
        raise InputError("[scheduler] needs the receiver's feedback; use semlink run, on one host")
    return make_plan(experiment), experiment.link


def _headers(plan: Plan, record: Record) -> list[Header]:
    """Of every frame, in the order in which `Sweeper` sends them."""
    variants = range(sum(len(entry.variants) for entry in plan.entries))
    shared = tag(plan, record)
    planned: list[Header] = []
    snrs = plan.experiment.sweep.snr_db
    for batch, k, variant, snr_db in product(plan.batches, plan.rates, variants, snrs):
        planned += headers(
            Header(shared, len(planned), variant, k, batch.start, len(batch), round(100 * snr_db))
        )
    return planned
