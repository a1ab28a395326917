"""A learned rival as a scheme."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from semlink.phy.link import Reception, equalise
from semlink.phy.symbols import pair, unpair
from semlink.semantic.batches import check_images, infer, to_float
from semlink.semantic.card import Model
from semlink.semantic.networks import load_classifier, load_rival
from semlink.semantic.rivals.shapes import RivalKind
from semlink.semantic.scheme import LOST, Decoded, check_rate

_VALUES_A_PIECE = 64 * 3072


class Rival:
    """Sends a picture as analogue symbols, rebuilds it, and has the model's classifier judge it.

    Above the highest k that it was trained at, it sends whole copies of its symbols, which take
    all the energy, and leaves the rest of k silent.
    """

    def __init__(
        self, model: Model, kind: RivalKind, dtype: torch.dtype = torch.float32, device: str = "cpu"
    ) -> None:
        self.model, self.device, self._dtype = model, torch.device(device), dtype
        self.network = load_rival(model, kind).to(device)
        self.classifier = load_classifier(model).to(device, dtype)
        self.network.encoder.to(dtype)
        self.network.decoder.to(dtype)
        self._rows = max(1, _VALUES_A_PIECE // math.prod(model.card.image_shape))

    def encode(self, images: Tensor, k: int) -> Tensor:
        check_images(images, self.model.card.image_shape)
        return infer(lambda some: self.send(some, k), images.to(self.device), self._rows)

    def send(self, images: Tensor, k: int) -> Tensor:
        """`encode` in one pass, as an exporter can trace it."""
        distinct, copies, gain = self._layout(k)
        with self._autocast():
            symbols = self.network.send(to_float(images), self._rates(images, distinct))
        reals = unpair(symbols)[:, : 2 * distinct]
        return pair(F.pad(gain * reals.repeat(1, copies), (0, 2 * (k % distinct))))

    def fits(self, images: Tensor, k: int) -> Tensor:
        return torch.ones(len(images), dtype=torch.bool)

    def decode(self, reception: Reception) -> Decoded:
        reception = reception.to(self.device)
        distinct, copies, gain = self._layout(reception.symbols.shape[1])
        symbols, variance = (
            part[:, : copies * distinct].unflatten(1, (copies, -1)) for part in equalise(reception)
        )
        weights = variance.clamp(1e-9, 1e9).reciprocal()
        variance = weights.sum(1).reciprocal()
        heard = torch.stack([(symbols * weights).sum(1) * variance / gain, variance / gain**2], 1)

        def rebuild(some: Tensor) -> Tensor:
            symbols, variance = F.pad(some, (0, self.network.symbols - distinct)).unbind(1)
            with self._autocast():
                rebuilt = self.network.receive(symbols, variance.real, self._rates(some, distinct))
            return (255 * rebuilt).round().to(torch.uint8)

        def judge(some: Tensor) -> Tensor:
            with self._autocast():
                labels: Tensor = self.classifier(to_float(some)).argmax(1)
            return labels

        pictures, lost = infer(rebuild, heard, self._rows), ~reception.delivered
        labels = infer(judge, pictures, self._rows).masked_fill(lost, LOST)
        return Decoded(labels.cpu(), pictures.masked_fill(lost.view(-1, 1, 1, 1), 0).cpu())

    def _rates(self, rows: Tensor, k: int) -> Tensor:
        return torch.full(rows.shape[:1], k, device=self.device)

    def _layout(self, k: int) -> tuple[int, int, float]:
        """The number of distinct symbols, the number of their copies, and their amplitude."""
        check_rate(k)
        distinct = min(k, self.network.symbols)
        return distinct, k // distinct, math.sqrt(k / (k - k % distinct))

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self._dtype == torch.bfloat16)
