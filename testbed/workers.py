"""Hands a run's batches to other processes, on this machine or on a Dask cluster."""

import asyncio
import gc
import hashlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import TYPE_CHECKING

from semlink.phy.errors import InputError, missing_extra
from semlink.phy.radio.settings import RadioSettings
from semlink.semantic.progress import Progress
from semlink.semantic.settings import OwnSettings
from semlink.testbed.experiment import Experiment
from semlink.testbed.plan import Plan
from semlink.testbed.results import Arrays, Record

if TYPE_CHECKING:
    from semlink.phy.link import Link
    from semlink.testbed.sweep import Sweeper

MAX_WORKERS = 1024
_ATTEMPTS = 3
_CONNECT_S = 10
_IDLE_S = 120  # so that workers do not outlive a command that was killed

Work = tuple[range, Arrays]
"""A batch's image numbers, and its outcomes so far."""
Filling = tuple[range, Arrays, Iterator[float]]
"""The same, with an iterator that completes the outcomes, as `Sweeper.fill` does."""


@dataclass(frozen=True)
class _Task:
    """All that a worker is told: `plan.data` holds this batch's images alone."""

    key: str
    """Stands for the settings, and the contents of the data and models."""
    versions: dict[str, str]
    plan: Plan
    batch: range
    out: Arrays


@dataclass
class Workers:
    """Keeps every worker supplied, and gives the batches back in order."""

    executor: Executor
    count: Callable[[], int]
    restart: Callable[[], Executor]
    """Gives an executor that works, after `died` was raised."""
    died: type[BaseException]

    def fill(self, plan: Plan, record: Record, batches: Iterable[Work]) -> Iterator[Filling]:
        key = hashlib.sha256(record.model_dump_json().encode()).hexdigest()
        queue: deque[tuple[_Task, Future[Arrays]]] = deque()

        def oldest() -> Filling:
            return queue[0][0].batch, queue[0][0].out, self._collect(queue)

        for batch, out in batches:
            own = replace(plan, data=plan.data.rows(batch))
            queue.append(self._submit(_Task(key, record.versions, own, batch, out)))
            if len(queue) > 2 * self.count():
                yield oldest()
        while queue:
            yield oldest()

    def _submit(self, task: _Task) -> tuple[_Task, Future[Arrays]]:
        try:
            return task, self.executor.submit(_fill, task)
        except self.died as error:  # dealt with in its turn
            failed: Future[Arrays] = Future()
            failed.set_exception(error)
            return task, failed

    def _collect(self, queue: deque[tuple[_Task, Future[Arrays]]]) -> Iterator[float]:
        for attempt in range(_ATTEMPTS):
            if attempt:
                self.executor = self.restart()
                for index, (task, future) in enumerate(list(queue)):
                    if future.done() and future.exception():
                        queue[index] = self._submit(task)
            task, future = queue[0]
            try:
                task.out.update(future.result())
            except self.died:
                continue
            queue.popleft()
            yield 1.0
            return
        raise ChildProcessError(
            f"workers keep dying on images {task.batch.start} to {task.batch.stop - 1}; if they "
            "run out of memory, lower batch_size. The same command resumes the run"
        )


def check_workers(experiment: Experiment, workers: int, cluster: str | None) -> None:
    if not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"--workers must be from 1 to {MAX_WORKERS}, not {workers}")
    if cluster is not None and workers > 1:
        raise InputError("give --workers or --cluster, not both: a cluster has its own workers")
    for scheme in experiment.scheme if workers > 1 or cluster is not None else ():
        if isinstance(scheme, OwnSettings) and not scheme.importable:
            raise InputError(
                f"workers import their own schemes; put {scheme.title} in a module, and name it as "
                '"module:object"'
            )
    by_frame = experiment.scheduler or isinstance(experiment.link, RadioSettings)
    if by_frame and (workers > 1 or cluster is not None):
        raise InputError(
            "a radio link or a [scheduler] stays in one process; leave out --workers and --cluster"
        )


def open_workers(
    count: int, cluster: str | None, progress: Progress
) -> AbstractContextManager[Workers | None]:
    """None where this process is the only worker."""
    if cluster is not None:
        return _cluster_workers(cluster, progress)
    return _local_workers(count) if count > 1 else nullcontext()


@contextmanager
def _local_workers(count: int) -> Iterator[Workers]:
    """Processes on this machine. They start at once, while the caller does its own imports."""
    from loky import ProcessPoolExecutor

    pools: list[ProcessPoolExecutor] = []

    def start() -> Executor:
        if pools:
            pools.pop().shutdown(kill_workers=True)
        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        pools.append(ProcessPoolExecutor(count, timeout=_IDLE_S, env=one_thread))
        pool: Executor = pools[0]
        for _ in range(count):
            pool.submit(_warm_up)
        return pool

    try:
        yield Workers(start(), lambda: count, start, BrokenExecutor)
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=True)


@contextmanager
def _cluster_workers(address: str, progress: Progress) -> Iterator[Workers]:
    """The workers of the Dask scheduler at `address`, which may come and go."""
    try:
        from distributed import Client, KilledWorker, Security, connect
    except ImportError:
        raise missing_extra("--cluster", "cluster") from None
    if not address.strip():  # Dask would start a cluster of its own
        raise InputError("--cluster needs a Dask scheduler's address, such as tcp://HOST:8786")

    async def greet() -> None:
        """A `Client` would wait for ever on a port that belongs to another program."""
        async with asyncio.timeout(_CONNECT_S):
            greeted = await connect(address, **Security().get_connection_args("client"))
            await greeted.close()

    try:
        with ThreadPoolExecutor(1) as thread:  # a notebook's own thread already has an event loop
            thread.submit(asyncio.run, greet()).result()
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler at {address}: {str(error) or 'no answer'}") from None
    with client:
        executor = client.get_executor(pure=False)

        def count() -> int:
            """Never 0, since a cluster may start workers only when it has tasks."""
            return max(4, sum(client.nthreads().values()))

        if not client.nthreads():
            progress("waiting for the cluster's first worker", 1, 1)
        try:
            yield Workers(executor, count, lambda: executor, KilledWorker)
        except Exception as error:
            if client.status == "running" and not isinstance(error, CancelledError):
                raise
            raise ConnectionError(
                f"lost the Dask scheduler at {address}; the same command resumes the run"
            ) from None


class _Ready(threading.local):
    """What a worker's thread keeps between the batches of one run."""

    key: str | None = None
    sweeper: "Sweeper"
    link: "Link"


_ready = _Ready()


def _warm_up() -> None:
    gc.set_threshold(100_000)  # or collecting takes a quarter of the imports' time
    import semlink.testbed.links
    import semlink.testbed.sweep  # noqa: F401


def _fill(task: _Task) -> Arrays:
    import torch

    from semlink.testbed.links import link_for
    from semlink.testbed.sweep import Sweeper

    torch.set_num_threads(1)
    if _ready.key != task.key:
        for package, ours in task.versions.items():
            if (theirs := version(package)) != ours:
                raise InputError(f"a worker has {package} {theirs}, but this host has {ours}")
        _ready.key = None
        experiment = task.plan.experiment
        _ready.sweeper, _ready.link = Sweeper(task.plan), link_for(experiment.link, experiment.seed)
        _ready.key = task.key
    out = {name: array.copy() for name, array in task.out.items()}  # Dask's may be read-only
    for _ in _ready.sweeper.fill(_ready.link, task.batch, task.plan.data, out):
        pass
    return out
