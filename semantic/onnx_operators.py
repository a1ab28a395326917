"""Translations to ONNX of the operators whose usual ones stray too far from PyTorch's results."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from onnxscript import ir
from onnxscript import opset18 as op

_RUN = 256


def _length(
    x: Any, order: float = 2, dim: Sequence[int] = (), keepdim: bool = False, dtype: int = -1
) -> Any:
    """Each row's length, from sums of short runs. One long float32 sum loses 1e-4 at large k."""
    assert (len(x.shape), order, list(dim), keepdim) == (2, 2, [-1], True)
    padded = op.Pad(x, _constant(torch.tensor([0, 0, 0, -x.shape[1] % _RUN])))
    runs = op.Reshape(padded, _constant(torch.tensor([0, -1, _RUN])))
    last = _constant(torch.tensor([-1]))
    return op.Sqrt(op.ReduceSum(op.ReduceSumSquare(runs, last, keepdims=0), last))


def _bicubic(antialias: bool) -> Callable[..., Any]:
    """Resizing as two matrices of PyTorch's own weights. `Resize` rounds its weights otherwise,
    which a transformer magnifies, and many small runtimes have no cubic one."""

    def weights(before: int, after: int) -> torch.Tensor:
        impulses = torch.eye(before)[None, None]
        return F.interpolate(impulses, (after, before), mode="bicubic", antialias=antialias)[0, 0]

    def resize(
        x: Any, size: Sequence[int], align_corners: bool, scales: Sequence[float] | None = None
    ) -> Any:
        assert not align_corners
        rows, columns = map(weights, x.shape[2:], size)
        return op.MatMul(_constant(rows), op.MatMul(x, _constant(columns.T)))

    return resize


def _constant(values: torch.Tensor) -> Any:
    return op.Constant(value=ir.tensor(values.contiguous().numpy()))  # type: ignore[arg-type]


TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.ops.aten.linalg_vector_norm.default: _length,
    torch.ops.aten.upsample_bicubic2d.vec: _bicubic(antialias=False),
    torch.ops.aten._upsample_bicubic2d_aa.vec: _bicubic(antialias=True),
}
