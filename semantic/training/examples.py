"""Labelled images, and the validation split that is held out of them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from semlink.phy.errors import InputError


@dataclass(frozen=True)
class Examples:
    """A data set's training split."""

    name: str
    images: Tensor
    """uint8 `[images, C, H, W]`."""
    labels: Tensor
    """int64 `[images]`."""
    classes: tuple[str, ...]
    held_out: int
    """How many images are kept for validation, and never trained on."""
    masks: Tensor | None = None
    """For segmentation, each pixel's class: uint8 `[images, H, W]`. Then all labels are 0."""
    domain: str | None = None
    """The domain of the data set that these images leave out."""

    def __post_init__(self) -> None:
        if not 1 <= self.held_out <= len(self.images) - 2:
            raise InputError(
                f"data.validation = {self.held_out} must leave at least 2 of {self.name}'s "
                f"{len(self.images)} images to train on"
            )

    def split(self) -> tuple[Tensor, Tensor]:
        """The numbers of the training and the validation images. No seed changes them, so all
        the parts of a model agree."""
        order = torch.randperm(len(self.images), generator=torch.Generator().manual_seed(0))
        return order[self.held_out :], order[: self.held_out]

    def accuracy(self, logits: Tensor) -> float:
        """Of logits for the validation images."""
        return (logits.argmax(1).cpu() == self.labels[self.split()[1]]).float().mean().item()
