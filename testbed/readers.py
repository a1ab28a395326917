"""Readers of labelled images that are stored as arrays: IDX, NPZ, and CIFAR's and STL-10's own."""

import csv
import gzip
import io
import math
import string
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from PIL.ImageOps import exif_transpose

from semlink.phy.errors import InputError
from semlink.testbed.datasets.settings import MAX_BYTES, MAX_SIDE

LETTERS = tuple(string.ascii_lowercase)


@dataclass(frozen=True)
class Dataset:
    images: NDArray[np.uint8]
    """`[images, C, H, W]`, with one channel or three."""
    labels: NDArray[np.int64]
    classes: tuple[str, ...] | None
    """The name of each label, if the files have them. Empty for unlabelled images."""
    masks: NDArray[np.uint8] | None = None
    """For segmentation, each pixel's class or `VOID`: `[images, H, W]`. Then all labels are 0."""

    def rows(self, batch: range) -> "Dataset":
        """These images only."""
        part = slice(batch.start, batch.stop)
        masks = None if self.masks is None else self.masks[part]
        return Dataset(self.images[part], self.labels[part], self.classes, masks)


def read_idx(images: Path, labels: Path) -> Dataset:
    """MNIST's format, gzipped or not. EMNIST's files are transposed, and count letters from 1."""
    pixels, numbers = _idx_array(images, 3), _idx_array(labels, 1).astype(int)
    if images.name.startswith("emnist-"):
        pixels = pixels.swapaxes(1, 2)
    if images.name.startswith("emnist-letters-"):
        return _dataset(images, pixels, numbers - 1, LETTERS)
    return _dataset(images, pixels, numbers, None)


def read_npz(path: Path, split: str) -> Dataset:
    """`x_test` and `y_test`, or `x_train` and `y_train`, as Keras stores them; and `classes`."""
    with reading(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        if missing := {f"x_{split}", f"y_{split}"} - set(arrays):
            raise InputError(f"{path} has no {split} split: {min(missing)} is missing")
        used = {f"{name}.npy" for name in (f"x_{split}", f"y_{split}", "classes")}
        assert arrays.zip is not None
        _check_size(path, sum(one.file_size for one in arrays.zip.filelist if one.filename in used))
        classes = tuple(map(str, arrays["classes"])) if "classes" in arrays else None
        return _dataset(path, arrays[f"x_{split}"], arrays[f"y_{split}"], classes)


def read_cifar(paths: Sequence[Path], names: Path, label_bytes: int) -> Dataset:
    """CIFAR's binary version. CIFAR-100 has two label bytes, of which the second is the class."""
    rows = np.concatenate([_records(path, label_bytes + 3 * 32 * 32) for path in paths])
    images = rows[:, label_bytes:].reshape(-1, 3, 32, 32)
    return _dataset(paths[0], images, rows[:, label_bytes - 1], read_names(names))


def read_stl10(folder: Path, split: str) -> Dataset:
    """STL-10's binary version: pictures stored column by column, and labels from 1."""
    path = folder / f"{split}_X.bin"
    images = _records(path, 3 * 96 * 96).reshape(-1, 3, 96, 96).swapaxes(2, 3)
    labels = _records(folder / f"{split}_y.bin", 1).astype(int) - 1
    return _dataset(path, images, labels, read_names(folder / "class_names.txt"))


def read_names(path: Path) -> tuple[str, ...] | None:
    """A class's name on each line, if there is such a file."""
    if not path.exists():
        return None
    return tuple(filter(None, map(str.strip, read_text(path).splitlines())))


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def read_picture(content: bytes, where: str | Path) -> NDArray[np.uint8]:
    """An opaque 8-bit picture, upright, as `[C, H, W]`."""
    with reading(where), Image.open(io.BytesIO(content)) as stored:
        picture = exif_transpose(stored)
        if picture.mode.startswith(("I", "F")):
            raise InputError(f"{where} has more than 8 bits a sample; save it with 8")
        if picture.has_transparency_data and np.array(picture.convert("RGBA"))[..., 3].min() < 255:
            raise InputError(f"{where} is partly transparent; flatten it onto a background")
        if picture.mode in ("1", "L", "LA"):
            return np.array(picture.convert("L"))[None]
        return np.array(picture.convert("RGB")).transpose(2, 0, 1)


@contextmanager
def reading(where: str | Path) -> Iterator[None]:
    """Turns the many errors of file libraries into one that names the file."""
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{where} is damaged, or too large for this computer's memory") from None
    except (
        BadZipFile,
        csv.Error,
        EOFError,
        Image.DecompressionBombError,
        NotImplementedError,
        OSError,
        SyntaxError,
        TypeError,
        ValueError,
        zlib.error,
    ) as error:
        reason = "not a picture" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"{where} is damaged or unreadable: {reason}") from None


def _records(path: Path, size: int) -> NDArray[np.uint8]:
    with reading(path):
        content = np.fromfile(path, np.uint8)
    if len(content) % size:
        raise InputError(f"{path} is damaged: {len(content)} bytes are not records of {size}")
    return content.reshape(-1, size)


def _idx_array(path: Path, dimensions: int) -> NDArray[np.uint8]:
    with reading(path), gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        head = file.read(start := 4 + 4 * dimensions)
        if len(head) < start or head[:4] != bytes([0, 0, 8, dimensions]):
            raise InputError(f"{path} is not an IDX file of bytes in {dimensions} dimension(s)")
        shape = struct.unpack(f">{dimensions}I", head[4:])
        _check_size(path, size := math.prod(shape))
        content = file.read(size + 1)
    if len(content) != size or not size:
        raise InputError(f"{path} is damaged: its length does not fit the shape {shape}")
    return np.frombuffer(content, np.uint8).reshape(shape).copy()


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path} would unpack to {size / 2**30:,.0f} GiB, above the limit of {MAX_BYTES >> 30}"
        )


def _dataset(
    path: Path, images: NDArray[Any], labels: NDArray[Any], classes: tuple[str, ...] | None
) -> Dataset:
    if images.dtype != np.uint8:
        raise InputError(f"{path}: images must be uint8, 0 to 255, not {images.dtype}")
    if labels.dtype.kind not in "iu":
        raise InputError(f"{path}: every label must be a whole number")
    stored = images.shape
    if images.ndim == 3:
        images = images[:, None]
    elif images.ndim == 4 and images.shape[1] not in (1, 3):
        images = images.transpose(0, 3, 1, 2)
    if images.ndim != 4 or images.shape[1] not in (1, 3) or 0 in images.shape[2:]:
        raise InputError(f"{path}: images must be grey or RGB, [N, H, W] or [N, H, W, 3]: {stored}")
    if max(images.shape[2:]) > MAX_SIDE:
        raise InputError(f"{path}: images of {stored[1:]} are above the limit of {MAX_SIDE} a side")
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    return Dataset(np.ascontiguousarray(images), labels.astype(np.int64), classes)
