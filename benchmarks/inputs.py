"""The images that benchmarks run on, and a whole run as a job."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
from measure import DATA, Job, options
from numpy.typing import NDArray

import semlink.phy.radio.loop
import semlink.testbed.completion  # noqa: F401  (an API's time leaves imports out)
from semlink.testbed import load_experiment, load_split, run

SNRS_DB = list(range(0, 22, 2))
SCGIR = "scheme=[{ kind = 'scgir', model = 'cifar10' }]"
BASELINE = "scheme=[{ kind = 'bpg', model = 'cifar10', pairs = ['16qam 2/3'] }]"


def cifar10(count: int) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The test images; beyond 10,000, their mirrored, turned and inverted copies, all different."""
    data = load_split(os.environ[DATA], "test", count)
    images = data.images
    for change in (partial(np.flip, axis=3), partial(np.flip, axis=2), np.invert, _transposed):
        images = np.concatenate([images, change(images[: max(0, count - len(images))])])
    return images, np.resize(data.labels, count)


def _transposed(images: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return images.swapaxes(2, 3)


def stored(folder: Path, count: int, split: str = "test") -> str:
    """The setting that names a file of this many images."""
    images, labels = cifar10(count)
    arrays: dict[str, Any] = {f"x_{split}": images.transpose(0, 2, 3, 1), f"y_{split}": labels}
    np.savez(path := folder / f"{count}.npz", **arrays)
    return f"data={{ source = '{path}' }}"


def run_job(name: str, folder: Path, settings: Sequence[str], workers: int = 1, **peer: Any) -> Job:
    """From reading the data to writing the report."""
    experiment = load_experiment(None, settings)
    return Job(
        name,
        lambda: run(experiment, mkdtemp(dir=folder), workers=workers),
        ["run", "--out", mkdtemp(dir=folder), "--workers", workers, *options(settings)],
        **peer,
    )
