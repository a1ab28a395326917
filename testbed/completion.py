"""Brings a run's folder from wherever it stands to its results and report."""

import ctypes
import itertools
import platform
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomli_w
from numpy.typing import NDArray

from semlink.captures.capture import Capture
from semlink.captures.trace import TraceLink
from semlink.phy.errors import InputError
from semlink.phy.files import write_bytes
from semlink.phy.link import Link
from semlink.phy.modem.layout import Samples
from semlink.phy.radio.frame import Frame
from semlink.phy.radio.link import RadioLink
from semlink.phy.threads import single_threaded_torch
from semlink.semantic.progress import Progress
from semlink.testbed import folder as run_folder
from semlink.testbed import frames, results
from semlink.testbed.plan import Plan
from semlink.testbed.report.page import write_report
from semlink.testbed.results import Arrays, Fate, Record, Run
from semlink.testbed.scoring import score
from semlink.testbed.segmentation.tally import score_pixels, write_iou
from semlink.testbed.sweep import Sweeper
from semlink.testbed.workers import Filling, Work


class Source(NamedTuple):
    """The radios that a run's channel came from, if any."""

    radio: dict[str, str] | None = None
    emulated: bool | None = None
    problems: Sequence[str] = ()
    """Of the capture that was read."""
    reached_db: Mapping[float, NDArray[Any]] | None = None
    """For each SNR of the sweep, those of a trace's frames."""

    @classmethod
    def of(cls, capture: Capture) -> "Source":
        return cls(capture.about.radio, capture.about.emulated, capture.problems())

    @classmethod
    def of_link(cls, link: Link, snrs_db: Iterable[float] = ()) -> "Source":
        if isinstance(link, TraceLink):
            reached_db = {snr_db: link.reached_db(snr_db) for snr_db in snrs_db}
            return cls.of(link.capture)._replace(reached_db=reached_db)
        if isinstance(link, RadioLink) and link.radio:
            return cls(link.radio.describe(), link.radio.emulated)
        return cls()


def sweep(
    sweeper: Sweeper,
    link: Link,
    folder: Path,
    progress: Progress,
    keep: Callable[[Frame, Samples | None], None] | None = None,
    elsewhere: Callable[[Iterable[Work]], Iterable[Filling]] | None = None,
) -> Arrays:
    """Send whatever the folder does not yet hold. However this ends, finished points are saved.

    `keep` is given each of a radio's frames. `elsewhere` does the batches in place of this process.
    """
    plan, live = sweeper.plan, frames.Live()
    images, batches = len(plan.data.labels), list(run_folder.saved_batches(folder))

    def on_frame(frame: Frame, sent: Samples | None) -> None:
        live.add(frame)
        if keep:
            keep(frame, sent)

    def unfinished() -> Iterator[Work]:
        first = 0
        for number in itertools.count():
            if first == images:
                return
            if number == len(batches):
                batches.append(sweeper.blank(range(images)[first:][: plan.batch_size]))
            batch = range(first, first := first + len(batches[number]["fates"]))
            if (batches[number]["fates"] == Fate.PENDING).any():
                yield batch, batches[number]

    def here(work: Iterable[Work]) -> Iterator[Filling]:
        for batch, out in work:
            yield batch, out, sweeper.fill(link, batch, plan.data.rows(batch), out)

    if isinstance(link, RadioLink):
        link.on_frame, link.next_frame = on_frame, sum(len(out["frames"]) for out in batches)
    with single_threaded_torch():
        for batch, out, shares in (elsewhere or here)(unfinished()):
            progress("images", batch.start, images, str(live))
            try:
                for share in shares:
                    progress("images", batch.start + int(share * len(batch)), images, str(live))
            except BaseException:
                with suppress(OSError):  # the first error is the one to tell
                    run_folder.save_batch(folder, batch.start, out)
                raise
            run_folder.save_batch(folder, batch.start, out)
            _release_memory()
    joined = {}
    for name in list(batches[0]):
        joined[name] = np.concatenate([out.pop(name) for out in batches])
        _release_memory()
    return joined


def _release_memory() -> None:
    """glibc seldom reuses torch's aligned blocks, so a long run would grow by 40 MB a batch."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def finish(plan: Plan, record: Record, folder: Path, outcomes: Arrays, source: Source) -> Run:
    """Write the results and the report."""
    log, (radio, emulated, problems, reached_db) = outcomes["frames"], source
    scores = score(plan, record, outcomes, bool(log["emulated"].any()) or emulated)
    if missing := np.count_nonzero(outcomes["fates"] == Fate.NOT_RECORDED):
        share = missing / outcomes["fates"].size
        problems = *problems, f"it lacks {share:.1%} of the sweep, which is not scored"
    notes = [f"the capture is not whole: {'; '.join(problems)}"] if problems else []
    if not scores.rows:
        raise InputError(notes[0])
    notes += frames.notes(log, reached_db or frames.reached_db(log)) + plan.notes()

    if plan.data.masks is not None:
        scores = score_pixels(plan, outcomes, scores)
        write_iou(folder / run_folder.IOU, scores.samples, record.classes)
    results.write_rows(folder / results.RESULTS, scores.rows)
    if scores.pairs:
        results.write_rows(folder / results.PAIRS, scores.pairs)
    if len(log):
        frames.write_log(folder / run_folder.FRAMES, log)
    results.write_arrays(folder / results.SAMPLES, scores.samples)
    results.write_arrays(folder / run_folder.PREDICTIONS, scores.predictions)
    write_bytes(folder / run_folder.EXPERIMENT, tomli_w.dumps(record.experiment).encode())
    record = record.model_copy(update={"finished": True, "radio": radio, "notes": tuple(notes)})
    finished = Run(folder, record, scores.rows, scores.samples)
    write_report([finished], folder)
    results.write_record(folder, record)
    run_folder.discard_batches(folder)
    return finished
