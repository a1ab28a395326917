"""Finds the object that a `module:object` name stands for."""

import importlib
import inspect
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from semlink.phy.errors import InputError, missing_extra
from semlink.semantic.settings import OwnSettings

_METHODS = "encode", "decode"


def load_object(settings: OwnSettings) -> Any:
    """The scheme itself. A class, or a function that makes one, is called with no arguments."""
    if (found := settings.target) is None:
        raise InputError(
            'kind = "own" stands for an object that was given in Python; in a file, name it as '
            'kind = "module:object"'
        )
    if isinstance(found, str):
        found = _named(found, settings.folder)
    if inspect.isclass(found) or inspect.isroutine(found):
        try:
            inspect.signature(found).bind()
        except TypeError as error:
            raise InputError(
                f"scheme {settings.title} cannot be made with no arguments ({error}); name an "
                "object that is already made"
            ) from None
        found = found()
    for method in _METHODS:
        if not callable(getattr(found, method, None)):
            raise InputError(
                f"scheme {settings.title} has no {method} method; a scheme needs "
                "encode(images, k) and decode(reception)"
            )
    return found


def _named(target: str, folder: str | None) -> Any:
    module, _, names = target.partition(":")
    if folder:
        _look_first_in(folder, module.partition(".")[0])
    try:
        found: Any = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if f"{module}.".startswith(f"{error.name}."):
            place = f", or is in {folder}" if folder else ""
            raise InputError(f"no module {module} is installed{place}") from None
        if error.name in ("keras", "tensorflow"):
            raise missing_extra(module, "tensorflow") from None
        raise InputError(f"{module} needs {error.name}, which is not installed") from None
    for name in names.split("."):
        if not hasattr(found, name):
            raise InputError(f"module {module} has no {names}")
        found = getattr(found, name)
    return found


def _look_first_in(folder: str, module: str) -> None:
    """As Python does beside a script. It would use a namesake that it has already imported."""
    importlib.invalidate_caches()
    if (spec := PathFinder.find_spec(module, [folder])) is None:
        return
    if module in sys.modules and spec.origin:
        other = getattr(sys.modules[module], "__file__", None)
        if not other or Path(other).resolve() != Path(spec.origin).resolve():
            raise InputError(
                f"another module called {module} is already in use ({other or 'built in'}); "
                f"rename {spec.origin}"
            )
    sys.path[:] = [folder, *(place for place in sys.path if place != folder)]
