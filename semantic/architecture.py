"""The shapes of a model's networks, as training files and model cards state them."""

from typing import Annotated, Literal

from pydantic import Field

from semlink.phy.settings import Count, Integer, Settings

Width = Annotated[Count, Field(le=8192)]
Depth = Annotated[Integer, Field(ge=0, le=16)]


class Compact(Settings):
    """A backbone for CPUs: a stride-2 stem, then two pooled stages of residual blocks."""

    kind: Literal["compact"] = "compact"
    widths: tuple[Width, Width, Width] = (64, 128, 256)
    blocks: tuple[Depth, Depth] = (1, 1)


class ResNet34(Settings):
    """Table III's backbone."""

    kind: Literal["resnet34"]


class Hub(Settings):
    """A frozen DINOv2 model from the Hugging Face hub, and the size that it sees images at."""

    kind: Literal["hub"] = "hub"
    name: str = "facebook/dinov2-small"
    pixels: Annotated[Integer, Field(ge=14, le=1024)] = 224


Backbone = Annotated[Compact | ResNet34 | Hub, Field(discriminator="kind")]
TrainableBackbone = Annotated[Compact | ResNet34, Field(discriminator="kind")]


class CoderShape(Settings):
    """The channel coder and the task head."""

    symbols: Width = 128
    """Distinct symbols that the coder makes; a larger k repeats them."""
    hidden: Width = 1024
    head: Width = 1024
    """Width of the head's three hidden layers (Table IV has 1024)."""
