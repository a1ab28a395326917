"""The files of a recording, in a folder or in an archive. Nothing outside it can be opened."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from semlink.phy.errors import InputError

ARCHIVES = (".sigmf", ".tar", ".gz", ".tgz", ".xz", ".zip")
_DAMAGE = tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError


@dataclass(frozen=True)
class Folder:
    """Names are relative to it."""

    glob: Callable[[str], list[str]]
    open: Callable[[str], IO[bytes]]


def on_disk(root: Path) -> Folder:
    def opened(name: str) -> IO[bytes]:
        if "\0" in name or not (root / name).resolve().is_relative_to(root.resolve()):
            raise InputError(f"{name!r:.80} lies outside {root}, and is not opened")
        return (root / name).open("rb")

    return Folder(
        lambda pattern: sorted(path.relative_to(root).as_posix() for path in root.glob(pattern)),
        opened,
    )


@contextmanager
def in_archive(
    path: Path, choose: Callable[[list[PurePosixPath]], PurePosixPath]
) -> Iterator[tuple[Folder, str]]:
    """The folder of the file that `choose` picks, and its name. Nothing is extracted."""
    try:
        with _members(path) as members:
            chosen = choose(list(members))
            root = chosen.parent

            def glob(pattern: str) -> list[str]:
                names = (name.relative_to(root) for name in members if name.is_relative_to(root))
                depth = len(PurePosixPath(pattern).parts)
                return sorted(str(n) for n in names if n.match(pattern) and len(n.parts) == depth)

            def opened(name: str) -> IO[bytes]:
                if root / name not in members or not (file := members[root / name]()):
                    raise InputError(f"{path} lacks {name!r:.80}")
                return file

            yield Folder(glob, opened), chosen.name
    except _DAMAGE as error:
        raise InputError(f"{path} is a damaged archive: {str(error).splitlines()[0]}") from None


@contextmanager
def _members(path: Path) -> Iterator[dict[PurePosixPath, Callable[[], IO[bytes] | None]]]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as packed:
            yield {PurePosixPath(name): partial(packed.open, name) for name in packed.namelist()}
    else:
        with tarfile.open(path) as tar:
            yield {PurePosixPath(m.name): partial(tar.extractfile, m) for m in tar if m.isfile()}
