"""Times every feature at a small and a large size, beside its peer, and prints a Markdown table.

    python benchmarks/run.py [NAME ...] [--data FOLDER] [--size small|large]

Each benchmark gets a new process with one thread. It needs Linux, and 3 GB of disk.
"""

import argparse
import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import DATA, Benchmark, seconds, semlink

MODULES = {
    "runs": ["startup", "scgir", "baseline", "workers", "report"],
    "networks": ["encoding", "views", "step", "training"],
    "links": ["rayleigh", "tdl"],
    "own": ["own", "layer"],
    "exports": ["export"],
    "bpg": ["bpg"],
    "ldpc": ["ldpc"],
    "radio": ["modem", "software", "emulator", "captures", "inspect"],
    "scheduler": ["scheduler"],
}
HOMES = {name: module for module, names in MODULES.items() for name in names}
COLUMNS = "Job", "API, s", "MB", "Command, s", "MB", "Peer", "Peer, s", "Peer ÷ API"


def inside(name: str, size: str, folder: str) -> None:
    """Time the API and the peer, then wait while the parent, which is small, runs the command."""
    benchmark: Benchmark = getattr(importlib.import_module(HOMES[name]), name)
    for job in benchmark(Path(folder), size == "large"):
        row = {key: getattr(job, key) for key in ("name", "peer_name", "repeat", "status", "wall")}
        if job.api:
            Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
            row["api_s"] = seconds(job.api, job.repeat, job.wall)
            row["api_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        if job.peer:
            row["peer_s"] = seconds(job.peer, job.repeat, job.wall) / job.peer_share
        print(json.dumps(row | {"command": list(map(str, job.command))}), flush=True)
        input()


def outside(name: str, size: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        call = [sys.executable, __file__, "--inside", name, size, folder]
        pipe = subprocess.PIPE
        with subprocess.Popen(call, stdin=pipe, stdout=pipe, text=True) as child:
            assert child.stdin is not None
            for row in map(json.loads, child.stdout or ()):
                if row["command"]:
                    row["command_s"], row["command_mb"] = min(
                        semlink(*row["command"], status=row["status"], wall=row["wall"])
                        for _ in range(3 if row["repeat"] else 1)
                    )
                show(row)
                print(file=child.stdin, flush=True)
    if child.returncode:
        sys.exit(f"{name} failed")


def show(row: dict[str, float]) -> None:
    def cell(key: str) -> str:
        return f"{float(f'{row[key]:.3g}'):,g}" if key in row else ""

    if "peer_s" in row:
        row["ratio"] = row["peer_s"] / row["api_s"]
    ours = map(cell, ("api_s", "api_mb", "command_s", "command_mb"))
    cells = row["name"], *ours, row["peer_name"], cell("peer_s"), cell("ratio")
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(HOMES))
    parser.add_argument("--data", default="cifar10", help="a local copy of CIFAR-10")
    parser.add_argument("--size", choices=["small", "large"])
    parser.add_argument("--inside", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        return inside(*arguments.inside)
    if unknown := set(arguments.names) - set(HOMES):
        parser.error(f"there is no benchmark {min(unknown)}")
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    os.environ.update(threads | {DATA: arguments.data})
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    for name in arguments.names or HOMES:
        for size in [arguments.size] if arguments.size else ["small", "large"]:
            outside(name, size)
    return None


if __name__ == "__main__":
    main()
