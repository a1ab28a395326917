"""Pictures with a class for each pixel: CamVid as SegNet has it, and Cityscapes."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from semlink.phy.errors import InputError
from semlink.semantic.segmentation import VOID
from semlink.testbed.datasets.fitting import read_mask
from semlink.testbed.datasets.folders import pictures_under
from semlink.testbed.datasets.listing import Labelled, Listing, Masks, list_split
from semlink.testbed.datasets.settings import Size, Split
from semlink.testbed.readers import read_names

CAMVID = (
    *("sky", "building", "pole", "road", "pavement", "tree", "sign", "fence", "car"),
    *("pedestrian", "bicyclist"),
)
CITYSCAPES = {
    **{7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole"},
    **{19: "traffic light", 20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky"},
    **{24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus", 31: "train"},
    **{32: "motorcycle", 33: "bicycle"},
}
"""The 19 classes that are scored, by their stored ids, which run from 0 to 33."""


def list_camvid(folder: Path, split: Split) -> Listing:
    """`train/` and `trainannot/`, and so on. Other classes may be named in `classes.txt`."""
    classes = read_names(folder / "classes.txt") or CAMVID
    if len(classes) > VOID:
        raise InputError(f"{folder / 'classes.txt'} has more classes than the limit of {VOID}")
    values = {n: n for n in range(len(classes))} | {len(classes): VOID, VOID: VOID}
    parts = {"train": "train", "val": "validation", "test": "test"}

    def mask(picture: Path) -> Path:
        part, *rest = picture.relative_to(folder).with_suffix(".png").parts
        return folder.joinpath(f"{part}annot", *rest)

    return _listing(folder, parts, split, mask, classes, values, (360, 480))


def list_cityscapes(folder: Path, split: Split) -> Listing:
    """Its test masks are not public, so `val` is the test split."""
    values = dict.fromkeys(range(34), VOID) | {stored: n for n, stored in enumerate(CITYSCAPES)}
    pictures, parts = folder / "leftImg8bit", {"train": "train", "val": "test"}

    def mask(picture: Path) -> Path:
        name = picture.stem.removesuffix("_leftImg8bit") + "_gtFine_labelIds.png"
        return folder / "gtFine" / picture.relative_to(pictures).with_name(name)

    return _listing(pictures, parts, split, mask, tuple(CITYSCAPES.values()), values, (256, 512))


def read_masks(listing: Listing, count: int, size: Size) -> NDArray[np.uint8]:
    """Of the first `count` pictures: `[images, H, W]`."""
    assert listing.masks is not None
    table = np.array([listing.masks.classes.get(value, -1) for value in range(256)], np.int16)
    masks, seen = np.empty((count, *size), np.uint8), set[int]()
    for place, path, picture in zip(masks, listing.masks.files, listing.pictures, strict=False):
        stored = read_mask(path, picture, size)
        if (classes := table[stored]).min() < 0:
            raise InputError(f"{path} has the value {stored.flat[classes.argmin()]}, no class's")
        place[:] = classes
        seen.update(np.flatnonzero(np.bincount(place.ravel())).tolist())
    if len(seen - {VOID}) < 2:  # or any model would score 100%
        raise InputError(
            f"the masks in {listing.masks.files[0].parent} hold fewer than two classes; "
            f"{VOID} means no class, so save black and white masks as 0 and 1"
        )
    return masks


def _listing(
    folder: Path,
    parts: dict[str, str],
    split: Split,
    mask: Callable[[Path], Path],
    classes: tuple[str, ...],
    values: dict[int, int],
    otherwise: Size,
) -> Listing:
    files = [
        Labelled(path, "", kind)
        for name, kind in parts.items()
        if (folder / name).is_dir()
        for path in pictures_under(folder / name)
    ]
    listed = list_split(folder, files, split, None)
    masks = [mask(picture) for picture in listed.pictures if isinstance(picture, Path)]
    for picture, path in zip(listed.pictures, masks, strict=True):
        if not path.is_file():
            raise InputError(f"{picture} has no mask: {path} is missing")
    return Listing(listed.pictures, listed.labels, classes, Masks(masks, values), otherwise)
