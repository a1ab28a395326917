"""The networks that a user's scheme is made of."""

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_TENSORFLOW = {"keras", "tensorflow", "tf_keras"}
_DEPTH = 4


class Networks:
    """Those that a scheme is, holds, or names in its methods."""

    def __init__(self, scheme: object) -> None:
        found = list(_reached(scheme, _DEPTH, {}))
        self._modules = [one for one in found if isinstance(one, nn.Module)]
        self._foreign = [one for one in found if _is_tensorflow(one)]
        self._weight = next((w for module in self._modules for w in module.parameters()), None)
        self.tensorflow = bool(self._foreign) and self._weight is None
        """Whether it works on TensorFlow's tensors."""

    @property
    def device(self) -> torch.device:
        """Of the first PyTorch weights."""
        return torch.device("cpu") if self._weight is None else self._weight.device

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """In training mode, batch norm would read other test images, and learn from them."""
        modes = [(part, part.training) for module in self._modules for part in module.modules()]
        try:
            for module in self._modules:
                module.eval()
            yield
        finally:
            for part, training in modes:
                part.training = training

    def sha256(self) -> str:
        """Of their weights, in any order."""
        arrays = [np.asarray(weight) for one in self._foreign for weight in _weights(one)]
        arrays += [
            (value if value.is_complex() else value.dequantize().float()).numpy(force=True)
            for module in self._modules
            for value in module.state_dict().values()
            if isinstance(value, Tensor) and not nn.parameter.is_lazy(value)
        ]
        each = {hashlib.sha256(array.tobytes()).digest() for array in arrays}
        return hashlib.sha256(b"".join(sorted(each))).hexdigest()


def _weights(value: Any) -> Any:
    """Of a Keras layer, a `tf.Module`, or one variable."""
    if inspect.ismodule(value):
        return []
    if hasattr(value, "assign"):
        return [value]
    return getattr(value, "weights", None) or getattr(value, "variables", None) or []


def _is_tensorflow(value: object) -> bool:
    """One of its objects or functions, or the module itself."""
    if inspect.ismodule(value):
        origins = [value.__name__]
    else:
        owners = [value] if inspect.isroutine(value) else type(value).__mro__
        origins = [getattr(owner, "__module__", None) or "" for owner in owners]
    return any(origin.partition(".")[0] in _TENSORFLOW for origin in origins)


def _reached(value: Any, depth: int, seen: dict[int, Any]) -> Iterator[Any]:
    if id(value) in seen:
        return
    seen[id(value)] = value
    yield value
    network = isinstance(value, nn.Module) or _is_tensorflow(value)
    if depth == _DEPTH or (depth and not network):
        for part in _parts(value):
            yield from _reached(part, depth - 1, seen)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple):
        return list(value.values() if isinstance(value, dict) else value)[:100]
    if inspect.ismethod(value):
        return [value.__self__]
    if inspect.isfunction(value):
        with suppress(ValueError):  # it names a variable that is not yet set
            names = inspect.getclosurevars(inspect.unwrap(value))
            return [*names.nonlocals.values(), *names.globals.values()]
    if inspect.ismodule(value) or inspect.isclass(value) or not hasattr(value, "__dict__"):
        return []
    owners = [
        owner
        for owner in type(value).__mro__
        if owner.__module__.partition(".")[0] not in {"builtins", "torch", *_TENSORFLOW}
    ]
    return [part for owner in (value, *owners) for part in vars(owner).values()]
