"""The files of a recording, in a folder or in an archive. Nothing outside it can be opened."""

import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from typing import IO, NamedTuple, Self

from semlink.phy.errors import InputError

ARCHIVES = (".sigmf", ".tar", ".gz", ".tgz", ".xz", ".zip")
MAX_MEMBERS = 10_000
MAX_UNPACKED_BYTES = 16 * 2**30

_PIECE, _LONGEST_HEADER = 2**20, 2**16
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error),
    *(EOFError, MemoryError, OSError, OverflowError, RuntimeError, ValueError),
)


@dataclass(frozen=True)
class Folder:
    """Names are relative to it."""

    glob: Callable[[str], list[str]]
    size: Callable[[str], int]
    open: Callable[[str], IO[bytes]]


def on_disk(root: Path, *named: str) -> Folder:
    """The files that the user has `named` may be links to anywhere."""

    def found(name: str) -> Path:
        if not os.path.isfile(root / name):  # noqa: PTH113, since this one never raises
            raise InputError(f"{str(root / name)!r:.300} is missing")
        if name not in named and not (root / name).resolve().is_relative_to(root.resolve()):
            raise InputError(f"{name!r:.80} lies outside {root}, and is not opened")
        return root / name

    return Folder(
        lambda pattern: sorted(path.relative_to(root).as_posix() for path in root.glob(pattern)),
        lambda name: found(name).stat().st_size,
        lambda name: found(name).open("rb"),
    )


class _Member(NamedTuple):
    size: int
    open: Callable[[], IO[bytes] | None]


@contextmanager
def in_archive(
    path: Path, choose: Callable[[list[PurePosixPath]], PurePosixPath]
) -> Iterator[tuple[Folder, str]]:
    """The folder of the file that `choose` picks, and its name."""
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        with _reading(path):
            members, compressed = _members(path, file, stack)
        chosen = choose(list(members))
        root = chosen.parent

        def glob(pattern: str) -> list[str]:
            names = (name.relative_to(root) for name in members if name.is_relative_to(root))
            depth = len(PurePosixPath(pattern).parts)
            return sorted(str(n) for n in names if n.match(pattern) and len(n.parts) == depth)

        def found(name: str) -> _Member:
            if root / name not in members:
                raise InputError(f"{path} lacks {name!r:.80}")
            return members[root / name]

        def opened(name: str) -> IO[bytes]:
            with _reading(path):
                packed = found(name).open()
            assert packed
            return _unpacked(path, packed) if compressed else packed

        yield Folder(glob, lambda name: found(name).size, opened), chosen.name


def _members(
    path: Path, file: IO[bytes], stack: ExitStack
) -> tuple[dict[PurePosixPath, _Member], bool]:
    """The plain files, and whether they are compressed."""
    listed: Iterator[tuple[str | None, _Member]]
    if compressed := path.suffix.lower() == ".zip":
        packed = stack.enter_context(zipfile.ZipFile(file))
        listed = (  # Windows PowerShell writes backslashes
            (m.filename.replace("\\", "/"), _Member(m.file_size, partial(packed.open, m)))
            for m in packed.infolist()
        )
    else:
        tar = stack.enter_context(tarfile.open(fileobj=file, tarinfo=_Header))  # noqa: SIM115
        compressed = tar.fileobj is not file
        listed = (
            (m.name if m.isfile() else None, _Member(m.size, partial(tar.extractfile, m)))
            for m in map(_not_sparse, tar)
        )
    members, total = {}, 0
    for name, member in islice(listed, MAX_MEMBERS):
        # Checked as they come: to reach the next, a tar is inflated past this one.
        if compressed and (total := total + member.size) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{path} would unpack to {total:,} bytes or more, above the limit of "
                f"{MAX_UNPACKED_BYTES >> 30} GiB; unpack it yourself"
            )
        if name:
            members[PurePosixPath(name)] = member
    if next(listed, None):
        raise InputError(f"{path} has more than the limit of {MAX_MEMBERS:,} files; unpack it")
    return members, compressed


class _Header(tarfile.TarInfo):
    """tarfile takes a size on trust: it reads a long name whole, and loops on a negative one."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        header = super().frombuf(buf, encoding, errors)
        if header.size < 0 or (header.size > _LONGEST_HEADER and not header.isfile()):
            raise ValueError(f"a header claims {header.size} bytes")
        return header


def _not_sparse(member: tarfile.TarInfo) -> tarfile.TarInfo:
    if member.issparse() or member.size < 0:
        raise ValueError(f"{member.name!r:.80} is a sparse file, or has no size")
    return member


def _unpacked(archive: Path, packed: IO[bytes]) -> IO[bytes]:
    """A temporary copy. In place, every step back would inflate the file from its start."""
    with packed, ExitStack() as stack:
        copy = stack.enter_context(TemporaryFile())
        while True:
            with _reading(archive):
                piece = packed.read(_PIECE)
            if not copy.write(piece):
                copy.seek(0)
                stack.pop_all()
                return copy


@contextmanager
def _reading(archive: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        reason = (str(error) or type(error).__name__).splitlines()[0]
        raise InputError(f"{archive} is a damaged or unreadable archive: {reason:.200}") from None
