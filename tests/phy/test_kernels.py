import runpy
import threading

import numba
import pytest
import torch

from semlink.phy import lanes
from semlink.phy.threads import in_threads


@pytest.mark.parametrize("writable", [True, False])
def test_kernels_run_with_or_without_a_cache(tmp_path, monkeypatch, writable):
    source = tmp_path / "double.py"
    source.write_text("from semlink.phy.kernels import kernel\n@kernel\ndef f(x): return 2 * x\n")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    for name in "HOME", "XDG_CACHE_HOME":
        monkeypatch.setenv(name, str(source))
    if not writable:
        (tmp_path / "__pycache__").touch()  # a file in the way stops even the superuser
    assert runpy.run_path(str(source), run_name="double")["f"](21) == 42
    assert any(tmp_path.rglob("*.nbc")) == writable


@pytest.mark.parametrize(("rows", "threads"), [(0, 1), (19, 1), (20, 2), (101, 3)])
def test_rows_are_shared_among_torchs_threads(monkeypatch, rows, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    together, seen = threading.Barrier(threads, timeout=30), []

    def work(share):
        together.wait()
        seen.extend(range(rows)[share])

    in_threads(work, rows, least=10)
    assert sorted(seen) == list(range(rows))


def test_a_threads_error_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    with pytest.raises(ZeroDivisionError):
        in_threads(lambda share: 1 / (share.start - 1), 2, least=1)


def test_lanes_leave_other_numba_code_alone():
    assert lanes.empty(3).ctypes.data % 64 == 0
    assert numba.njit(lambda x: min(x, 2, 3) + max([x, 7]) - min(x, 0.5))(5) == 8.5
