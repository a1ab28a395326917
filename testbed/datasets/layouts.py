"""Tells from a file or a folder which reader it needs."""

import re
from pathlib import Path

from semlink.phy.errors import InputError
from semlink.testbed.datasets import labels_csv
from semlink.testbed.datasets.flowers import is_flowers, label_flowers
from semlink.testbed.datasets.folders import contents, list_folder, pictures_among
from semlink.testbed.datasets.listing import SPLIT_NAMES, Listing, list_split, splits_named
from semlink.testbed.datasets.parquet import has_domains, list_parquet
from semlink.testbed.datasets.scenes import list_camvid, list_cityscapes
from semlink.testbed.datasets.settings import Split
from semlink.testbed.readers import Dataset, read_cifar, read_idx, read_npz, read_stl10

_MAX_DEPTH = 4


def open_split(place: Path, split: Split, domain: str | None) -> Dataset | Listing:
    """Arrays, or pictures that are yet to be decoded."""
    found = (
        _folder(_unwrapped(place), split, domain) if place.is_dir() else _file(place, split, domain)
    )
    if domain and (isinstance(found, Dataset) or found.masks):
        raise InputError(f"data.domain is set, but {place} has no domains")
    return found


def _file(path: Path, split: Split, domain: str | None) -> Dataset | Listing:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return read_npz(path, split)
    if suffix in labels_csv.SUFFIXES:
        return _tables(path, [path], split, domain)
    if suffix != ".parquet":
        raise InputError(
            f"{path} is not .csv, .npz or .parquet; unpack an archive, and for other files give "
            "their folder"
        )
    if not has_domains(path):
        if split == "test" and "train" in splits_named(path):
            raise InputError(f"{path} is named as a train split, but the test split is needed")
        if split == "train" and "train" not in splits_named(path):  # or one could serve as both
            raise InputError(
                f'{path} is taken for a test split; to train on it, put "train" in its name'
            )
    return list_parquet([path], split, domain)


def _unwrapped(folder: Path) -> Path:
    """An archive, or a copy of a hub repository, puts the data in one folder of its own."""
    for _ in range(_MAX_DEPTH):
        files, folders = contents(folder)
        known = [f for f in files if re.search(r"\.(parquet|bin|[ct]sv)$|idx[13]", f.name.lower())]
        own = len(folders) == 1 and folders[0].name.lower() not in (*SPLIT_NAMES, "leftimg8bit")
        if not own or known or any(file.suffix for file in pictures_among(files)):
            break
        folder = folders[0]
    return folder


def _folder(folder: Path, split: Split, domain: str | None) -> Dataset | Listing:
    files, folders = contents(folder)
    names = {path.name for path in files + folders}
    if shards := [path for path in files if path.suffix.lower() == ".parquet"]:
        return _shards(folder, shards, split, domain)
    if idx := [path for path in files if re.search(r"idx[13]-ubyte", path.name)]:
        return read_idx(*(_idx_file(folder, idx, split, kind) for kind in ("idx3", "idx1")))
    if names & {"train_X.bin", "test_X.bin"}:
        return read_stl10(folder, split)
    if names & {"data_batch_1.bin", "test_batch.bin"}:
        batches = [f"data_batch_{n}" for n in range(1, 6)] if split == "train" else ["test_batch"]
        return read_cifar([folder / f"{b}.bin" for b in batches], folder / "batches.meta.txt", 1)
    if "fine_label_names.txt" in names:
        return read_cifar([folder / f"{split}.bin"], folder / "fine_label_names.txt", 2)
    if "data_batch_1" in names or {"meta", "train", "test"} <= {path.name for path in files}:
        raise InputError(f"{folder} is CIFAR's pickled version; get the binary version instead")
    if "leftImg8bit" in names:
        return list_cityscapes(folder, split)
    if names & {"trainannot", "valannot", "testannot"}:
        return list_camvid(folder, split)
    tables = [
        path
        for path in files
        if path.suffix.lower() in labels_csv.SUFFIXES
        and path.stem.lower() in ("labels", *SPLIT_NAMES)
    ]
    if tables:
        return _tables(folder, tables, split, domain)
    if is_flowers(files):
        return list_split(folder, label_flowers(folder), split, domain)
    return list_folder(folder, split, domain)


def _tables(place: Path, tables: list[Path], split: Split, domain: str | None) -> Listing:
    files = [file for table in tables for file in labels_csv.read_labels(table)]
    labels_csv.check_distinct(place, files)
    return list_split(place, files, split, domain)


def _shards(folder: Path, shards: list[Path], split: Split, domain: str | None) -> Listing:
    if not has_domains(shards[0]):
        shards = [path for path in shards if split in splits_named(path)]
    if not shards:
        raise InputError(f"{folder} has no {split}-*.parquet")
    for shard in shards:
        numbered = re.search(r"-\d+-of-(\d+)", shard.name)
        alike = sum(splits_named(other) == splits_named(shard) for other in shards)
        if numbered and int(numbered[1]) != alike:
            raise InputError(
                f"{folder} has {alike} {split} files, but {shard.name} is one of {int(numbered[1])}"
            )
    return list_parquet(shards, split, domain)


def _idx_file(folder: Path, files: list[Path], split: Split, kind: str) -> Path:
    """Of EMNIST's six sets, the letters. A file that was unpacked beside its .gz counts once."""
    files = [path for path in files if path.name.startswith("emnist-letters-")] or files
    found = {
        path.name.removesuffix(".gz"): path
        for path in files
        if kind in path.name and split in splits_named(path)
    }
    if len(found) != 1:
        what = "images" if kind == "idx3" else "labels"
        raise InputError(
            f"{folder} has {len(found)} files of {split} {what}; expected one "
            f"{split}-{what}-{kind}-ubyte"
        )
    return found.popitem()[1]
