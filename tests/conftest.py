import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

from semlink.phy import Emulator, InputError
from semlink.phy.radio.libiio import load
from semlink.testbed import load_split
from semlink.testbed.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # the tensors are small, and threads stall on a busy machine


@pytest.fixture(scope="session")
def reference():
    """The folder of other people's data that some tests compare against."""
    if "SEMLINK_REFERENCE_DATA" not in os.environ:
        pytest.skip("SEMLINK_REFERENCE_DATA is not set")
    return Path(os.environ["SEMLINK_REFERENCE_DATA"])


@pytest.fixture(scope="session")
def sample():
    """The bundled Fashion-MNIST images and labels, as tensors."""
    data = load_split("fashion-mnist-sample", "test")
    return SimpleNamespace(
        images=torch.from_numpy(data.images), labels=torch.from_numpy(data.labels)
    )


@pytest.fixture
def no_report(monkeypatch):
    """Figures take most of a small run's time."""
    monkeypatch.setattr("semlink.testbed.completion.write_report", lambda *_: None)


@pytest.fixture(scope="session")
def libiio():
    try:
        load()
    except InputError as error:
        (pytest.fail if os.environ.get("SEMLINK_REQUIRE_LIBIIO") else pytest.skip)(str(error))


@pytest.fixture
def emulator(libiio):
    """One emulated Pluto that hears itself."""
    with Emulator() as one:
        yield one


@pytest.fixture
def pair(libiio):
    """Two emulated Plutos, 50 ppm apart."""
    with Emulator(pair=True) as two:
        yield two


@pytest.fixture
def semlink(monkeypatch, capsys, tmp_path):
    """Runs the command line in an empty folder; returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr("sys.argv", ["semlink", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call
