"""Finds a data set's split, by name or by path, and checks it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from semlink.phy.errors import InputError
from semlink.semantic.card import Card
from semlink.testbed.catalogue import NAMED, Published, local_copy
from semlink.testbed.datasets.fitting import read_pictures, refit
from semlink.testbed.datasets.layouts import open_split
from semlink.testbed.datasets.listing import MAX_CLASSES, DomainNeededError, Listing, model_labels
from semlink.testbed.datasets.parquet import mixed
from semlink.testbed.datasets.scenes import read_masks
from semlink.testbed.datasets.settings import EACH, DataSettings, Size, Split
from semlink.testbed.readers import LETTERS, Dataset


def load_split(
    source: str | Path,
    split: Split,
    limit: int | None = None,
    *,
    size: Size | None = None,
    channels: int | None = None,
    domain: str | None = None,
    like: Card | None = None,
) -> Dataset:
    """Read a split, or its first `limit` images, from a name, a folder or one file.

    Args:
        size, channels: the height and width, and 1 or 3, that images are brought to.
        domain: the one that is the test split; all others are the training split.
        like: a model's card. Picture files take its shape, and its numbers for their classes.
    """
    place = locate(source, split)
    found = open_split(place, split, domain)
    count = len(found.images if isinstance(found, Dataset) else found.pictures)
    if not count:
        raise InputError(f"{place} holds no {split} images")
    if source in NAMED and found.labels.shape == (count,) and _grouped(found.labels):
        found = _mixed(found)
    _check_labels(place, found.labels, count, found.classes, limit)
    if isinstance(found, Dataset):
        images = refit(found.images[:limit], size, channels)
        return Dataset(images, found.labels[:limit], found.classes)
    data = _decode(place, found, limit, size, channels, like)
    return data if isinstance(found.pictures[0], Path) else _corrected(source, place, data)


def load_data(table: DataSettings, split: Split, like: Card | None = None) -> Dataset:
    """The split that a `[data]` table describes."""
    size, channels, domain = table.size, table.channels, table.domain
    return load_split(
        table.source, split, table.limit, size=size, channels=channels, domain=domain, like=like
    )


def list_domains(source: str | Path) -> list[str]:
    """In alphabetical order."""
    place = locate(source, "test")
    try:
        open_split(place, "test", EACH)
    except DomainNeededError as needed:
        return needed.domains
    raise InputError(f'{place} has a domain called "{EACH}"; rename it')


def locate(source: str | Path, split: Split) -> Path:
    """A name's local copy comes before the hub."""
    place = NAMED.get(source, Path(source)) if isinstance(source, str) else source
    if isinstance(place, Published):
        copy = local_copy(str(source))
        return copy if copy.exists() else _download(str(source), place, split)
    if not place.exists():
        raise InputError(f"no data at {place}: give a file, a folder or one of {', '.join(NAMED)}")
    return place


def _download(name: str, published: Published, split: Split) -> Path:
    remedy = f"put {published.layout} in {local_copy(name)}, or set data.source to their folder"
    if not published.repository:
        raise InputError(f"{name} is not downloaded by semlink; {remedy}")

    from huggingface_hub import hf_hub_download

    file = published.file.format(split=split)
    try:
        return Path(hf_hub_download(published.repository, file, repo_type="dataset"))
    except Exception as error:  # the errors of its HTTP and Xet clients have no common base
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"cannot download {name} from huggingface.co/datasets/{published.repository} "
            f"({cause:.200}); {remedy}"
        ) from None


def _check_labels(
    place: Path,
    labels: NDArray[np.int64],
    images: int,
    classes: tuple[str, ...] | None,
    limit: int | None,
) -> None:
    if labels.shape != (images,):
        raise InputError(f"{place} has {images} images but labels of shape {labels.shape}")
    count = len(classes) if classes else MAX_CLASSES
    if (wrong := np.flatnonzero((labels < 0) | (labels >= count))).size:
        raise InputError(
            f"{place}: image {wrong[0]} has the label {labels[wrong[0]]}, outside 0 to {count - 1}"
        )
    kept, present = labels[:limit], len(np.unique(labels))
    in_order = (np.diff(labels) >= 0).all() or _grouped(labels)
    if len(np.unique(kept)) < present and len(kept) > 1 and in_order:
        raise InputError(
            f"{place} is sorted by class, so its first {limit} images leave classes out; "
            "shuffle it or remove data.limit"
        )


def _grouped(labels: NDArray[np.int64]) -> bool:
    """Whether several classes follow one another, each with all of its images together."""
    runs = np.count_nonzero(np.diff(labels)) + 1
    return bool(1 < runs == len(np.unique(labels)) < len(labels))


def _mixed(found: Dataset | Listing) -> Dataset | Listing:
    """In a fixed, mixed order, for a published split that a user could not shuffle."""
    rows = mixed(np.arange(len(found.labels)))
    if isinstance(found, Dataset):
        return replace(found, images=found.images[rows], labels=found.labels[rows])
    return replace(found, pictures=[found.pictures[row] for row in rows], labels=found.labels[rows])


def _decode(
    place: Path,
    listing: Listing,
    limit: int | None,
    size: Size | None,
    channels: int | None,
    like: Card | None,
) -> Dataset:
    pictures, labels, classes = listing.pictures[:limit], listing.labels[:limit], listing.classes
    if like and isinstance(pictures[0], Path):
        size, channels = size or like.image_shape[1:], channels or like.image_shape[0]
        if classes and like.classes and not listing.masks:
            labels, classes = model_labels(place, classes, labels, like.classes), like.classes
    otherwise = like.image_shape[1:] if like else listing.otherwise
    images = read_pictures(pictures, size, channels, otherwise)
    masks = read_masks(listing, len(images), images.shape[2:]) if listing.masks else None
    return Dataset(images, labels, classes, masks)


def _corrected(source: str | Path, place: Path, data: Dataset) -> Dataset:
    """The hub's EMNIST is transposed, as its source is, and its CIFAR-100 misspells one class."""
    folder = "emnist-letters"  # of the repository, whose copy may be given by its path
    within = place.resolve() if place.is_dir() else place.absolute().parent
    if source == "emnist" or within.name == folder or (place / folder).is_dir():
        return Dataset(np.ascontiguousarray(data.images.swapaxes(2, 3)), data.labels, LETTERS)
    if data.classes and data.classes[25:28] == ("couch", "cra", "crocodile"):
        return replace(data, classes=(*data.classes[:26], "crab", *data.classes[27:]))
    return data
