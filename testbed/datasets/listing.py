"""A split's pictures before they are decoded, and which files belong to which split."""

import hashlib
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from semlink.phy.errors import InputError
from semlink.testbed.datasets.fitting import Picture
from semlink.testbed.datasets.settings import EACH, MAX_IMAGES, Size, Split

MAX_CLASSES = 100_000

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_TEST_ONE_IN = 5


class Masks(NamedTuple):
    files: Sequence[Path]
    classes: dict[int, int]
    """For each value that may be stored, its class or `VOID`."""


@dataclass(frozen=True)
class Listing:
    pictures: Sequence[Picture]
    labels: NDArray[np.int64]
    classes: tuple[str, ...] | None
    masks: Masks | None = None
    otherwise: Size = (96, 96)
    """The size for pictures that differ in theirs, or are too large."""


class Labelled(NamedTuple):
    """A picture file, with what its folders or its line of a CSV say of it."""

    path: Path
    label: str
    split: str | None = None
    """One of `SPLIT_NAMES`' values."""
    domain: str | None = None


class DomainNeededError(InputError):
    """The data has domains, and none of them was chosen."""

    def __init__(self, message: str, domains: list[str]) -> None:
        super().__init__(message)
        self.domains = domains


def list_split(place: Path, files: Sequence[Labelled], split: Split, domain: str | None) -> Listing:
    """The files of a split, in an order that mixes the classes and follows from names alone."""
    if len(files) > MAX_IMAGES:
        raise InputError(f"{place} has {len(files):,} images, above the limit of {MAX_IMAGES:,}")
    classes = _classes(place, {file.label for file in files})
    domains = [file.domain for file in files if file.domain]
    given = {file.split for file in files}
    if domains or domain:
        tested = in_domain(place, domains, domain)
    elif given == {None}:
        tested = [_rank(file) % _TEST_ONE_IN == 0 for file in files]
    else:
        test = "test" if "test" in given else "validation"
        tested = [file.split == test for file in files]
    chosen = [file for file, test in zip(files, tested, strict=True) if test == (split == "test")]
    chosen.sort(key=lambda file: (_rank(file), file.path))
    numbers = {name: number for number, name in enumerate(classes)}
    labels = np.array([numbers[_composed(file.label)] for file in chosen], np.int64)
    if split == "train" and chosen and (unmet := set(range(len(classes))) - set(labels.tolist())):
        raise InputError(f"{place} has no training image of the class {classes[min(unmet)]!r}")
    return Listing([file.path for file in chosen], labels, classes)


def in_domain(place: Path, domains: Sequence[str], domain: str | None) -> list[bool]:
    """Whether each image, given its domain, is in the one that is left out of training."""
    names = sorted(set(domains))
    if not names:
        raise InputError(f"data.domain is set, but {place} has no domains")
    if domain not in names:
        raise DomainNeededError(
            f"{place} has domains: set data.domain to the one to leave out of training, among "
            f'{", ".join(names):.300}; or, on the command line, to "{EACH}"',
            names,
        )
    return [own == domain for own in domains]


def splits_named(path: Path) -> set[str]:
    """Those that a file's name speaks of."""
    names = SPLIT_NAMES | {"t10k": "test"}
    return {names[word] for word in re.split(r"[^a-z0-9]+", path.name.lower()) if word in names}


def letters(name: str) -> str:
    """Copies of one data set differ in how they space and punctuate a class's name."""
    return "".join(filter(str.isalnum, _composed(name).casefold()))


def model_labels(
    place: Path, names: Sequence[str], labels: NDArray[np.int64], known: Sequence[str]
) -> NDArray[np.int64]:
    """Labels numbered as a model has them: by their names, or as numbers if no name matches."""
    exact = {name: number for number, name in enumerate(known)}
    loose = _unique((letters(name), number) for name, number in exact.items())
    found = [exact.get(name, loose.get(letters(name), -1)) for name in names]
    if max(found) < 0 and not any(name.isdecimal() for name in known):
        numbers = {str(number): number for number in range(len(known))}
        found = [numbers.get(name, -1) for name in names]
    renumbered: NDArray[np.int64] = np.array(found, np.int64)[labels]
    if (renumbered < 0).any():
        raise InputError(
            f"{place} has the class {names[labels[renumbered.argmin()]]!r}, but the model knows "
            f"only {', '.join(known):.300}"
        )
    return renumbered


def _unique(pairs: Iterable[tuple[str, int]]) -> dict[str, int]:
    found: dict[str, int] = {}
    for key, value in pairs:
        found[key] = -1 if key in found or not key else value
    return found


def _classes(place: Path, labels: Collection[str]) -> tuple[str, ...]:
    """In alphabetical order, with numbers by their value."""
    if len(labels) > MAX_CLASSES:
        raise InputError(f"{place} has {len(labels):,} classes, above the limit of {MAX_CLASSES:,}")

    for label in labels:
        if re.search("[\0-\x1f\ud800-\udfff]", label):
            raise InputError(
                f"{place}: the class {label!r:.100} is not plain UTF-8 text; rename it"
            )

    def order(name: str) -> tuple[list[str], str]:
        return [part.zfill(20) if part.isdecimal() else part for part in split(name)], name

    split = re.compile(r"(\d+)").split
    return tuple(sorted(set(map(_composed, labels)), key=order))


def _composed(name: str) -> str:
    """macOS stores an accent apart from its letter, and other systems do not."""
    return unicodedata.normalize("NFC", name)


def _rank(file: Labelled) -> int:
    """A fixed random number, so that adding files moves no other between the splits."""
    key = _composed(f"{file.label}/{file.path.stem}").encode(errors="surrogateescape")
    return int.from_bytes(hashlib.blake2b(key, digest_size=8).digest())
