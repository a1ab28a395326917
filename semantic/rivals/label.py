"""The bound for a fixed task: classify at the sender, and send only the class."""

import math
from functools import cached_property, lru_cache

import torch
from torch import Tensor, nn

from semlink.phy.link import Reception, equalise
from semlink.semantic.batches import check_images, fingerprint, infer, to_float
from semlink.semantic.card import Model
from semlink.semantic.networks import load_classifier
from semlink.semantic.scheme import LOST, Decoded, check_rate


class Label:
    """Sends the class's codeword, and picks the likeliest codeword at the receiver."""

    def __init__(self, model: Model, device: str = "cpu") -> None:
        self.model, self.device, self._classes = model, device, len(model.card.classes)
        self._last: tuple[str, Tensor] | None = None

    @cached_property
    def classifier(self) -> nn.Module:
        """Loaded when it is first needed, which a receiver alone never does."""
        return load_classifier(self.model).to(self.device)

    def encode(self, images: Tensor, k: int) -> Tensor:
        check_images(images, self.model.card.image_shape)
        key = fingerprint(images)
        if self._last is None or self._last[0] != key:
            logits = infer(lambda some: self.classifier(to_float(some)), images.to(self.device))
            self._last = key, logits.argmax(1).cpu()
        return codebook(self._classes, k)[self._last[1]].to(self.device)

    def fits(self, images: Tensor, k: int) -> Tensor:
        return torch.ones(len(images), dtype=torch.bool)

    def decode(self, reception: Reception) -> Decoded:
        reception = reception.to("cpu")
        symbols, variance = equalise(reception)
        words = codebook(self._classes, symbols.shape[1])
        scores = infer(lambda some: (some @ words.mH).real, symbols / variance.clamp(min=1e-9))
        return Decoded(scores.argmax(1).masked_fill(~reception.delivered, LOST))


@lru_cache(maxsize=8)
def codebook(classes: int, k: int) -> Tensor:
    """complex64 `[classes, k]`, each symbol of unit power.

    Symbol j is the class as a PSK point, raised to a power f(j). Each `classes - 1` symbols use
    every power once and so form a simplex, the best code for Gaussian noise. The powers are in
    the order that keeps the codewords furthest apart when k is smaller.
    """
    check_rate(k)
    turns = torch.arange(classes, dtype=torch.float64) / classes
    unused = torch.arange(1, max(2, classes))
    powers: list[int] = []
    likeness = torch.zeros(classes - 1, dtype=torch.float64)
    while len(unused) and len(powers) < k:
        trials = likeness + (2 * math.pi * unused[:, None] * turns[1:]).cos()
        # Rounded, so that the two ends of a link break ties alike.
        best = int((2 * trials).logsumexp(1).round(decimals=6).argmin())
        powers.append(int(unused[best]))
        unused, likeness = unused[unused != powers[-1]], trials[best]
    places = torch.arange(k)
    chirp = math.sqrt(2) * places.double() ** 2  # or a class would be one peak in an OFDM symbol
    phases = turns[:, None] * torch.tensor(powers)[places % len(powers)] + chirp % 1
    return (2j * math.pi * phases).exp().to(torch.complex64)
