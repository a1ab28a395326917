"""Runs seeded attempts in a child process, under caps on memory and on each one's time."""

import os
import resource
import signal
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from semlink.phy.errors import InputError

MEMORY_BYTES = 2**30  # of address space, beyond what the libraries already hold
CPU_S, WALL_S = 10, 60


@dataclass
class Tally:
    outcomes: Counter = field(default_factory=Counter)
    faults: dict = field(default_factory=dict)
    """By the input's number."""
    slowest_s: float = 0

    def __str__(self):
        total, firsts = self.outcomes.total() + len(self.faults), {}
        for number, fault in self.faults.items():
            firsts.setdefault(fault.partition(": ")[0], f"  input {number}: {fault}")
        head = f"{total} inputs, {len(self.faults)} faults, slowest {self.slowest_s:.2f} s of CPU"
        shares = [f"  {n / total:6.1%} {name}" for name, n in sorted(self.outcomes.items())]
        return "\n".join([head, *shares, *firsts.values()])


def trial(attempt, numbers, cpu_s=CPU_S, wall_s=WALL_S):
    """`attempt(random)` yields the name of each stage that it enters, and may raise InputError.

    Anything else is a fault: another exception, a cap that is passed, or the process's death.
    """
    tally, done = Tally(), 0
    while done < len(numbers):
        reader, writer = os.pipe()
        if not (child := os.fork()):
            try:
                _work(attempt, numbers[done:], writer, cpu_s, wall_s)
            finally:
                os._exit(0)
        os.close(writer)
        with os.fdopen(reader) as lines:
            for line in lines:
                seconds, kind, text = line.rstrip("\n").split(" ", 2)
                tally.slowest_s = max(tally.slowest_s, float(seconds))
                if kind == "fault":
                    tally.faults[numbers[done]] = text
                else:
                    tally.outcomes[text] += 1
                done += 1
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if done < len(numbers):
            cause = signal.Signals(-status).name if status < 0 else f"status {status}"
            tally.faults[numbers[done]] = f"the process ended with {cause}"
            done += 1
    return tally


def _work(attempt, numbers, writer, cpu_s, wall_s):
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + MEMORY_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in numbers:
        # Neither signal has a handler, so they end a loop in native code too.
        signal.setitimer(signal.ITIMER_PROF, cpu_s)
        signal.setitimer(signal.ITIMER_REAL, wall_s)
        began, stages = time.process_time(), []
        try:
            for stage in attempt(Random(number)):
                stages.append(stage)
            result = f"outcome {', '.join(stages)}"
        except InputError as error:
            result = f"outcome {', '.join(stages)}: refused"
            if _ran_out_of_memory(error):
                result = f"fault MemoryError behind a refusal: {str(error)!a:.200}"
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if "/semlink/" in frame.filename] or frames
            place = f"{Path(ours[-1].filename).name}:{ours[-1].lineno}"
            result = f"fault {type(error).__name__} at {place}: {str(error)!a:.200}"
        os.write(writer, f"{time.process_time() - began} {result}\n".encode())


def _ran_out_of_memory(error):
    return error is not None and (
        isinstance(error, MemoryError) or _ran_out_of_memory(error.__context__)
    )
