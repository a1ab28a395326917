"""Encoder training under torchrun. Each rank runs this file."""

import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from semlink.semantic import open_model
from semlink.semantic.training import loop, ranks
from semlink.semantic.training.optimiser import Optimiser
from semlink.testbed import load_split, train

# 63 rows do not split evenly.
RECIPE = """
out = "model"
precision = "float32"
data = { source = "data.npz", validation = 20 }
[encoder]
backbone = { kind = "compact", widths = [8, 16, 16] }
projector = [32, 32]
off_diagonal_weight = 0.05
optimiser = "adam"
learning_rate = 1e-3
epochs = 2
batch_size = 63
[coder]
shape = { symbols = 4, hidden = 16, head = 16 }
k = [1, 8]
epochs = 1
copies = 0
"""


def train_keeping_gradients(folder, name):
    """Stops after one step, on every rank, and resumes."""
    step, rank = Optimiser.step, lambda: 1 - ranks.is_leader()

    def keep(self, loss, number, steps):
        if steps == 4 and number == 1 and not stopped:
            stopped.append(True)
            raise KeyboardInterrupt
        step(self, loss, number, steps)
        if steps == 4:
            found = {key: w.grad.contiguous() for key, w in self.network.named_parameters()}
            save_file(found, folder / f"{name}-rank{rank()}-step{number}")

    stopped = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Optimiser, "step", keep)
        patch.setattr(loop, "CHECKPOINT_EVERY_S", 0)
        patch.setattr("semlink.testbed.report.training.write_training_report", lambda *_: None)
        with suppress(KeyboardInterrupt):
            train(folder / "train.toml", [f"out={folder / name}"])
        assert train(folder / "train.toml", [f"out={folder / name}"]).card.coder


def test_two_ranks_give_one_ranks_gradients_and_resume_together(tmp_path):
    data = load_split("fashion-mnist-sample", "test", 150)
    np.savez(tmp_path / "data.npz", x_train=data.images[:, 0], y_train=data.labels)
    (tmp_path / "train.toml").write_text(RECIPE)
    train_keeping_gradients(tmp_path, "one")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--master-addr=127.0.0.1", f"--master-port={port}", __file__, tmp_path]
    subprocess.run(launch, check=True, timeout=300)

    for step in range(4):
        files = (tmp_path / f"{who}-step{step}" for who in ("one-rank0", "two-rank0", "two-rank1"))
        one, two, other = map(load_file, files)
        # float32 batch statistics round at 1e-4, and each step builds on that.
        share, floor = 1e-2 if step else 1e-3, 1e-5 * max(g.norm() for g in one.values())
        for name, gradient in one.items():
            assert torch.equal(two[name], other[name])
            assert (two[name] - gradient).norm() < share * gradient.norm() + floor, name
    one, two = (load_file(tmp_path / name / "encoder.safetensors") for name in ("one", "two"))
    for key in (key for key in one if "running" in key):
        torch.testing.assert_close(two[key], one[key], rtol=1e-2, atol=1e-3)
    assert "2 ranks" in open_model(tmp_path / "two").card.encoder.hardware


if __name__ == "__main__":
    train_keeping_gradients(Path(sys.argv[1]), "two")
