"""Brings pictures, as people have them, to one shape of 8-bit pixels."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from semlink.phy.errors import InputError
from semlink.testbed.datasets.settings import MAX_BYTES, MAX_SIDE, Size
from semlink.testbed.readers import reading

MAX_PIXELS = 150_000_000


class Cell(NamedTuple):
    """An encoded picture inside a larger file."""

    where: str
    content: bytes


Picture = Path | Cell


def read_pictures(
    pictures: Sequence[Picture], size: Size | None, channels: int | None, otherwise: Size
) -> NDArray[np.uint8]:
    """`[images, C, H, W]`. With no `size` they keep their own, or take `otherwise` if they differ
    or are too large. With no `channels` they are grey only if all are."""
    images: NDArray[np.uint8] = np.empty((0, 0, 0, 0), np.uint8)
    for number, source in enumerate(pictures):
        picture = _plain(source, size)
        own = size or (picture.height, picture.width)
        if max(own) > MAX_SIDE or (number and own != images.shape[2:]):
            return read_pictures(pictures, otherwise, channels, otherwise)
        needed = channels or len(picture.getbands())
        if not number or needed > images.shape[1]:
            earlier, images = images[:number], _room(len(pictures), needed, own)
            if number:
                images[:number] = earlier
        images[number] = _pixels(picture, own, images.shape[1])
    return images


def refit(images: NDArray[np.uint8], size: Size | None, channels: int | None) -> NDArray[np.uint8]:
    """Arrays `[images, C, H, W]` at another size or number of channels."""
    size, channels = size or images.shape[2:], channels or images.shape[1]
    if images.shape[1:] == (channels, *size):
        return images
    fitted = _room(len(images), channels, size)
    for image, place in zip(images, fitted, strict=True):
        place[:] = _pixels(Image.fromarray(_interleaved(image)), size, channels)
    return fitted


def read_mask(path: Path, picture: Picture, size: Size) -> NDArray[np.uint8]:
    """A number for each of a picture's pixels, cropped and scaled as the picture is: `[H, W]`."""
    with _opened(picture) as stored:
        expected, turned = stored.size, stored.getexif().get(0x0112, 1) != 1
    if turned:
        raise InputError(f"{picture} has an EXIF rotation, which its mask may not; save it upright")
    with _opened(path) as mask:
        if mask.mode not in ("L", "P"):
            raise InputError(f"{path} is in colour; a mask holds one 8-bit class number a pixel")
        if mask.size != expected:
            raise InputError(f"{path} has the size {mask.size}, but its picture has {expected}")
        return np.array(ImageOps.fit(mask, size[::-1], Image.Resampling.NEAREST))


@contextmanager
def _opened(source: Picture) -> Iterator[Image.Image]:
    where = source if isinstance(source, Path) else source.where
    with reading(where), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # the limit is below
        with Image.open(source if isinstance(source, Path) else io.BytesIO(source.content)) as file:
            if file.width * file.height > MAX_PIXELS:
                size = f"{file.width}×{file.height}"
                raise InputError(f"{where} is {size}, above the limit of {MAX_PIXELS:,} pixels")
            yield file


def _plain(source: Picture, size: Size | None) -> Image.Image:
    """Upright, opaque on white, and 8-bit grey or RGB."""
    with _opened(source) as picture:
        if size:  # a large JPEG is decoded at a fraction of its size, which is much quicker
            picture.draft(None, (2 * max(size), 2 * max(size)))
        ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode.startswith(("I", "F")):
            deep = np.array(picture)
            if picture.mode == "F" or not 0 <= deep.min() <= deep.max() < 2**16:
                raise ValueError("its samples are not 8-bit or 16-bit whole numbers")
            return Image.fromarray(np.rint(deep / 257).astype(np.uint8))
        mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
        if not picture.has_transparency_data:
            return picture.convert(mode)
        white = Image.new("RGBA", picture.size, "white")
        return Image.alpha_composite(white, picture.convert("RGBA")).convert(mode)


def _pixels(picture: Image.Image, size: Size, channels: int) -> NDArray[np.uint8]:
    """The largest middle part with the right proportions, scaled: `[1 or channels, H, W]`."""
    if picture.size != size[::-1]:
        picture = ImageOps.fit(picture, size[::-1], Image.Resampling.BICUBIC)
    pixels = np.asarray(picture.convert("L") if channels == 1 else picture)
    return pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1)


def _interleaved(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return image[0] if len(image) == 1 else image.transpose(1, 2, 0)


def _room(count: int, channels: int, size: Size) -> NDArray[np.uint8]:
    needed = count * channels * math.prod(size)
    advice = f"{count:,} images of {size[0]}×{size[1]} take {needed / 2**30:.0f} GiB"
    if needed > MAX_BYTES:
        raise InputError(f"{advice}, above the limit of {MAX_BYTES >> 30}; lower data.size")
    try:
        return np.empty((count, channels, *size), np.uint8)
    except MemoryError:
        raise InputError(f"{advice}, more than there is memory for; lower data.size") from None
