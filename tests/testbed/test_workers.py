"""Batches in other processes give the results of one process."""

import os
import signal
import socket
from concurrent.futures import BrokenExecutor, Future

import psutil
import pytest
import torch
from distributed import LocalCluster

from semlink.phy import InputError
from semlink.testbed import load_experiment, run, workers

pytestmark = pytest.mark.usefixtures("no_report")

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "silence_logs": 50,
}
SETTINGS = [
    "data.limit=240",
    "batch_size=20",
    "sweep={ k = [8, 78], snr_db = [0, 10] }",
    "scheme.1.pairs=['4qam 1/2', '16qam 1/2']",
]


def stored(finished):
    files = "results.csv", "pairs.csv", "predictions.npz", "samples.npz", "run.json"
    return {name: (finished.folder / name).read_bytes() for name in files}


@pytest.fixture(scope="module")
def experiment():
    return load_experiment(None, SETTINGS)


@pytest.fixture(scope="module")
def alone(experiment, tmp_path_factory):
    return stored(run(experiment, tmp_path_factory.mktemp("alone")))


def killing(victims):
    """A progress callback that kills the first of `victims()` once some images are done."""
    killed = []

    def progress(task, done, total, note=""):
        if done >= 40 and not killed:
            killed.append(victims()[0])
            os.kill(killed[0], signal.SIGKILL)

    return progress, killed


def local_workers():
    children = [c for c in psutil.Process().children() if c.status() != psutil.STATUS_ZOMBIE]
    return [child.pid for child in children if "popen_loky" in " ".join(child.cmdline())]


def test_the_number_of_threads_changes_nothing(experiment, alone, tmp_path):
    torch.set_num_threads(3)
    try:
        assert stored(run(experiment, tmp_path)) == alone
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(1)


def test_two_workers_agree_with_one_though_one_is_killed(experiment, alone, tmp_path):
    progress, killed = killing(local_workers)
    assert stored(run(experiment, tmp_path, workers=2, progress=progress)) == alone
    assert killed
    assert not local_workers()


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster:
        cluster.wait_for_workers(2)
        yield cluster


def test_a_cluster_agrees_too_though_a_worker_is_killed(experiment, alone, cluster, tmp_path):
    progress, killed = killing(lambda: [nanny.pid for nanny in cluster.workers.values()])
    finished = run(experiment, tmp_path, cluster=cluster.scheduler_address, progress=progress)
    assert stored(finished) == alone
    assert killed


def test_a_cluster_resumes_a_run_and_keeps_nothing_of_another(experiment, alone, cluster, tmp_path):
    def interrupt(task, done, total, note=""):
        if done > 45:
            raise KeyboardInterrupt

    address = cluster.scheduler_address
    other = run(experiment.model_copy(update={"seed": 1}), tmp_path / "other", cluster=address)
    with pytest.raises(KeyboardInterrupt):
        run(experiment, tmp_path / "run", progress=interrupt)
    assert stored(run(experiment, tmp_path / "run", cluster=address)) == alone
    assert stored(other)["predictions.npz"] != alone["predictions.npz"]


def test_a_worker_with_another_version_is_refused(experiment, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("semlink.testbed.plan.version", lambda package: "0.0.1")
    with pytest.raises(InputError, match=r"a worker has semlink .*, but this host has 0\.0\.1"):
        run(experiment, tmp_path, cluster=cluster.scheduler_address)


def test_a_batch_that_kills_every_worker_ends_the_run(experiment, tmp_path, monkeypatch):
    class Dying:
        def __init__(self, *_, **__):
            pass

        def submit(self, *_):
            future = Future()
            future.set_exception(BrokenExecutor())
            return future

        shutdown = __init__

    monkeypatch.setattr("loky.ProcessPoolExecutor", Dying)
    with pytest.raises(ChildProcessError, match="keep dying on images 0 to 19"):
        run(experiment, tmp_path, workers=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--workers", 0], "must be from 1 to 1024"),
        (["--workers", 2, "--cluster", "x"], "not both"),
        (["--workers", 2, "--set", "link.kind=software"], "stays in one process"),
        (["--cluster", " "], "needs a Dask scheduler's address"),
        (["--cluster", "what://"], "no Dask scheduler at what://"),
        (["--set", "device=cuda:99"], "no such GPU"),
        (["--set", "device=gpu"], "device"),
    ],
)
def test_mistakes_are_named_and_leave_nothing_behind(semlink, tmp_path, options, message):
    status, _, errors = semlink("run", *options)
    assert (status, errors.count("\n")) == (2, 1)
    assert message in errors
    assert not list(tmp_path.iterdir())


def test_a_cluster_without_workers_says_so_and_its_loss_is_named(experiment, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_S", 2)
    told = []
    with LocalCluster(n_workers=0, **LOOPBACK) as empty:

        def close_it(task, *_):
            told.append(task)
            if task == "images":
                empty.close()

        with pytest.raises(ConnectionError, match="lost the Dask scheduler"):
            run(experiment, tmp_path, cluster=empty.scheduler_address, progress=close_it)
    assert told[0] == "waiting for the cluster's first worker"


def test_a_scheduler_that_does_not_answer_is_named(experiment, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"tcp://127.0.0.1:{mute.getsockname()[1]}"
        with pytest.raises(InputError, match=f"no Dask scheduler at {address}"):
            run(experiment, tmp_path, cluster=address)


def test_sionnas_decoder_is_the_default_on_a_gpu_only():
    def decoder(*settings):
        return load_experiment(None, settings).scheme[1].decoder

    assert decoder() == decoder("device=cuda", "scheme.1.decoder=layered") == "layered"
    assert decoder("device=cuda") == "sionna"
