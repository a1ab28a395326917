"""Progress in the terminal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from semlink.semantic.progress import Progress

_LOG_EVERY_S = 30.0


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """Bars on a terminal; in a log, a line now and then. Both go to standard error."""
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(20),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        bars.TextColumn("{task.fields[note]}", markup=False),
        console=console,
        disable=not console.is_terminal,
    )
    tasks: dict[str, bars.TaskID] = {}
    logged_at = time.monotonic()

    def report(task: str, done: int, total: int, note: str = "") -> None:
        nonlocal logged_at
        if task not in tasks:
            tasks[task] = display.add_task(task, total=total, completed=done, note=note)
        display.update(tasks[task], completed=done, note=note)
        if display.disable and (done == total or time.monotonic() - logged_at > _LOG_EVERY_S):
            console.print(f"{task}: {done}/{total} {note}".rstrip(), soft_wrap=True)
            logged_at = time.monotonic()

    with display:
        yield report
