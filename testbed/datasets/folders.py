"""Pictures in a folder for each class, perhaps under splits or domains; or with no classes."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from semlink.phy.errors import InputError
from semlink.testbed.datasets.listing import SPLIT_NAMES, Labelled, Listing, list_split
from semlink.testbed.datasets.settings import MAX_IMAGES, Split

# Those that Pillow cannot read are here too, so that they are named and not passed over.
_PICTURES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png"),
    *(".pnm", ".ppm", ".psd", ".tga", ".tif", ".tiff", ".webp"),
    *(".arw", ".bpg", ".cr2", ".cr3", ".dcm", ".dng", ".heic", ".heif", ".jxl", ".nef", ".svg"),
}
_STRAY = {
    *("__macosx", "__pycache__", "$recycle.bin", "system volume information", "@eadir"),
    *("lost+found", "icon\r", "readme", "license", "licence"),
}


def contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """Its files and its folders, without what operating systems leave there."""
    files: list[Path] = []
    folders: list[Path] = []
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if not entry.name.startswith(".") and entry.name.lower() not in _STRAY:
                (folders if entry.is_dir() else files).append(folder / entry.name)
    return files, folders


def pictures_among(files: list[Path]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in _PICTURES or not file.suffix]


def pictures_under(folder: Path) -> list[Path]:
    """At any depth. A folder that links lead to twice is read once."""
    found: list[Path] = []
    waiting, seen = [folder], set()
    while waiting:
        if (real := (current := waiting.pop(0)).resolve()) not in seen:
            seen.add(real)
            files, folders = contents(current)
            found += pictures_among(files)
            waiting += folders
        if len(found) > MAX_IMAGES:
            raise InputError(f"{folder} has more images than the limit of {MAX_IMAGES:,}")
    return found


def list_folder(folder: Path, split: Split, domain: str | None) -> Listing:
    """`CLASS/`, `SPLIT/CLASS/` or `DOMAIN/CLASS/`; or unlabelled pictures, for training only."""
    folders = contents(folder)[1]
    if splits := _splits(folder, folders):
        trained = [path for path, kind in splits.items() if kind == "train"]
        if split == "train" and trained and not any(contents(path)[1] for path in trained):
            return _unlabelled(folder, trained, split, domain)
        files = [file for path, kind in splits.items() for file in _labelled(path, split=kind)]
    elif _has_domains(folders):
        files = [file for path in folders for file in _labelled(path, domain=path.name)]
    elif not folders:
        return _unlabelled(folder, [folder], split, domain)
    else:
        files = list(_labelled(folder))
    return list_split(folder, files, split, domain)


def _splits(folder: Path, folders: list[Path]) -> dict[Path, str]:
    """The folders that are splits. A lone `train/` of pictures, among other folders, is a class."""
    found = {
        path: SPLIT_NAMES[name] for path in folders if (name := path.name.lower()) in SPLIT_NAMES
    }
    if len(found) == len(folders) > 0 or len(found) > 1 or any(contents(p)[1] for p in found):
        return found
    own = SPLIT_NAMES.get(folder.name.lower())
    return {folder: own} if own else {}


def _labelled(
    folder: Path, split: str | None = None, domain: str | None = None
) -> Iterator[Labelled]:
    files, folders = contents(folder)
    if loose := [path for path in pictures_among(files) if path.suffix]:
        raise InputError(
            f"{loose[0]} is in no class's folder; move it into one, or give a CSV of labels"
        )
    for own in folders:
        yield from (Labelled(path, own.name, split, domain) for path in pictures_under(own))


def _has_domains(folders: list[Path]) -> bool:
    """Whether they hold no pictures themselves, and have two or more folders' names in common."""
    shared: set[str] | None = None
    for folder in folders:
        files, inner = contents(folder)
        names = {path.name for path in inner}
        shared = names if shared is None else shared & names
        if len(shared) < 2 or len(pictures_among(files)) > len(inner):
            return False
    if shared and all(name.lower() in SPLIT_NAMES for name in shared):
        raise InputError(
            f"{folders[0].parent} has splits inside its classes; arrange it as train/CLASS/ and "
            "test/CLASS/"
        )
    return len(folders) > 1


def _unlabelled(place: Path, folders: list[Path], split: Split, domain: str | None) -> Listing:
    pictures = [path for folder in folders for path in pictures_under(folder)]
    if not any(path.suffix for path in pictures):
        raise InputError(f"{place} holds no pictures, and no {split} files of a known format")
    if split == "test" or domain:
        raise InputError(
            f"{place} has pictures with no labels, which can only train an encoder; put them in a "
            "folder for each class, or give a CSV of labels"
        )
    listed = list_split(place, [Labelled(path, "", "train") for path in pictures], split, None)
    return Listing(listed.pictures, np.zeros(len(pictures), np.int64), ())
