"""A user's object as a scheme. All that it returns is checked, at every call."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from semlink.phy.errors import InputError
from semlink.phy.link import Reception
from semlink.phy.seeds import derive_seed
from semlink.phy.symbols import check_unit_power
from semlink.phy.threads import thread_count
from semlink.semantic.batches import fingerprint, infer, to_float
from semlink.semantic.own.answers import UNJUDGED, Task, as_tensor, read_answer
from semlink.semantic.own.networks import DECLARE, Networks
from semlink.semantic.own.reach import TENSORFLOW, packages
from semlink.semantic.scheme import LOST, Decoded
from semlink.semantic.segmentation import VOID

_LOCK = threading.RLock()  # a Dask worker's threads share the object, and torch's generator


class Own:
    """The object gets copies, at most `rows` images at a time, and only frames that arrived.

    `judge` classifies its pictures, and `labels` gives the run's number for each of its classes.
    """

    def __init__(self, target: Any, title: str, task: Task, seed: int = 0, rows: int = 512) -> None:
        self.target, self.title, self.task, self._seed, self._rows = target, title, task, seed, rows
        self.networks = Networks(target, title)
        self._tensorflow = self.networks.framework == "tensorflow"
        self._watched: set[str] = set()
        self.judge: nn.Module | None = None
        self.labels: Sequence[int] | None = None

    def encode(self, images: Tensor, k: int) -> Tensor:
        return torch.cat([self._encode(some, k) for some in images.split(self._rows)])

    def fits(self, images: Tensor, k: int) -> Tensor:
        if not hasattr(self.target, "fits"):
            return torch.ones(len(images), dtype=torch.bool)
        with self._calling("fits", k, images):
            fits = as_tensor(self.target.fits(self._pictures(images), k))
            if fits.shape != images.shape[:1] or fits.dtype != torch.bool:
                raise InputError(f"it must give one bool for each of {len(images)} images")
        return fits

    def decode(self, reception: Reception) -> Decoded:
        reception, shape = reception.to("cpu"), self.task.image_shape
        images = len(reception.delivered)
        labels, pictures = torch.full((images,), LOST), None
        segments = self.task.segments
        masks = torch.full((images, *shape[1:]), VOID, dtype=torch.uint8) if segments else None
        for rows in filter(len, reception.delivered.nonzero()[:, 0].split(self._rows)):
            decoded = self._judged(self.read(reception.rows(rows))[1])
            labels[rows], kept = decoded.labels, ~decoded.failed
            if masks is not None and decoded.masks is not None:
                masks[rows[kept]] = decoded.masks[kept]
            if decoded.pictures is not None:
                if pictures is None:
                    pictures = torch.zeros(images, *shape, dtype=torch.uint8)
                pictures[rows[kept]] = decoded.pictures[kept]
        return Decoded(labels, pictures, masks)

    def read(self, reception: Reception) -> tuple[Any, Decoded]:
        """What its decoder returns, as it came and as it was understood.

        The measured powers are held back: they are of the true channel, which no receiver knows.
        """
        images, k = reception.symbols.shape
        unknown = torch.full((images,), torch.nan)
        given = replace(reception, signal_power=unknown, noise_power=unknown).map(self._given)
        with self._calling("decode", k, reception.symbols):
            answer = self.target.decode(given)
            return answer, read_answer(answer, images, self.task, self._tensorflow)

    def _encode(self, images: Tensor, k: int) -> Tensor:
        with self._calling("encode", k, images):
            symbols = self.target.encode(self._pictures(images), k)
            if packages(symbols) & TENSORFLOW and not (self._tensorflow or self.networks.declared):
                raise InputError(f"it was taken for PyTorch's, but gave TensorFlow's; {DECLARE}")
            symbols = as_tensor(symbols)
            if not symbols.is_complex():
                raise InputError("it gave reals; make complex symbols with semlink.phy.pair")
            if symbols.ndim != 2 or len(symbols) != len(images):
                raise InputError(
                    f"it must give [{len(images)}, {k}] symbols, not {list(symbols.shape)}"
                )
            if (count := symbols.shape[1]) != k:
                raise SymbolCountError(f"it gave {count} symbols an image, not {k}", count)
            symbols = symbols.to(torch.complex64).resolve_conj().contiguous()
            check_unit_power(symbols)
        return symbols

    def _judged(self, decoded: Decoded) -> Decoded:
        labels, pictures = decoded.labels, decoded.pictures
        if pictures is not None and pictures.is_floating_point():
            pictures = (255 * pictures.float()).round().byte()
        masks = decoded.masks
        if masks is not None:
            labels = labels.clamp(max=0)
            if self.labels is not None:
                table = torch.tensor([*self.labels, *[VOID] * (VOID + 1)]).clamp(max=VOID)
                masks = table.byte()[masks.long()]
        elif (labels == UNJUDGED).any():
            if (judge := self.judge) is None or pictures is None:
                raise InputError(
                    f"scheme {self.title} gives pictures, so it needs a model whose classifier "
                    'judges them, such as model = "cifar10"'
                )
            placed = pictures.to(next(judge.parameters()).device)
            labels = infer(lambda some: judge(to_float(some)), placed).argmax(1).cpu()
        elif self.labels is not None:
            labels = torch.tensor([*self.labels, LOST])[labels]
        return Decoded(labels, pictures, masks)

    def _pictures(self, images: Tensor) -> Any:
        return self._given(images.movedim(1, -1) if self._tensorflow else images)

    def _given(self, tensor: Tensor) -> Any:
        tensor = tensor.clone(memory_format=torch.contiguous_format)
        if not self._tensorflow:
            return tensor.to(self.networks.device)
        from semlink.phy.tensorflow_bridge import from_torch

        return from_torch(tensor)

    @contextmanager
    def _calling(self, method: str, k: int, inputs: Tensor) -> Iterator[None]:
        """With all of torch's threads, and with random draws that follow from the inputs."""
        place, device = f"scheme {self.title}, {method} for {k} symbols", self.networks.device
        seed = derive_seed(self._seed, method, fingerprint(inputs))
        threads = torch.get_num_threads()
        gpus = [device.index] if device.type == "cuda" else []
        first = place not in self._watched
        self._watched.add(place)
        with _LOCK, torch.random.fork_rng(gpus), torch.no_grad(), self.networks.evaluating(first):
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                torch.cuda.default_generators[gpu].manual_seed(seed)
            torch.set_num_threads(thread_count())
            try:
                yield
            except InputError as error:
                error.args = (f"{place}: {error}",)
                raise
            except Exception as error:
                shape = self.task.image_shape
                error.add_note(f"In {place}. By [data], the images' (C, H, W) is {shape}.")
                raise
            finally:
                torch.set_num_threads(threads)


class SymbolCountError(InputError):
    """An encoder gave `count` symbols, too many or too few."""

    def __init__(self, message: str, count: int = 0) -> None:
        super().__init__(message)
        self.count = count
