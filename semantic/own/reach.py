"""Everything that a user's object holds, or names in its methods."""

import dis
import inspect
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any

TENSORFLOW = {"keras", "tensorflow", "tf_keras"}
FRAMEWORKS = {"torch", *TENSORFLOW}
_LIBRARIES = {"semlink", *FRAMEWORKS, *sys.stdlib_module_names}
_DEPTH, _ITEMS = 6, 100


def reached(root: object) -> list[Any]:
    """The search ends at a framework's objects, and does not read libraries' code."""
    seen, queue = {id(root): root}, deque([(root, 0)])
    while queue:
        value, depth = queue.popleft()
        if depth == 0 or (depth < _DEPTH and not packages(value) & FRAMEWORKS):
            for part in _parts(value):
                if id(part) not in seen:
                    seen[id(part)] = part
                    queue.append((part, depth + 1))
    return list(seen.values())


def packages(value: object) -> set[str]:
    """Those in which a module, function or class, or an object's classes, are defined."""
    if isinstance(value, ModuleType):
        return {value.__name__.partition(".")[0]}
    owners = [value] if is_code(value) else type(value).__mro__
    return {str(getattr(owner, "__module__", "")).partition(".")[0] for owner in owners}


def is_code(value: object) -> bool:
    return isinstance(value, ModuleType | type) or inspect.isroutine(value)


def _is_users(code: object) -> bool:
    return not packages(code) & _LIBRARIES


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple):
        yield from islice(value.values() if isinstance(value, dict) else value, _ITEMS)
    elif inspect.ismethod(value):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, FunctionType):
        yield from _named(value) if _is_users(value) else ()
    elif not isinstance(value, ModuleType | type):
        yield from _attributes(value).values()
        for owner in filter(_is_users, type(value).__mro__):
            for member in list(vars(owner).values()):
                with suppress(AttributeError):  # a slot that is not filled
                    slot = inspect.ismemberdescriptor(member)
                    yield member.__get__(value) if slot else member


def _attributes(value: object) -> Mapping[str, Any]:
    """Past any `__getattr__`, which could do anything."""
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def _named(function: FunctionType) -> Iterator[Any]:
    """Its globals, with the attributes that it takes of modules, and what it encloses."""
    yield from (function.__defaults__, getattr(function, "__wrapped__", None))
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet set
            yield cell.cell_contents
    for code in _codes(function.__code__):
        value = None
        for step in dis.get_instructions(code):
            if step.opname == "LOAD_GLOBAL":
                value = function.__globals__.get(step.argval)
            elif step.opname == "IMPORT_NAME":
                value = sys.modules.get(step.argval) or ModuleType(step.argval)
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM") and is_code(value):
                value = _attributes(value).get(step.argval)
            else:
                value = None
            yield value


def _codes(code: CodeType) -> Iterator[CodeType]:
    """With those of its lambdas and comprehensions."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
