"""Runs an experiment."""

from pathlib import Path

import numpy as np
import tomli_w

from semlink.phy.files import write_bytes
from semlink.semantic.progress import Progress, silent
from semlink.testbed import folder as run_folder
from semlink.testbed import results
from semlink.testbed.experiment import Experiment, load_experiment
from semlink.testbed.plan import Plan, make_plan
from semlink.testbed.results import Run
from semlink.testbed.scoring import score

_BATCH_IMAGES = 512
_BATCH_VALUES = 2**22


def run(
    experiment: Experiment | str | Path | None = None,
    out: str | Path | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Run:
    """Run an experiment, its file, or the bundled one; write the results and report to `out`.

    An unfinished run in `out` resumes. A finished one is refused, unless `overwrite`. Without
    `out`, a folder under `runs/` is used.
    """
    if not isinstance(experiment, Experiment):
        experiment = load_experiment(experiment)
    plan = make_plan(experiment)
    record = plan.record()
    folder = run_folder.choose(record, None if out is None else Path(out), overwrite)

    # These take seconds to import, so they wait until the input is known to be good.
    from semlink.testbed.report.page import write_report
    from semlink.testbed.sweep import Sweeper

    sweeper = Sweeper(plan)
    run_folder.begin(folder, record, overwrite)
    batches = list(run_folder.saved_batches(folder))
    images = len(plan.data.labels)
    size = _batch_size(plan)
    done = sum(len(batch["labels"]) for batch in batches)

    def advance(share: float) -> None:
        progress("images", done + int(share * min(size, images - done)), images)

    while done < images:
        advance(0)
        batches.append(sweeper.send(done, size, advance))
        run_folder.save_batch(folder, done, batches[-1])
        done += size
    outcomes = {name: np.concatenate([b.pop(name) for b in batches]) for name in list(batches[0])}

    scores = score(plan, record, outcomes)
    results.write_rows(folder / results.RESULTS, scores.rows)
    if scores.pairs:
        results.write_rows(folder / results.PAIRS, scores.pairs)
    results.write_arrays(folder / results.SAMPLES, scores.samples)
    results.write_arrays(folder / run_folder.PREDICTIONS, scores.predictions)
    write_bytes(folder / run_folder.EXPERIMENT, tomli_w.dumps(record.experiment).encode())
    finished = Run(
        folder, record.model_copy(update={"finished": True}), scores.rows, scores.samples
    )
    write_report([finished], folder)
    results.write_record(folder, finished.record)
    run_folder.discard_batches(folder)
    return finished


def _batch_size(plan: Plan) -> int:
    largest = max(*plan.rates, plan.data.images[0].size)
    return plan.experiment.batch_size or min(_BATCH_IMAGES, max(1, _BATCH_VALUES // largest))
