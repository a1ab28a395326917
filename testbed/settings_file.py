"""Reads a TOML file and `--set` overrides into settings, with short messages for mistakes."""

import difflib
import os
import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from semlink.phy.errors import InputError
from semlink.phy.settings import Settings
from semlink.semantic.card import bundled_models
from semlink.semantic.settings import names_object
from semlink.testbed.catalogue import NAMED

Loaded = TypeVar("Loaded", bound=Settings)

MAX_BYTES = 1_000_000
_SLASHES = "write paths with /, since a backslash in double quotes starts an escape"
_SLIPS = {
    "[“”„‘’]": 'use straight quotes, "',
    "[−–]": "use - for a minus sign",
    "[\xa0\u200b\ufeff]": "retype its spaces, of which one is not a plain one",
    r"\\": _SLASHES,
    r"= *-?\d+,\d": "write decimals with a point, and lists in brackets",
}
_FAULTS_SHOWN = 3


def load(
    kind: type[Loaded], file: Path | Mapping[str, Any], overrides: Sequence[str] = ()
) -> Loaded:
    """Paths in a file are relative to it; in tables and overrides, to the working directory."""
    if isinstance(file, Mapping):
        return parse(kind, _anchored(_copied(file), Path.cwd()), "settings", overrides)
    try:
        if (size := file.stat().st_size) > MAX_BYTES:
            raise InputError(f"{file} has {size:,} bytes; a settings file's limit is {MAX_BYTES:,}")
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    try:
        tables = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid TOML: {error}{_advice(text, error)}") from None
    return parse(kind, _anchored(tables, file.parent), file.name, overrides)


def _advice(text: str, error: Exception) -> str:
    """What a word processor, a web page or Windows has left in the line at fault."""
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    causes = [advice for pattern, advice in _SLIPS.items() if re.search(pattern, line)]
    return f": {line.strip()!r:.80}" + "".join(f"; {advice}" for advice in causes)


def parse(
    kind: type[Loaded], tables: dict[str, Any], origin: str, overrides: Sequence[str] = ()
) -> Loaded:
    """Check tables that came from `origin`, which messages name."""
    tables = _copied(tables)
    for override in overrides:
        _apply(tables, override)
    try:
        return kind.model_validate(tables)
    except ValidationError as error:
        raise InputError(f"{origin}: {_explain(error, tables, kind)}") from None


def _copied(value: Any) -> Any:
    """As a file would give it. A user's scheme stays the same object."""
    if isinstance(value, Mapping):
        return {name: _copied(item) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(_copied, value))
    if type(value).__module__ == "numpy":
        return value.tolist()
    return str(value) if isinstance(value, Path) else value


def _anchored(value: Any, folder: Path, key: str = "") -> Any:
    """Make every path absolute; the names of bundled models and data sets stay names."""
    if isinstance(value, dict):
        if names_object(value.get("kind")):
            value = {"folder": ".", **value}
        return {name: _anchored(item, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, folder) for item in value]
    names: Mapping[str, Collection[str]] = {
        "source": NAMED,
        "model": bundled_models(),
        "judge": bundled_models(),
        "start": bundled_models(),
        "out": (),
        "capture": (),
        "folder": (),
        "table": ("fashion-mnist",),
    }
    if isinstance(value, str) and key in names and value not in names[key]:
        if not value.strip() or "\0" in value:
            raise InputError(f"{key} = {value!r:.60} is not a name or a path")
        if re.search(r"[\b\t\n\f\r]", value):
            raise InputError(f"{key} = {value!r:.60}: {_SLASHES}")
        return os.path.realpath(folder / os.path.expanduser(value.replace("\\", "/")))  # noqa: PTH111
    return value


def _apply(tables: dict[str, Any], override: str) -> None:
    """`a.b=c`, where c is a TOML value or plain text, and a number picks from a list of tables."""
    dotted, equals, text = override.partition("=")
    if not equals:
        raise InputError(f"--set {override}: expected KEY=VALUE, such as link.channel=awgn")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        value = text.strip()
    *parents, last = dotted.strip().split(".")
    table: Any = tables
    for key in parents:
        if isinstance(table, dict):
            table = table.setdefault(key, {})
        elif isinstance(table, list) and key.isdecimal() and int(key) < len(table):
            table = table[int(key)]
        else:
            table = None
    if not isinstance(table, dict):
        raise InputError(
            f"--set {override}: {'.'.join(parents)} is not a table; tables in a list are "
            "numbered from 0, as in scheme.0.model"
        )
    if parents == ["sweep"] and last in ("k", "ratio"):  # two ways to say one thing
        table.pop("ratio" if last == "k" else "k", None)
    table[last] = _anchored(value, Path.cwd(), last)
    if last == "kind" and names_object(value):
        table.setdefault("folder", str(Path.cwd()))


def _explain(error: ValidationError, tables: dict[str, Any], kind: type[Settings]) -> str:
    """Unknown keys come first, since a misspelt key also makes the right one missing."""
    faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    # A list whose only item is wrong is also reported as too short.
    faults = [fault for fault in faults if fault["type"] != "too_short" or not fault["input"]]
    schema = kind.model_json_schema()
    nested = schema.get("$defs", {}).values()
    known = {key for table in (schema, *nested) for key in table["properties"]}
    told = (_describe(fault, tables, known) for fault in faults[:_FAULTS_SHOWN])
    return "; ".join(dict.fromkeys(told))


def _describe(fault: ErrorDetails, tables: Any, known: set[str]) -> str:
    names = []
    for index, part in enumerate(fault["loc"]):
        if part in _keys(tables):
            tables = tables[part]
        elif not (fault["type"] == "missing" and index + 1 == len(fault["loc"])):
            continue  # pydantic's name for a branch of a union
        names.append(str(part))
    key = ".".join(names)
    if fault["type"] == "extra_forbidden":
        close = difflib.get_close_matches(names[-1].lower(), known - {names[-1]}, n=1)
        return f"unknown key {key}" + (f" (did you mean {close[0]}?)" if close else "")
    if fault["type"] == "missing":
        return f"{key} is missing"
    if fault["type"] == "union_tag_not_found":
        return f"{key}.kind is missing"
    if fault["type"] == "union_tag_invalid":
        context = fault["ctx"]
        kinds = context["expected_tags"].replace("'own'", "or your own as 'module:object'")
        return f"{key}.kind = {context['tag']!r}: should be one of {kinds}"
    reason = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    reason = reason.replace("a valid tuple", "a list").replace("Tuple", "the list")
    if isinstance(fault["input"], dict):
        return f"{key}: {reason}" if key else reason
    return f"{key} = {fault['input']!r:.60}: {reason}"


def _keys(value: Any) -> Collection[str | int]:
    return value if isinstance(value, dict) else range(len(value) if isinstance(value, list) else 0)
