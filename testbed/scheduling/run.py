"""Runs an experiment that has a `[scheduler]` table."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from semlink.phy.errors import InputError
from semlink.phy.modem import layout
from semlink.phy.radio.settings import RadioSettings
from semlink.phy.seeds import derive_seed
from semlink.scheduler.accuracy import AccuracyTable
from semlink.scheduler.channels import Array, Channels
from semlink.scheduler.link_model import LinkModel
from semlink.semantic.progress import Progress
from semlink.testbed import folder as run_folder
from semlink.testbed.plan import Plan
from semlink.testbed.results import Record, Run
from semlink.testbed.scheduling.settings import SchedulerSettings

if TYPE_CHECKING:
    from semlink.phy.link import Link

MAX_RATES, MAX_IMAGES = 16, 50_000_000

_FLOOR_DB = -7.5  # the modem finds half its frames at -8 dB, and nearly all at -7 dB
_HIGHEST_SNR_DB = 100.0
_MODELLED_FRAMES = 20_000


class _Opened(NamedTuple):
    link: "Link"
    highest_db: float
    radio: dict[str, str] | None
    emulated: bool | None


def run_scheduled(
    plan: Plan,
    settings: SchedulerSettings,
    record: Record,
    folder: Path,
    overwrite: bool,
    progress: Progress,
) -> Run:
    """An interrupted run keeps its `frames.csv`, and starts again from its first frame."""
    table = AccuracyTable.read(settings.table, settings.scheme)
    _check(plan, settings, table)

    from semlink.scheduler.tracker import Tracker
    from semlink.testbed.scheduling import report
    from semlink.testbed.scheduling.loop import Controller, Fixed, Outcome, Sender

    sender, seed, target = Sender(plan, settings), plan.experiment.seed, settings.target_accuracy
    fades_db, notes = slow_fades_db(settings, seed), plan.notes() + _mismatches(plan, table)
    if settings.apply_fading and (settings.rayleigh or settings.shadowing_db):
        notes.append("slow fading was applied to whole frames, on top of the link's channel")
    if settings.frames * settings.frame_images > (distinct := len(plan.data.labels)):
        notes.append(f"the frames went round {distinct:,} distinct images")
    outcomes: dict[str, list[Outcome]] = {}
    with _open(plan) as opened:
        model = _model(plan, settings, table, opened.highest_db)
        if (top_db := model.power_db[1]) < plan.experiment.sweep.snr_db[-1]:
            notes.append(f"the gain's ceiling limits the power to what gives {top_db:.1f} dB")
        run_folder.begin(folder, record, overwrite, plan.inputs)

        def send(name: str, controller: Controller) -> list[Outcome]:
            own = outcomes[name] = []
            try:
                for outcome in sender.send(
                    name, controller, opened.link, fades_db, opened.highest_db
                ):
                    own.append(outcome)
                    progress(f"{name} frames", len(own), settings.frames)
            finally:
                report.write_frames(folder, outcomes)
            return own

        expected_db = model.fades_db(_MODELLED_FRAMES, np.random.default_rng(seed))[0]
        row, best = model.best_reachable(expected_db)
        if len(plan.rates) == 1 and model.power_db[0] == top_db:
            send("fixed", Fixed(row, top_db))
        elif best < target:
            notes.insert(
                0,
                f"the target of {target:.1%} cannot be met: by the table, the best that can be "
                f"reached is {best:.1%}, at full power and k = {plan.rates[row]}, which was sent",
            )
            send("fixed", Fixed(row, top_db))
        else:
            tracker = Tracker(model, target, settings.updates, seed % 2**32, settings.learn)
            sent = [outcome.sent for outcome in send("ddpg-ei", tracker)]
            if settings.compare:
                # With hindsight, and for the same accuracy by the table, whose bias then cancels.
                rows = np.searchsorted(plan.rates, [one.k for one in sent])
                powers_db, heard_db = np.array(
                    [(s.snr_db, s.measured_snr_db) for s in sent], float
                ).T
                met_db = np.where(np.isnan(heard_db), fades_db, heard_db - powers_db)
                same = float(model.accuracy(rows, powers_db + met_db).mean())
                send("fixed", Fixed(*model.best_fixed(met_db, same)))
    digest = hashlib.sha256(np.r_[table.k, table.snr_db, table.accuracy.ravel()].data).hexdigest()
    record = record.model_copy(update={"radio": opened.radio, "notes": tuple(notes)})
    return report.finish(plan, record, folder, outcomes, target, opened.emulated, digest)


def slow_fades_db(settings: SchedulerSettings, seed: int) -> Array:
    """Each frame's, which follow from the seed alone."""
    if not settings.apply_fading:
        return np.zeros(settings.frames)
    random = np.random.default_rng(derive_seed(seed, "slow fading"))
    channel = Channels(settings.fading, np.ones(()), random)
    return np.asarray(10 * np.log10([channel.step()[0] for _ in range(settings.frames)]))


def _check(plan: Plan, settings: SchedulerSettings, table: AccuracyTable) -> None:
    rates, images = plan.rates, settings.frame_images
    if len(rates) > MAX_RATES:
        raise InputError(f"the scheduler chooses among at most {MAX_RATES} rates, not {len(rates)}")
    if settings.frames * images > MAX_IMAGES:
        raise InputError(
            f"scheduler.frames × frame_images = {settings.frames * images:,} is above the limit of "
            f"{MAX_IMAGES:,}"
        )
    if rates[0] < table.k[0] or rates[-1] > table.k[-1]:
        raise InputError(
            f"the sweep has k from {rates[0]} to {rates[-1]}, but scheduler.table covers only "
            f"{table.k[0]} to {table.k[-1]}"
        )
    most = layout.images_per_frame(rates[-1])
    if isinstance(plan.experiment.link, RadioSettings) and images > most:
        raise InputError(
            f"a radio's frame holds {most} images at k = {rates[-1]}; lower frame_images"
        )


def _mismatches(plan: Plan, table: AccuracyTable) -> list[str]:
    link = plan.experiment.link
    here = {"model": plan.entries[0].source, "channel": link.channel, "csi": link.csi}
    return [
        f"the table was measured with {key} {there}, but this run has {here[key]}"
        for key, there in table.conditions.items()
        if there and there != here[key]
    ]


def _model(
    plan: Plan, settings: SchedulerSettings, table: AccuracyTable, highest_db: float
) -> LinkModel:
    snrs, radio = plan.experiment.sweep.snr_db, isinstance(plan.experiment.link, RadioSettings)
    airtimes = tuple(layout.length(k * settings.frame_images) if radio else k for k in plan.rates)
    powers_db = min(snrs[0], highest_db), min(snrs[-1], highest_db)
    floor_db = _FLOOR_DB if radio else -math.inf
    return LinkModel(table, plan.rates, airtimes, powers_db, settings.fading, floor_db)


@contextmanager
def _open(plan: Plan) -> Iterator[_Opened]:
    """A radio is left silent however the block ends."""
    from semlink.captures.trace import TraceLink
    from semlink.phy.radio.link import RadioLink
    from semlink.phy.radio.loop import SteeredLoop
    from semlink.testbed.completion import Source
    from semlink.testbed.links import link_for

    with link_for(plan.experiment.link, plan.experiment.seed, loop=SteeredLoop) as link:
        source, highest_db = Source.of_link(link), _HIGHEST_SNR_DB
        if isinstance(link, TraceLink):
            highest_db = max(link.capture.about.snr_cdb) / 100
        if isinstance(link, RadioLink) and isinstance(link.carrier, SteeredLoop):
            highest_db = link.carrier.highest_snr_db
        yield _Opened(link, highest_db, source.radio, source.emulated)
