"""A short run of `tests/mutation`, and proof that its harness notices each kind of fault."""

import re
import subprocess
import sys
from pathlib import Path

HARNESS = Path(__file__).parent / "mutation"
FAULTY = """
import ctypes, itertools, time
from random import Random
from harness import InputError, trial

def refuse():
    raise InputError

def masked():
    try:
        bytearray(2**31)
    except MemoryError:
        raise InputError from None

kinds = [
    lambda: ctypes.string_at(0), lambda: sum(itertools.count()), lambda: time.sleep(60),
    lambda: bytearray(2**31), lambda: 1 / 0, masked, refuse, int,
]
by_draw = {Random(number).random(): kind for number, kind in enumerate(kinds)}

def attempt(random):
    yield "read"
    by_draw[random.random()]()

tally = trial(attempt, range(len(kinds)), cpu_s=0.1, wall_s=2)
print(*tally.faults.values(), *tally.outcomes, sep="\\n")
"""


def test_the_parsers_survive_mutated_inputs_and_accept_some():
    done = subprocess.run([sys.executable, HARNESS, "--count=300"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("300 inputs, 0 faults")) == (0, 4), done.stdout
    for deepest in ("slice", "good CRC, heard", "archive", "run", "values, accepted"):
        assert re.search(f"{deepest}$", done.stdout, re.MULTILINE)


def test_the_harness_notices_a_crash_a_loop_a_stall_an_allocation_and_an_exception():
    command = [sys.executable, "-c", FAULTY]
    told = subprocess.run(command, cwd=HARNESS, capture_output=True, text=True).stdout
    faults = "SIGSEGV", "SIGPROF", "SIGALRM", "MemoryError", "ZeroDivision", "behind a refusal"
    for cause, line in zip((*faults, "refused", "read"), told.splitlines(), strict=True):
        assert cause in line
