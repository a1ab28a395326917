"""The rivals' kinds and the shapes of their networks. Nothing heavy is imported here."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from semlink.phy.settings import Settings
from semlink.semantic.architecture import Depth, Width

RivalKind = Literal["deepjscc", "semcc", "semre", "deepsc"]
RIVALS: tuple[RivalKind, ...] = get_args(RivalKind)
HEAD_WIDTH = 32


class Plain(Settings):
    """DeepJSCC's five 5×5 convolutions, mirrored. Its authors' widths are 16, 32, 32, 32."""

    kind: Literal["plain"] = "plain"
    widths: tuple[Width, Width, Width, Width] = (64, 96, 96, 96)


class Residual(Settings):
    """Residual blocks, with pixel-shuffle upsampling."""

    kind: Literal["residual"] = "residual"
    width: Annotated[Width, Field(multiple_of=4)] = 128
    blocks: tuple[Depth, Depth] = (3, 2)
    """In the encoder and the decoder."""


class Transformer(Settings):
    """Transformers over 4×4 patches, around dense channel layers."""

    kind: Literal["transformer"] = "transformer"
    width: Annotated[Width, Field(multiple_of=HEAD_WIDTH)] = 160
    blocks: tuple[Depth, Depth] = (3, 3)
    """In the encoder and the decoder."""


RivalShape = Annotated[Plain | Residual | Transformer, Field(discriminator="kind")]
