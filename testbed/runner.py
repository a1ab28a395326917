"""Runs an experiment."""

from contextlib import ExitStack, closing
from pathlib import Path

from semlink.phy.radio.settings import RadioSettings
from semlink.phy.settings import TraceSettings
from semlink.semantic.progress import Progress, silent
from semlink.testbed import folder as run_folder
from semlink.testbed.experiment import Experiment, load_experiment
from semlink.testbed.plan import Plan, make_plan
from semlink.testbed.results import Record, Run


def run(
    experiment: Experiment | str | Path | None = None,
    out: str | Path | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Run:
    """Run an experiment, its file, or the bundled one; write the results and report to `out`.

    An unfinished run in `out` resumes. A finished one is refused, unless `overwrite`. Without
    `out`, a folder under `runs/` is used. A radio that stays away raises `RadioError`.
    """
    if not isinstance(experiment, Experiment):
        experiment = load_experiment(experiment)
    plan = make_plan(experiment)
    record = plan.record()
    with run_folder.claim(record, out, overwrite) as folder:
        return _run(plan, record, folder, overwrite, progress)


def _run(plan: Plan, record: Record, folder: Path, overwrite: bool, progress: Progress) -> Run:
    # These take seconds to import, so they wait until the input is known to be good.
    from semlink.captures.trace import TraceLink
    from semlink.phy.link import Link
    from semlink.phy.radio.link import RadioLink
    from semlink.phy.radio.loop import Loop, open_radio
    from semlink.phy.simulated import SimulatedLink
    from semlink.testbed.completion import Source, finish, sweep
    from semlink.testbed.recording import open_recorder, tag
    from semlink.testbed.sweep import Sweeper

    sweeper = Sweeper(plan)
    settings, seed = plan.experiment.link, plan.experiment.seed
    with ExitStack() as stack:
        link: Link
        source, keep = Source(), None
        if isinstance(settings, RadioSettings):
            radio = stack.enter_context(closing(open_radio(settings, seed)))
            link = RadioLink(settings, Loop(radio, settings), seed, tag(plan, record))
            source = Source(radio.describe(), radio.emulated)
        elif isinstance(settings, TraceSettings):
            link = trace = TraceLink(settings, seed)
            reached = {snr_db: trace.reached_db(snr_db) for snr_db in plan.experiment.sweep.snr_db}
            source = Source.of(trace.capture)._replace(reached_db=reached)
        else:
            link = SimulatedLink(settings, seed)
        run_folder.begin(folder, record, overwrite, plan.inputs)
        if isinstance(settings, RadioSettings) and settings.record:
            recorder = stack.enter_context(open_recorder(plan, folder, radio))
            keep, sweeper.on_too_large = recorder.add, recorder.add_too_large
        outcomes = sweep(sweeper, link, folder, progress, keep)
    return finish(plan, record, folder, outcomes, source)
