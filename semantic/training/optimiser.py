"""Adam or Muon under a learning-rate schedule, with state that safetensors can hold."""

import math

import torch
from torch import Tensor, nn

from semlink.semantic.training.recipe import Schedule

_MUON_MIN_SIDE = 32  # narrower matrices, such as a stem's or the logits', do better with Adam
_MUON_MAX_SIDE, _MUON_BLOCK = 512, 256  # its cost grows as the side cubed, so wider ones are split


class Optimiser:
    """Weights decay; biases and norms do not. Under Muon, Adam takes what is not a matrix."""

    def __init__(self, network: nn.Module, schedule: Schedule) -> None:
        self.network, self.schedule = network, schedule
        self._matrices: dict[Tensor, tuple[Tensor, ...]] = {}
        decayed, plain = [], []
        for weight in (weight for weight in network.parameters() if weight.requires_grad):
            if weight.ndim < 2:
                plain.append(weight)
            elif schedule.optimiser == "muon" and min(_matrix(weight).shape) >= _MUON_MIN_SIDE:
                self._matrices[weight] = _blocks(weight.data)
            else:
                decayed.append(weight)
        groups = [
            {"params": decayed, "weight_decay": schedule.weight_decay},
            {"params": plain, "weight_decay": 0.0},
        ]
        self._parts: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, fused=True)]
        if self._matrices:
            muon = torch.optim.Muon(
                [block for blocks in self._matrices.values() for block in blocks],
                weight_decay=schedule.weight_decay,
                momentum=0.9,
                ns_steps=4,
                adjust_lr_fn="match_rms_adamw",
            )
            self._parts.append(muon)

    def step(self, loss: Tensor, step: int, steps: int) -> None:
        """Descend on `loss`, as step `step` (from 0) of `steps`."""
        self.network.zero_grad()
        loss.backward()
        for weight, blocks in self._matrices.items():
            assert weight.grad is not None
            for block, gradient in zip(blocks, _blocks(weight.grad), strict=True):
                block.grad = gradient
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = learning_rate(self.schedule, step, steps)
            part.step()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{number}.{index}.{name}": value
            for number, part in enumerate(self._parts)
            for index, values in part.state_dict()["state"].items()
            for name, value in values.items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        saved = [part.state_dict() for part in self._parts]
        for key, value in state.items():
            number, index, name = key.split(".")
            if value.ndim == 4:  # fused Adam needs its state laid out like the weight
                value = value.contiguous(memory_format=torch.channels_last)
            saved[int(number)]["state"].setdefault(int(index), {})[name] = value
        for part, values in zip(self._parts, saved, strict=True):
            part.load_state_dict(values)


def learning_rate(schedule: Schedule, step: int, steps: int) -> float:
    """A linear warm-up, times the decay."""
    done = step / steps
    decay = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "none": 1.0}
    warm = min(1, (step + 1) / max(1, schedule.warmup * steps))
    return schedule.learning_rate * warm * decay[schedule.decay]


def _blocks(weight: Tensor) -> tuple[Tensor, ...]:
    """What Muon orthogonalises, over the weight's own memory."""
    matrix = _matrix(weight)
    return matrix.split(_MUON_BLOCK) if min(matrix.shape) > _MUON_MAX_SIDE else (matrix,)


def _matrix(weight: Tensor) -> Tensor:
    """A channels-last convolution's weight as a matrix over the same memory."""
    return weight.permute(0, 2, 3, 1).view(len(weight), -1) if weight.ndim == 4 else weight
