"""Quicker equivalents of trained perceptrons."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _OneDnnLinear(nn.Module):
    """On AMD processors oneDNN multiplies twice as fast as the MKL that torch calls by default."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self._weight, self._bias = layer.weight.to_mkldnn(), layer.bias.to_mkldnn()

    def forward(self, rows: Tensor) -> Tensor:
        return F.linear(rows.to_mkldnn(), self._weight, self._bias).to_dense()


@torch.no_grad()
def streamlined(*layers: nn.Module) -> nn.Sequential:
    """Frozen float32 layers in a row, with neighbouring linear ones multiplied out."""
    kept: list[nn.Module] = []
    for layer in layers:
        if isinstance(layer, nn.Linear) and kept and isinstance(before := kept[-1], nn.Linear):
            kept[-1] = both = nn.Linear(before.in_features, layer.out_features, device="meta")
            both.weight = nn.Parameter(layer.weight @ before.weight, requires_grad=False)
            both.bias = nn.Parameter(layer(before.bias), requires_grad=False)
        else:
            kept.append(layer)
    quick = torch.backends.mkldnn.is_available()
    return nn.Sequential(
        *(
            _OneDnnLinear(one) if quick and isinstance(one, nn.Linear) and one.bias.is_cpu else one
            for one in kept
        )
    )
