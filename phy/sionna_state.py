"""Keeps Sionna's process-wide seed, device and precision apart from the caller's."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_LOCK = threading.RLock()


@contextmanager
def isolated(seed: int = 0) -> Iterator[None]:
    """Run Sionna from `seed`, in single precision on the CPU, then put everything back.

    Importing Sionna reseeds torch, and so does setting its seed, so imports belong in here too.
    """
    with _LOCK, torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        from sionna.phy import config

        # Setting the seed replaces the generators, so the caller's are kept untouched here.
        saved = dict(vars(config))
        try:
            config.precision, config.device, config.seed = "single", "cpu", seed
            yield
        finally:
            vars(config).update(saved)
