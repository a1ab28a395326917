"""The Hugging Face hub's layout: encoded pictures in `image` or `img`, beside their labels."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from semlink.phy.errors import InputError
from semlink.testbed.datasets.fitting import Cell
from semlink.testbed.datasets.listing import Listing, in_domain
from semlink.testbed.datasets.settings import Split
from semlink.testbed.readers import reading


def has_domains(path: Path) -> bool:
    from pyarrow import parquet

    with reading(path):
        return "domain" in parquet.read_schema(path).names


def mixed(rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """The same rows in a shuffled order that never changes."""
    return np.random.RandomState(0).permutation(rows)  # its stream is fixed for good


def list_parquet(paths: Sequence[Path], split: Split, domain: str | None) -> Listing:
    """All their rows; or, by `domain`, a split of them in a fixed, mixed order."""
    from pyarrow import parquet

    cells: list[Cell] = []
    labels: list[int] = []
    domains: list[str] = []
    for path in paths:
        with reading(path):
            table = parquet.read_table(path, page_checksum_verification=True)
            columns = table.column_names
            image = "img" if "img" in columns else "image"
            label = "fine_label" if "fine_label" in columns else "label"
            if missing := {image, label} - set(columns):
                raise InputError(f"{path} has no column {min(missing)}")
            notes = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
            names = notes.get("info", {}).get("features", {}).get(label, {}).get("names")
            labels += table[label].to_pylist()
            domains += map(str, table["domain"].to_pylist()) if "domain" in columns else []
            for row, cell in enumerate(table[image].to_pylist()):
                content = cell["bytes"] if isinstance(cell, dict) else cell
                cells.append(Cell(f"{path}, row {row},", content))
    numbers = np.array(labels)
    if labels and numbers.dtype.kind not in "iu":
        raise InputError(f"{paths[0]}: every label must be a whole number")
    rows = np.arange(len(cells))
    if domains or domain:
        rows = np.flatnonzero(np.equal(in_domain(paths[0], domains, domain), split == "test"))
        rows = mixed(rows)
    classes = tuple(map(str, names)) if names else None
    return Listing([cells[row] for row in rows], numbers[rows].astype(np.int64), classes)
