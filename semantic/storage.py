"""Stored files: never seen half written, and named when they are damaged."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from semlink.phy.errors import InputError
from semlink.phy.files import write_bytes

if TYPE_CHECKING:
    from torch import Tensor

Document = TypeVar("Document", bound=BaseModel)


def write_tensors(path: Path, tensors: Mapping[str, "Tensor"], notes: Any = None) -> None:
    """Write a safetensors file, with `notes` as JSON in its metadata."""
    from safetensors.torch import save

    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(path, save(packed, {"semlink": json.dumps(notes)}))


def read_tensors(path: Path) -> tuple[dict[str, "Tensor"], Any]:
    """The tensors and notes that `write_tensors` wrote."""
    try:
        with safe_open(path, "pt") as file:
            notes = json.loads((file.metadata() or {}).get("semlink", "null"))
            return {name: file.get_tensor(name).clone() for name in file.offset_keys()}, notes
    except (SafetensorError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def read_versioned(kind: type[Document], path: Path) -> Document:
    """Read a JSON document whose `format` field gives its version."""
    try:
        return kind.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is damaged: it is not UTF-8 text") from None
    except ValidationError as error:
        faults = {".".join(map(str, fault["loc"])): fault["msg"] for fault in error.errors()}
        if "format" in faults:
            raise InputError(f"{path} is from a later semlink; upgrade to open it") from None
        key, reason = next(iter(faults.items()))
        raise InputError(f"{path} is damaged: {f'{key} {reason}'.strip()}") from None
