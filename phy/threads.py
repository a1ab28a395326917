"""Using several cores so that no result depends on how many there are."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_threads: ContextVar[int | None] = ContextVar("threads", default=None)


def thread_count() -> int:
    """torch's, or what it was before `single_threaded_torch`."""
    return _threads.get() or torch.get_num_threads()


@contextmanager
def single_threaded_torch() -> Iterator[None]:
    """Take torch's threads away from it, and leave them to `in_threads`.

    torch rounds an element differently according to where a thread's share of a tensor ends,
    which can change a close decision.
    """
    before, token = torch.get_num_threads(), _threads.set(thread_count())
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        _threads.reset(token)


def in_threads(work: Callable[[slice], None], rows: int, least: int) -> None:
    """Call `work` on slices that cover `range(rows)`, on up to `thread_count()` threads.

    A thread gets at least `least` rows. The threads end with the call, so forking stays safe.
    """
    threads = max(1, min(thread_count(), rows // least))
    if threads == 1:
        return work(slice(rows))
    shares = [slice(rows * i // threads, rows * (i + 1) // threads) for i in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        others = [pool.submit(work, share) for share in shares[1:]]
        work(shares[0])
        for other in others:
            other.result()
    return None
