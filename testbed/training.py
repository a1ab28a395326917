"""The training file, and training from it."""

import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from semlink.captures.settings import complete_trace
from semlink.phy.errors import InputError
from semlink.phy.settings import TraceSettings
from semlink.semantic.card import Model, PartName
from semlink.semantic.progress import Progress, silent
from semlink.semantic.rivals.shapes import RIVALS
from semlink.semantic.segmentation.recipe import for_segmentation
from semlink.semantic.training.recipe import Recipe
from semlink.testbed.datasets.examples import TrainingData, load_examples
from semlink.testbed.results import RECORD
from semlink.testbed.settings_file import load


class Training(Recipe):
    out: str
    data: TrainingData


def train(
    file: str | Path,
    overrides: Sequence[str] = (),
    *,
    only: PartName | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Model:
    """Train the parts that a training file describes, on its data's training split.

    Finished parts are kept and unfinished ones resume, unless `overwrite`. `overrides` are
    `a.b=c` settings, and `only` picks one part.
    """
    training = load(Training, Path(file), overrides)
    if Path(training.out, RECORD).exists():
        raise InputError(f"{training.out} holds a run; choose another folder for the model")

    for name in ("coder", *RIVALS):
        if part := getattr(training, name):
            links = [
                complete_trace(link, part.snr_db[1]) if isinstance(link, TraceSettings) else link
                for link in part.links
            ]
            part = part.model_copy(update={"links": tuple(links)})
            training = training.model_copy(update={name: part})

    from semlink.semantic.training import ranks

    words = ["semlink", "train", str(file), *(word for o in overrides for word in ("--set", o))]
    return ranks.leading(lambda: _train(training, shlex.join(words), only, overwrite, progress))


def _train(
    training: Training, command: str, only: PartName | None, overwrite: bool, progress: Progress
) -> Model:
    examples = load_examples(training.data, training)
    if training.coder and examples.masks is not None:
        training = training.model_copy(update={"coder": for_segmentation(training.coder)})

    from semlink.semantic.training.trainer import Trainer
    from semlink.testbed.links import link_for
    from semlink.testbed.report.training import write_training_report

    open_link = partial(link_for, part="train")
    trainer = Trainer(training, examples, Path(training.out), command, progress, open_link)
    model = trainer.train(only, overwrite)
    write_training_report([model], model.folder)
    return model
