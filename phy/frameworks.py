"""Tells PyTorch's tensors from TensorFlow's, without importing TensorFlow."""

import sys

from torch import Tensor

from semlink.phy.errors import InputError


def is_tensorflow(value: object) -> bool:
    """False for a PyTorch tensor. What is a tensor of neither is refused."""
    if isinstance(value, Tensor):
        return False
    if "tensorflow" in sys.modules and sys.modules["tensorflow"].is_tensor(value):
        return True
    symbolic = type(value).__name__ == "KerasTensor"
    remedy = "put the call in a Lambda layer" if symbolic else "convert it with torch.as_tensor"
    raise InputError(
        f"expected a PyTorch or TensorFlow tensor, not {type(value).__name__}; {remedy}"
    )
