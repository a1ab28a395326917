"""Where torch computes."""

from typing import Annotated

from pydantic import Field

from semlink.phy.errors import InputError

Device = Annotated[str, Field(pattern=r"^(cpu|cuda(:(0|[1-9]\d?))?)$")]


def checked_device(device: str) -> str:
    """Refuse a GPU that is not there; name one that is by its number."""
    import torch

    if device == "cpu":
        return device
    if (index := torch.device(device).index or 0) >= torch.cuda.device_count():
        raise InputError(f'device = "{device}", but PyTorch finds no such GPU')
    return f"cuda:{index}"
