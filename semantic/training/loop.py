"""The training loop that every network shares: seeded by step, checkpointed, resumable."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from semlink.phy.errors import InputError
from semlink.phy.seeds import derive_seed
from semlink.semantic.progress import Progress, silent
from semlink.semantic.storage import read_tensors, write_tensors
from semlink.semantic.training.optimiser import Optimiser
from semlink.semantic.training.recipe import Schedule

CHECKPOINT_EVERY_S = 30.0

Figures = dict[str, float]
Step = tuple[Tensor, Mapping[str, Tensor | float]]
"""The loss, and other figures to log. Tensors spare a GPU from being waited for at each step."""
Objective = Callable[[Tensor, torch.Generator], Step]
"""From a batch's image numbers and a generator."""


@dataclass
class Job:
    """The training of one network: where it runs, and its record so far."""

    name: str
    checkpoint: Path
    identity: str
    """Stands for the recipe and data. A checkpoint is resumed only under its own."""
    seed: int = 0
    device: str = "cpu"
    dtype: torch.dtype = torch.float32
    progress: Progress = silent
    history: list[Figures] = field(default_factory=list)
    done: float = 0.0
    """The share of the steps taken."""
    _started: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        """Time spent so far, across interruptions."""
        return time.monotonic() - self._started

    def generator(self, *key: int | str) -> torch.Generator:
        return torch.Generator().manual_seed(derive_seed(self.seed, self.name, *key))

    def autocast(self) -> AbstractContextManager[object]:
        mixed = self.dtype != torch.float32
        return torch.autocast(torch.device(self.device).type, torch.bfloat16, enabled=mixed)

    def counter(self, what: str) -> Callable[[int, int], None]:
        """Reports a step of preparation."""
        return partial(self.progress, f"{self.name}: {what}")

    @contextmanager
    def initialising(self) -> Iterator[None]:
        """Networks built in here get seeded weights, and torch's generator is left alone."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(self.seed, self.name, "weights"))
            yield

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """For work that a cache may already hold, so that the time does not depend on that."""
        began = time.monotonic()
        yield
        self._started += time.monotonic() - began

    def check_checkpoint(self) -> None:
        """Refuse a checkpoint that is damaged or belongs to another training."""
        if self.checkpoint.exists() and read_tensors(self.checkpoint)[1]["id"] != self.identity:
            raise InputError(
                f"{self.checkpoint} was made with other settings or data; restore them to resume, "
                f"or start that part again with --overwrite --only {self.name}"
            )

    def fit(
        self,
        network: nn.Module,
        schedule: Schedule,
        images: int,
        objective: Objective,
        validate: Callable[[], Figures],
    ) -> None:
        """Train `network` in place, from the checkpoint if there is one.

        All randomness follows from the step's number, so a resumed training ends with the weights
        that an unbroken one would have.
        """
        optimiser = Optimiser(network, schedule)
        size = min(schedule.batch_size, images)
        per_epoch = images // size
        steps = schedule.epochs * per_epoch
        first, resumed = self._resume(network, optimiser)
        sums: dict[str, Tensor | float] = {**resumed}
        norms = [m for m in network.modules() if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d)]
        saved_s = self.seconds
        for step in range(first, steps):
            for norm in norms:  # or a short training would keep a trace of the initial statistics
                norm.momentum = max(0.1, (step + 1) ** -0.5)
            epoch, batch = divmod(step, per_epoch)
            self.done = step / steps
            if batch == 0 or step == first:
                order = torch.randperm(images, generator=self.generator("order", epoch))
                network.train()
            loss, figures = objective(order[batch * size :][:size], self.generator("step", step))
            optimiser.step(loss, step, steps)
            for name, value in {"loss": loss, **figures}.items():
                sums[name] = (
                    sums.get(name, 0) + torch.as_tensor(value).detach().double() / per_epoch
                )
            if batch + 1 == per_epoch:
                network.eval()
                with torch.no_grad():
                    row = {"epoch": epoch + 1, **self._read(sums), **validate()}
                self.history.append({name: round(value, 5) for name, value in row.items()})
                sums.clear()
            if self.seconds - saved_s >= CHECKPOINT_EVERY_S or step + 1 == steps:
                self._save(network, optimiser, step + 1, self._read(sums))
                saved_s = self.seconds
            latest = self.history[-1] if self.history else {}
            note = ", ".join(f"{name} {value:.4g}" for name, value in latest.items())
            self.progress(self.name, step + 1, steps, note)
        self.done = 1.0
        network.eval()

    def _read(self, sums: Mapping[str, Tensor | float]) -> Figures:
        if not math.isfinite(sums.get("loss", 0)):
            raise InputError(f"the {self.name}'s loss diverged; lower its learning_rate")
        return {name: float(value) for name, value in sums.items()}

    def _save(self, network: nn.Module, optimiser: Optimiser, step: int, sums: Figures) -> None:
        tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
        tensors |= {f"optimiser/{name}": value for name, value in optimiser.state().items()}
        notes = {"id": self.identity, "step": step, "seconds": self.seconds}
        write_tensors(self.checkpoint, tensors, notes | {"history": self.history, "sums": sums})

    def _resume(self, network: nn.Module, optimiser: Optimiser) -> tuple[int, Figures]:
        if not self.checkpoint.exists():
            return 0, {}
        self.check_checkpoint()
        tensors, notes = read_tensors(self.checkpoint)
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in tensors.items():
            group, name = key.split("/")
            groups[group][name] = value
        network.load_state_dict(groups["network"])
        optimiser.restore(groups["optimiser"])
        self.history = notes["history"]
        self._started -= notes["seconds"]
        return notes["step"], notes["sums"]
