"""Spreads a network's batch over torchrun's ranks, with the gradients that one process would get.

Rank 0 reads the data and writes the files. It sends the others all that they need.
"""

import atexit
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from semlink.phy.devices import checked_device
from semlink.phy.errors import InputError

Result = TypeVar("Result")

_PATIENCE = timedelta(days=7)  # the others wait while rank 0 runs a teacher or trains a coder


def leading(work: Callable[[], Result]) -> Result:
    """Do `work` on rank 0, and on the others what it asks of them. All get its result."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or not dist.is_torchelastic_launched():
        return work()
    if not dist.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, timeout=_PATIENCE)
        atexit.register(dist.destroy_process_group)  # or its threads can abort Python's exit
    if is_leader():
        result = work()
        _shared((None, result))
        return result
    while True:
        function, arguments = _shared(None)
        if function is None:
            return arguments  # type: ignore[no-any-return]
        function(*arguments)


def ask_others(function: Callable[..., object], *arguments: object) -> None:
    """On rank 0: have every other rank call this."""
    _shared((function, arguments))


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def is_leader() -> bool:
    return count() == 1 or dist.get_rank() == 0


def own_device(device: str) -> str:
    """Each of a host's ranks takes the next GPU."""
    if count() == 1 or device == "cpu":
        return device
    index = (torch.device(device).index or 0) + int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(own := checked_device(f"cuda:{index}"))
    return own


def _shared(value: object) -> Any:
    """Rank 0's value."""
    box = [value]
    dist.broadcast_object_list(box, device=torch.device("cpu"))
    return box[0]


def spread(network: nn.Module) -> Callable[[Tensor], Tensor]:
    """Gives the network as a function that every rank calls with the same, whole batch.

    Each rank computes its own rows, and gets back all of them, so a loss may couple the rows.
    Batch norms take their statistics over all ranks, and `backward` adds up the ranks' gradients.
    """
    if count() == 1:
        return network
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
            norm.forward = _whole_batch_norm(norm)  # type: ignore[method-assign, assignment]
    for weight in network.parameters():
        weight.register_hook(_summed)

    def forward(batch: Tensor) -> Tensor:
        if len(batch) < count():
            raise InputError(f"a batch of {len(batch)} is too small for {count()} ranks")
        rows = torch.arange(dist.get_rank(), len(batch), count(), device=batch.device)
        own = network(batch[rows]).float()
        placed = own.new_zeros(len(batch), *own.shape[1:]).index_copy(0, rows, own.detach())
        return _summed(placed).index_copy(0, rows, own)

    return forward


def _summed(tensor: Tensor) -> Tensor:
    """Over the ranks, in the tensor's own memory layout."""
    total = tensor.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return torch.empty_like(tensor).copy_(total)


class _Sum(torch.autograd.Function):
    """A sum over the ranks that each rank goes on to use for its own rows."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return _summed(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _summed(gradient)


_sum: Callable[[Tensor], Tensor] = _Sum.apply


def _whole_batch_norm(norm: nn.BatchNorm1d | nn.BatchNorm2d) -> Callable[[Tensor], Tensor]:
    """torch's `SyncBatchNorm` refuses CPU tensors."""
    alone = norm.forward

    def forward(x: Tensor) -> Tensor:
        if not norm.training:
            return alone(x)
        values = x.float().movedim(1, -1)
        flat = values.reshape(-1, values.shape[-1])
        own = torch.cat([flat.sum(0), flat.new_full((1,), len(flat))])
        total, size = _sum(own).split(flat.shape[1])
        centred = flat - total / size
        variance = _sum(centred.square().sum(0)) / size
        with torch.no_grad():
            mean_kept, variance_kept, seen = norm.buffers()
            mean_kept.lerp_(total / size, norm.momentum or 0)
            variance_kept.lerp_(variance * size / (size - 1), norm.momentum or 0)
            seen += 1
        result = torch.addcmul(norm.bias, centred, norm.weight * (variance + norm.eps).rsqrt())
        return result.view_as(values).movedim(-1, 1).to(x.dtype)

    return forward
