"""The bound for separate coding: BPG with a channel code that achieves capacity."""

import torch
from torch import Tensor

from semlink.phy.errors import InputError
from semlink.phy.link import Reception, equalise
from semlink.semantic.batches import check_images
from semlink.semantic.bpg.scheme import PictureCoder
from semlink.semantic.scheme import Decoded, check_rate


class BpgAtCapacity:
    """Each image arrives intact, at the best quality that fits the capacity of its own channel.

    It is a calculation, not a code. What it sends only sounds the channel, and `decode` takes the
    pictures from the last call to `encode`, so its two halves cannot run apart.
    """

    def __init__(self, coder: PictureCoder) -> None:
        self.coder = coder
        self._images = torch.empty(0)

    def encode(self, images: Tensor, k: int) -> Tensor:
        check_images(images, self.coder.shape)
        check_rate(k)
        self._images = images
        return torch.ones(len(images), k, dtype=torch.complex64)

    def fits(self, images: Tensor, k: int) -> Tensor:
        return torch.ones(len(images), dtype=torch.bool)

    def decode(self, reception: Reception) -> Decoded:
        if len(self._images) != len(reception.symbols):
            raise InputError("the capacity bound can decode only the images that it last encoded")
        budgets = (capacity_bits(reception).cpu() / 8).long()
        payloads: dict[int, bytes] = {}
        for budget in budgets.unique().tolist():
            rows = (budgets == budget).nonzero()[:, 0]
            fitted = self.coder.compressor.fit(self._images[rows].numpy(), budget)
            payloads.update(zip(rows.tolist(), fitted, strict=True))
        return self.coder.judge([payloads[row] for row in range(len(budgets))])


def capacity_bits(reception: Reception) -> Tensor:
    """The sum of log2(1 + SNR) over each image's symbols: float64 `[images]`."""
    variance = equalise(reception)[1].double().clamp(min=1e-12)
    return (1 + 1 / variance).log2().sum(1)
