"""What every scheme does. Schemes know no link, and their two halves share no state that the
receiver could learn an image from."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from semlink.phy.errors import InputError
from semlink.phy.link import Reception

LOST = -1


@dataclass(frozen=True)
class Decoded:
    """What the receiver made of a batch."""

    labels: Tensor
    """The predicted class, or `LOST`: int64 `[images]`."""
    pictures: Tensor | None = None
    """From schemes that rebuild them: uint8 `[images, C, H, W]`, zero where lost."""
    masks: Tensor | None = None
    """From schemes that segment, each pixel's class: uint8 `[images, H, W]`."""

    @property
    def failed(self) -> Tensor:
        """bool `[images]`."""
        return self.labels == LOST


def check_rate(k: int) -> None:
    if k < 1:
        raise InputError(f"k = {k}; it must be at least 1")


class Scheme(Protocol):
    def encode(self, images: Tensor, k: int) -> Tensor:
        """uint8 `[images, C, H, W]` to complex64 `[images, k]`, each row of unit mean power."""

    def fits(self, images: Tensor, k: int) -> Tensor:
        """bool `[images]`: false for an image that cannot be sent in k symbols at all."""

    def decode(self, reception: Reception) -> Decoded:
        """Do the task from what came through the link, and nothing else."""
