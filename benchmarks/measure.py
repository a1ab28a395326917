"""What a benchmark is. Nothing heavy is imported here, so that peak memory is the job's own."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

SEMLINK = Path(sys.executable).with_name("semlink")
DATA = "SEMLINK_BENCHMARK_DATA"
_ENOUGH_S, _REPEATS = 2.0, 5


@dataclass(frozen=True)
class Job:
    """One row of the table: the same work through the API, the command line and a peer."""

    name: str
    api: Callable[[], object] | None = None
    command: Sequence[object] = ()
    """`semlink`'s arguments. Its time includes Python's start-up, and the API's does not."""
    peer: Callable[[], object] | None = None
    peer_name: str = ""
    peer_share: float = 1.0
    """The share of the work that a slow peer is timed on."""
    repeat: bool = False
    """Whether it leaves nothing behind, so that the best of a few runs may be taken."""
    status: int = 0
    wall: bool = False
    """For work in several processes, which CPU time would not show."""


Benchmark = Callable[[Path, bool], Iterator[Job]]
"""From an empty folder and whether to take the large size."""


def seconds(work: Callable[[], object], repeat: bool = False, wall: bool = False) -> float:
    """CPU time, unless `wall`."""
    clock, times = time.perf_counter if wall else time.process_time, list[float]()
    while not times or (repeat and len(times) < _REPEATS and sum(times[1:]) < _ENOUGH_S):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def semlink(*words: object, status: int = 0, wall: bool = False) -> tuple[float, float]:
    """Run the command. Returns its seconds, and its peak memory in megabytes."""
    start, arguments = time.perf_counter(), [SEMLINK, *map(str, words)]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert process.stderr is not None
        errors = process.stderr.read().decode()
        _, ending, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(ending) != status:
        raise RuntimeError(errors)
    taken_s = time.perf_counter() - start if wall else usage.ru_utime + usage.ru_stime
    return taken_s, usage.ru_maxrss / 1e3


def options(settings: Sequence[str]) -> list[str]:
    return [f"--set={setting}" for setting in settings]
