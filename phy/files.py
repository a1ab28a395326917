"""Writing files so that none is ever seen half written, or written by two commands at once."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from semlink.phy.errors import InputError


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Have a folder to oneself. If it had to be made and stays empty, it is removed again."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        lock = FileLock(folder / ".lock", blocking=False).acquire()
    except Timeout:
        raise InputError(f"{folder} is in use by another command") from None
    try:
        with lock:
            yield
    finally:
        with suppress(OSError):
            if made and all(path.name == ".lock" for path in folder.iterdir()):
                (folder / ".lock").unlink(missing_ok=True)
                for path in made:
                    path.rmdir()


def write_bytes(path: Path, content: bytes) -> None:
    """Replace `path` in one step, making its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
