"""Finds a data set's split, by name or by path, and checks it."""

import re
from pathlib import Path
from typing import Literal

import numpy as np

from semlink.phy.errors import InputError
from semlink.testbed.catalogue import NAMED, OnHub
from semlink.testbed.readers import Dataset, read_idx, read_npz, read_parquet

Split = Literal["train", "test"]

_SPLIT_WORDS = {"train": {"train", "training"}, "test": {"test", "t10k"}}


def load_split(source: str, split: Split, limit: int | None = None) -> Dataset:
    """Read a split, or its first `limit` images, from a name, a folder or one file."""
    place = NAMED.get(source, Path(source))
    if isinstance(place, OnHub):
        place = _download(source, place, split)
    if not place.exists():
        raise InputError(f"no data at {place}: give a file, a folder or one of {', '.join(NAMED)}")
    data = _read_folder(place, split) if place.is_dir() else _read_file(place, split)
    images, labels = data.images, data.labels
    if not len(images):
        raise InputError(f"{place} holds no {split} images")
    if labels.shape != (len(images),):
        raise InputError(f"{place} has {len(images)} images but labels of shape {labels.shape}")
    count = len(data.classes) if data.classes else 100_000
    if (wrong := np.flatnonzero((labels < 0) | (labels >= count))).size:
        raise InputError(
            f"{place}: image {wrong[0]} has the label {labels[wrong[0]]}, outside 0 to {count - 1}"
        )
    kept, present = labels[:limit], len(np.unique(labels))
    if len(np.unique(kept)) < present and len(kept) > 1 and (np.diff(labels) >= 0).all():
        raise InputError(
            f"{place} is sorted by class, so its first {limit} images leave classes out; "
            "shuffle it or remove data.limit"
        )
    return Dataset(images[:limit], kept, data.classes)


def _download(name: str, place: OnHub, split: Split) -> Path:
    from huggingface_hub import hf_hub_download

    file = f"{place.folder}/{split}-00000-of-00001.parquet"
    try:
        return Path(hf_hub_download(place.repository, file, repo_type="dataset"))
    except OSError:
        raise InputError(
            f"cannot download {name} from huggingface.co/datasets/{place.repository}; put its "
            "Parquet or IDX files in a folder and set data.source to that folder"
        ) from None


def _is_of(path: Path, split: str) -> bool:
    return bool(_SPLIT_WORDS[split] & set(re.split(r"[^a-z0-9]+", path.name.lower())))


def _read_file(path: Path, split: Split) -> Dataset:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return read_npz(path, split)
    if suffix != ".parquet":
        raise InputError(f"{path} is not .npz or .parquet; for IDX files, give their folder")
    if split == "test" and _is_of(path, "train"):
        raise InputError(f"{path} is named as a train split, but the test split is needed")
    if split == "train" and not _is_of(path, "train"):  # or one file could serve as both
        raise InputError(
            f'{path} is taken for a test split; to train on it, put "train" in its name'
        )
    return read_parquet([path])


def _read_folder(folder: Path, split: Split) -> Dataset:
    files = sorted(
        path for path in folder.iterdir() if _is_of(path, split) and not path.name.startswith(".")
    )
    if shards := [path for path in files if path.suffix.lower() == ".parquet"]:
        for shard in shards:
            numbered = re.search(r"-\d+-of-(\d+)", shard.name)
            if numbered and int(numbered[1]) != len(shards):
                raise InputError(
                    f"{folder} has {len(shards)} {split} files, but {shard.name} is one of "
                    f"{int(numbered[1])}"
                )
        return read_parquet(shards)
    return read_idx(*(_idx_file(folder, files, split, kind) for kind in ("idx3", "idx1")))


def _idx_file(folder: Path, files: list[Path], split: Split, kind: str) -> Path:
    # A file that was unpacked beside its .gz counts once.
    found = {path.name.removesuffix(".gz"): path for path in files if kind in path.name}
    if len(found) != 1:
        what = "images" if kind == "idx3" else "labels"
        raise InputError(
            f"{folder} has {len(found)} files of {split} {what}; expected {split}-*.parquet, or "
            f"one {split}-{what}-{kind}-ubyte"
        )
    return found.popitem()[1]
