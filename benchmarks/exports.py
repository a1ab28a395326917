"""Exporting a sender to ONNX, and running the file."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import onnxruntime
import torch
from inputs import cifar10
from measure import Job

from semlink.semantic import ScGir, export_onnx, open_model

K = 128


def export(folder: Path, large: bool) -> Iterator[Job]:
    """The peer is the same sender in PyTorch, on the same batches, in float32."""
    path = folder / "sender.onnx"
    write = partial(export_onnx, "cifar10", path, K, overwrite=True)
    write()  # an API's time leaves imports out
    if not large:
        command = ["export", "cifar10", path, "--k", K, "--overwrite"]
        yield Job("Exporting `cifar10`'s sender, with its check", write, command)
    count, size = (10_000, 16) if large else (256, 1)
    batches, scheme = torch.from_numpy(cifar10(count)[0]).split(size), ScGir(open_model("cifar10"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    yield Job(
        f"That file in onnxruntime, {count:,} images, {size} at a time",
        lambda: [session.run(None, {"images": batch.numpy()}) for batch in batches],
        peer=lambda: [scheme.send(batch, K) for batch in batches],
        peer_name="the same sender in PyTorch",
        repeat=True,
    )
