"""The `[data]` table, and the limits on data. Nothing heavy is imported here."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from semlink.phy.settings import Count, Settings

MAX_SIDE = 1024
MAX_IMAGES = 2_000_000
MAX_BYTES = 32 * 2**30
"""Of one split's images in memory."""

EACH = "each"

Split = Literal["train", "test"]
Size = tuple[int, int]
"""Height and width."""

_Side = Annotated[Count, Field(le=MAX_SIDE)]


class DataSettings(Settings):
    """The keys that experiments and training files share."""

    source: str
    limit: Count | None = None
    size: (
        Annotated[
            tuple[_Side, _Side],
            BeforeValidator(lambda size: size if isinstance(size, list | tuple) else [size, size]),
        ]
        | None
    ) = None
    """A side, or height and width, to which images are cropped and scaled."""
    channels: Literal[1, 3] | None = None
    domain: Annotated[str, Field(min_length=1)] | None = None
    """The domain that is left out of training, and tested on; or `EACH`, for all in turn."""
