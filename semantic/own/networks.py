"""The networks that a user's scheme is made of."""

import hashlib
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal
from weakref import WeakValueDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from semlink.phy.errors import InputError
from semlink.semantic.own.reach import TENSORFLOW, is_code, packages, reached

Framework = Literal["torch", "tensorflow"]
DECLARE = 'give it the attribute framework = "torch" or "tensorflow"'


class Networks:
    """Those that a scheme is, holds or names, and the PyTorch ones that it is seen to call."""

    def __init__(self, scheme: object, title: str) -> None:
        self._scheme, found = scheme, reached(scheme)
        self._modules = WeakValueDictionary(_by_id(found))  # some are made anew for each call
        weights = (weight for one in self._modules.values() for weight in one.parameters())
        self._weight = next(weights, None)
        self.declared = getattr(scheme, "framework", None) in ("torch", "tensorflow")
        self.framework: Framework = (
            scheme.framework if self.declared else self._evident(found, title)  # type: ignore[attr-defined]
        )
        """Whose tensors it works on."""

    @property
    def device(self) -> torch.device:
        """Of the first PyTorch weights."""
        return torch.device("cpu") if self._weight is None else self._weight.device

    @contextmanager
    def evaluating(self, watch: bool) -> Iterator[None]:
        """In training mode, batch norm would read other test images, and learn from them.

        With `watch`, any other network that this thread calls is added.
        """
        training: list[nn.Module] = []
        known: set[int] = set()
        thread = threading.get_ident()

        def settle(network: nn.Module) -> None:
            for part in network.modules():
                known.add(id(part))
                if getattr(part, "training", False):  # exported modules refuse `eval`
                    part.training = False
                    training.append(part)

        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def called(network: nn.Module, inputs: object) -> None:
            if id(network) not in known and threading.get_ident() == thread:
                settle(network)
                self._modules[id(network)] = network

        try:
            for network in self._modules.values():
                settle(network)
            with ExitStack() as stack:
                if watch:
                    stack.enter_context(warnings.catch_warnings())
                    warnings.filterwarnings("ignore", "Using `torch.compile.* global hooks")
                    stack.enter_context(register_module_forward_pre_hook(called))
                yield
        finally:
            for part in training:
                part.training = True

    def sha256(self) -> str:
        """Of their weights, in any order. Some are made only at the first call."""
        found = reached(self._scheme)
        arrays = [np.asarray(weight) for one in _foreign(found) for weight in _weights(one)]
        arrays += [
            _array(value)
            for one in {**self._modules, **_by_id(found)}.values()
            for value in one.state_dict().values()
            if isinstance(value, Tensor) and not nn.parameter.is_lazy(value)
        ]
        each = {hashlib.sha256(array.tobytes()).digest() for array in arrays}
        return hashlib.sha256(b"".join(sorted(each))).hexdigest()

    def _evident(self, found: list[Any], title: str) -> Framework:
        """Keras would take PyTorch's tensors without complaint, and misread their axes."""
        ours, theirs = self._weight is not None, bool(_foreign(found))
        if not ours and not theirs:
            named = set().union(*map(packages, found))
            theirs = bool(named & TENSORFLOW)
            ours = "torch" in named or not (theirs or TENSORFLOW & sys.modules.keys())
        if ours == theirs:
            raise InputError(f"scheme {title} could be PyTorch's or TensorFlow's; {DECLARE}")
        return "torch" if ours else "tensorflow"


def _by_id(found: list[Any]) -> dict[int, nn.Module]:
    return {id(one): one for one in found if isinstance(one, nn.Module)}


def _array(weight: Tensor) -> NDArray[Any]:
    weight = weight.dequantize() if weight.is_quantized else weight.to_dense()
    return (weight if weight.is_complex() else weight.float()).numpy(force=True)


def _foreign(found: list[Any]) -> list[Any]:
    return [one for one in found if not is_code(one) and packages(one) & TENSORFLOW]


def _weights(value: Any) -> Any:
    """Of a Keras layer, a `tf.Module`, or one variable."""
    if hasattr(value, "assign"):
        return [value]
    return getattr(value, "weights", None) or getattr(value, "variables", None) or []
