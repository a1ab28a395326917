"""Runs an experiment."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

from semlink.phy.radio.settings import RadioSettings
from semlink.semantic.progress import Progress, silent
from semlink.testbed import folder as run_folder
from semlink.testbed.experiment import Description, load_experiment
from semlink.testbed.plan import Plan, make_plan
from semlink.testbed.results import Record, Run
from semlink.testbed.workers import Workers, check_workers, open_workers


def run(
    experiment: Description | None = None,
    out: str | Path | None = None,
    *,
    overwrite: bool = False,
    workers: int = 1,
    cluster: str | None = None,
    progress: Progress = silent,
) -> Run:
    """Run an experiment, by default the bundled one; write the results and report to `out`.

    An unfinished run in `out` resumes. A finished one is refused, unless `overwrite`. Without
    `out`, a folder under `runs/` is used. A radio that stays away raises `RadioError`.

    The batches go to `workers` processes, or to the Dask scheduler at the address `cluster`.
    Neither changes a result.
    """
    experiment = load_experiment(experiment)
    check_workers(experiment, workers, cluster)
    plan = make_plan(experiment)
    record = plan.record()
    with (
        run_folder.claim(record, out, overwrite) as folder,
        open_workers(min(workers, len(plan.batches)), cluster, progress) as others,
    ):
        if experiment.scheduler:
            from semlink.testbed.scheduling.run import run_scheduled

            return run_scheduled(plan, experiment.scheduler, record, folder, overwrite, progress)
        return _run(plan, record, folder, overwrite, others, progress)


def _run(
    plan: Plan,
    record: Record,
    folder: Path,
    overwrite: bool,
    others: Workers | None,
    progress: Progress,
) -> Run:
    # These take seconds to import, so they wait until the input is known to be good.
    from semlink.phy.radio.link import RadioLink
    from semlink.testbed.completion import Source, finish, sweep
    from semlink.testbed.links import link_for
    from semlink.testbed.recording import open_recorder, tag
    from semlink.testbed.sweep import Sweeper

    sweeper, experiment = Sweeper(plan), plan.experiment
    with ExitStack() as stack:
        tagged = tag(plan, record) if isinstance(experiment.link, RadioSettings) else 0
        link = stack.enter_context(link_for(experiment.link, experiment.seed, tag=tagged))
        source, keep = Source.of_link(link, experiment.sweep.snr_db), None
        run_folder.begin(folder, record, overwrite, plan.inputs)
        if isinstance(link, RadioLink) and link.radio and link.settings.record:
            recorder = stack.enter_context(open_recorder(plan, record, folder, link.radio))
            keep, sweeper.on_too_large = recorder.add, recorder.add_too_large
        elsewhere = partial(others.fill, plan, record) if others else None
        outcomes = sweep(sweeper, link, folder, progress, keep, elsewhere)
    return finish(plan, record, folder, outcomes, source)
