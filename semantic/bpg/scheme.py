"""The digital baseline as a scheme: BPG, a CRC, 5G LDPC and QAM, then a classifier."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from semlink.phy.errors import InputError
from semlink.phy.link import Reception, equalise
from semlink.phy.transport import Transport
from semlink.semantic.batches import check_images, fingerprint, infer, to_float
from semlink.semantic.bpg.budget import Compressor
from semlink.semantic.bpg.colour import Pixels
from semlink.semantic.card import Model
from semlink.semantic.networks import load_classifier
from semlink.semantic.scheme import LOST, Decoded
from semlink.semantic.settings import BITS_PER_SYMBOL, LDPC_ITERATIONS, Pair

_REMEMBERED_BYTES = 8 * 2**20  # two whole batches


class PictureCoder:
    """Pictures to payloads, and payloads to pictures and classes. Schemes that differ only in
    modulation and code rate share one, and so do no work twice."""

    def __init__(self, model: Model, send_header: bool = False, device: str = "cpu") -> None:
        self.shape, self.device = model.card.image_shape, device
        self.compressor = Compressor(self.shape, "sent" if send_header else "shared")
        self.classifier = load_classifier(model).to(device)
        self._lost = LOST, np.zeros(self.shape, np.uint8)
        self._seen: dict[bytes | None, tuple[int, Pixels]] = {}

    def judge(self, payloads: Sequence[bytes | None]) -> Decoded:
        """A payload that is missing, empty or no picture is lost."""
        if len(self._seen) * (math.prod(self.shape) + 500) > _REMEMBERED_BYTES:
            self._seen.clear()
        new = {}
        for payload in dict.fromkeys(payloads):
            if payload and payload not in self._seen:
                with suppress(InputError):  # a wrong block can pass the CRC
                    new[payload] = self.compressor.restore(payload)
        if new:
            pictures = torch.from_numpy(np.stack(list(new.values()))).to(self.device)
            labels = infer(lambda some: self.classifier(to_float(some)), pictures).argmax(1)
            for (payload, picture), label in zip(new.items(), labels.tolist(), strict=True):
                self._seen[payload] = label, picture
        judged = [self._seen.get(payload, self._lost) for payload in payloads]
        return Decoded(
            labels=torch.tensor([label for label, _ in judged]),
            pictures=torch.from_numpy(np.stack([picture for _, picture in judged])),
        )


class Bpg:
    """Sends each image at the best quality that fits k. One that cannot fit is sent as an empty
    payload, and so is lost."""

    def __init__(
        self,
        coder: PictureCoder,
        pair: Pair,
        decoder: Literal["layered", "sionna"] = "layered",
        iterations: int = LDPC_ITERATIONS,
    ) -> None:
        self.coder, self.pair, self.decoder, self.iterations = coder, pair, decoder, iterations
        self._transports: dict[int, Transport] = {}
        self._last: tuple[tuple[str, int], list[bytes]] | None = None

    def transport(self, k: int) -> Transport:
        if k not in self._transports:
            bits = BITS_PER_SYMBOL[self.pair.modulation]
            self._transports[k] = Transport(
                k, bits, self.pair.code_rate, self.decoder, self.iterations, self.coder.device
            )
        return self._transports[k]

    def payloads(self, images: Tensor, k: int) -> list[bytes]:
        """What is sent of each image; empty where nothing fits."""
        check_images(images, self.coder.shape)
        key = fingerprint(images), k
        if self._last is None or self._last[0] != key:
            budget = self.transport(k).capacity_bytes
            self._last = key, self.coder.compressor.fit(images.numpy(), budget)
        return self._last[1]

    def encode(self, images: Tensor, k: int) -> Tensor:
        return self.transport(k).encode(self.payloads(images, k))

    def fits(self, images: Tensor, k: int) -> Tensor:
        return torch.tensor([bool(payload) for payload in self.payloads(images, k)])

    @torch.no_grad()
    def decode(self, reception: Reception) -> Decoded:
        transport = self.transport(reception.symbols.shape[1])
        return self.coder.judge(transport.decode(*equalise(reception)))
