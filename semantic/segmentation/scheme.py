"""SC-GIR's encoder with a segmentation head, as a scheme."""

from functools import cached_property

import torch
from torch import Tensor

from semlink.phy.errors import InputError
from semlink.phy.link import Reception
from semlink.semantic.backbones import ConvBackbone
from semlink.semantic.batches import check_images, fingerprint, infer, to_float
from semlink.semantic.card import Model
from semlink.semantic.hub import HubBackbone
from semlink.semantic.networks import load_encoder, load_spatial_coder
from semlink.semantic.scheme import LOST, Decoded
from semlink.semantic.segmentation import VOID


class Segmenter:
    """Sends an image's spatial latent as analogue symbols, and labels each pixel from them.

    `dtype` and `device` are the encoder's; the coder is small, and stays on the CPU.
    """

    def __init__(
        self, model: Model, dtype: torch.dtype = torch.float32, device: str = "cpu"
    ) -> None:
        self.model, self.coder = model, load_spatial_coder(model)
        self._dtype, self._device = dtype, device
        self._last = "", torch.empty(0)

    @cached_property
    def encoder(self) -> ConvBackbone | HubBackbone:
        """Loaded when it is first needed, which a receiver alone never does."""
        encoder = load_encoder(self.model).to(self._device, self._dtype)
        assert isinstance(encoder, ConvBackbone | HubBackbone)
        return encoder

    def latents(self, images: Tensor) -> Tensor:
        """float32 `[images, latent, rows, columns]`. The last batch's are kept, for every k."""
        check_images(images, self.model.card.image_shape)
        if (key := fingerprint(images)) != self._last[0]:
            spatial, device = self.encoder.spatial, self._device
            latents = infer(lambda one: spatial(to_float(one.to(device))).cpu(), images, 1)
            self._last = key, latents.float()
        return self._last[1]

    def encode(self, images: Tensor, k: int) -> Tensor:
        if k < 1:
            raise InputError(f"k = {k}; it must be at least 1")
        coder, rate = self.coder, torch.tensor([k])
        standard = coder.standardise(self.latents(images))
        return infer(lambda one: coder.fill(coder.distinct_symbols(one, rate), k), standard, 1)

    def fits(self, images: Tensor, k: int) -> Tensor:
        return torch.ones(len(images), dtype=torch.bool)

    def decode(self, reception: Reception) -> Decoded:
        """`labels` is 0, or `LOST`; a lost image's mask is all `VOID`."""
        coder, size, lost = self.coder, self.model.card.image_shape[1:], ~reception.delivered

        def segment(evidence: Tensor) -> Tensor:
            return coder.logits(coder.receive(evidence), size).max(1).indices.byte()

        masks = infer(segment, coder.evidence(reception), 1)
        return Decoded(lost * LOST, masks=masks.masked_fill(lost[:, None, None], VOID))
