"""SC-GIR as a scheme."""

from functools import cached_property

import torch
from torch import Tensor, nn

from semlink.phy.link import Reception
from semlink.semantic.batches import check_images, fingerprint, infer, to_float
from semlink.semantic.card import Model
from semlink.semantic.hub import HubBackbone
from semlink.semantic.inference import streamlined
from semlink.semantic.networks import load_coder, load_encoder
from semlink.semantic.scheme import LOST, Decoded, check_rate

_ROWS = 128


class ScGir:
    """Sends an image's latent as analogue symbols, and classifies what arrives."""

    def __init__(
        self, model: Model, dtype: torch.dtype = torch.float32, device: str = "cpu"
    ) -> None:
        self.model, self.coder = model, load_coder(model).to(device)
        self._dtype, self._device = dtype, device
        self._classify = streamlined(*self.coder.receiver, *self.coder.head)
        self._last: tuple[str, Tensor] | None = None

    @cached_property
    def encoder(self) -> nn.Module:
        """Loaded when it is first needed, which a receiver alone never does."""
        return load_encoder(self.model).to(self._device, self._dtype)

    def latents(self, images: Tensor) -> Tensor:
        """float32 `[images, latent]`. The last batch's are kept, since they serve every k."""
        check_images(images, self.model.card.image_shape)
        key = fingerprint(images)
        if self._last is None or self._last[0] != key:
            if isinstance(encoder := self.encoder, HubBackbone):
                self._last = key, encoder.cached(images).to(self._device)
            else:
                images = images.to(self._device)
                self._last = key, infer(lambda some: encoder(to_float(some)).float(), images)
        return self._last[1]

    def encode(self, images: Tensor, k: int) -> Tensor:
        check_rate(k)
        return infer(lambda some: self.coder.send(some, k), self.latents(images), _ROWS)

    def send(self, images: Tensor, k: int) -> Tensor:
        """`encode` in one pass, with no checks and nothing kept, as an exporter can trace it."""
        return self.coder.send(self.encoder(to_float(images)).float(), k)

    def fits(self, images: Tensor, k: int) -> Tensor:
        return torch.ones(len(images), dtype=torch.bool)

    def decode(self, reception: Reception) -> Decoded:
        reception = reception.to(self._device)
        logits = infer(self._classify, self.coder.evidence(reception), _ROWS)
        return Decoded(logits.argmax(1).masked_fill(~reception.delivered, LOST).cpu())
