"""Feeds mutated inputs to the parsers: `python tests/mutation [PARSER ...] [--count N]`."""

import argparse
import os
import sys
from tempfile import TemporaryDirectory

os.environ["OMP_NUM_THREADS"] = "1"  # a pool of threads does not survive a fork

from harness import trial
from parsers import PARSERS

options = argparse.ArgumentParser(description=__doc__)
options.add_argument("parsers", nargs="*", help=f"of {', '.join(PARSERS)}; by default all")
options.add_argument("--count", type=int, default=100_000, help="inputs for each parser")
options.add_argument("--first", type=int, default=0, help="an input's number is its seed")
given = options.parse_args()

faults = 0
for name in given.parsers or PARSERS:
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        tally = trial(PARSERS[name](), range(given.first, given.first + given.count))
    print(f"{name}: {tally}", flush=True)
    faults += len(tally.faults)
sys.exit(bool(faults))
