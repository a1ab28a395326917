"""Compiling hot loops with numba, and running them on several threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar, cast

import numba
import torch

P = ParamSpec("P")
R = TypeVar("R")

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` on its first call, and keep the machine code on disk if possible.

    numba caches beside the source or, where that is read-only, in the user's cache folder.
    Fast-math stays off: an element's result must not depend on its place in a batch.
    """
    try:
        compiled = numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # neither folder is writable
        compiled = numba.njit(function, **_OPTIONS)
    return cast(Callable[P, R], compiled)


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` into the kernels that call it. Python cannot call the result."""
    compiled = numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
    return cast(Callable[P, R], compiled)


def in_threads(work: Callable[[slice], None], rows: int, least: int) -> None:
    """Call `work` on slices that cover `range(rows)`, on up to `torch.get_num_threads()` threads.

    A thread gets at least `least` rows. The threads end with the call, so forking stays safe.
    """
    threads = max(1, min(torch.get_num_threads(), rows // least))
    if threads == 1:
        return work(slice(rows))
    shares = [slice(rows * i // threads, rows * (i + 1) // threads) for i in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        others = [pool.submit(work, share) for share in shares[1:]]
        work(shares[0])
        for other in others:
            other.result()
    return None
