"""Runs an experiment."""

from contextlib import ExitStack, closing
from pathlib import Path

from semlink.phy.radio.settings import RadioSettings
from semlink.phy.settings import SimulatedSettings
from semlink.semantic.progress import Progress, silent
from semlink.testbed import folder as run_folder
from semlink.testbed.experiment import Experiment, load_experiment
from semlink.testbed.plan import make_plan
from semlink.testbed.results import Run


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
    record, settings, seed = plan.record(), plan.experiment.link, experiment.seed
    folder = run_folder.choose(record, out, overwrite)

    # These take seconds to import, so they wait until the input is known to be good.
    from semlink.captures.trace import TraceLink
    from semlink.phy.radio.link import RadioLink
    from semlink.phy.radio.loop import Loop, open_radio
    from semlink.phy.simulated import SimulatedLink
    from semlink.testbed.completion import finish, sweep
    from semlink.testbed.recording import open_recorder, tag
    from semlink.testbed.sweep import Sweeper

    sweeper = Sweeper(plan)
    if isinstance(settings, SimulatedSettings):
        run_folder.begin(folder, record, overwrite, plan.inputs)
        outcomes = sweep(sweeper, SimulatedLink(settings, seed), folder, progress)
        return finish(plan, record, folder, outcomes)

    if not isinstance(settings, RadioSettings):
        trace = TraceLink(settings, seed)
        run_folder.begin(folder, record, overwrite, plan.inputs)
        outcomes, about = sweep(sweeper, trace, folder, progress), trace.capture.about
        problems = trace.capture.problems()
        return finish(plan, record, folder, outcomes, about.radio, about.emulated, problems)

    with closing(open_radio(settings, seed)) as radio:
        link = RadioLink(settings, Loop(radio, settings), seed, tag(plan))
        run_folder.begin(folder, record, overwrite, plan.inputs)
        with ExitStack() as stack:
            keep = None
            if settings.record:
                recorder = stack.enter_context(open_recorder(plan, folder, radio))
                keep, sweeper.on_too_large = recorder.add, recorder.add_too_large
            outcomes = sweep(sweeper, link, folder, progress, keep)
        return finish(plan, record, folder, outcomes, radio.describe(), radio.emulated)
