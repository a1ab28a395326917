"""A CSV of pictures' paths and labels, as spreadsheets save it."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from semlink.phy.errors import InputError
from semlink.testbed.datasets.listing import SPLIT_NAMES, Labelled, letters, splits_named
from semlink.testbed.datasets.settings import MAX_IMAGES
from semlink.testbed.readers import read_text, reading

SUFFIXES = (".csv", ".tsv")
MAX_BYTES = 500_000_000

_HEADINGS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image", "img", "picture"),
    "label": ("label", "class", "classname", "category", "target"),
    "split": ("split", "subset", "set", "partition"),
    "domain": ("domain",),
}
_TITLE_LINES = 20
_NOT_LABELS = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!)|N/?A|NaN|nan|NULL|null|[-–—?]")


def read_labels(path: Path) -> list[Labelled]:
    """Paths are relative to the file. With no `split` column, its name may say its split."""
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path} has {size:,} bytes, above the limit of {MAX_BYTES // 10**6} MB")
    named = splits_named(path)
    whole = named.pop() if len(named) == 1 else None
    files, spellings = list[Labelled](), dict[str, str]()
    for line, cells in _rows(path):
        where = f"{path}, line {line}"
        if len(files) == MAX_IMAGES:
            raise InputError(f"{where} is past the limit of {MAX_IMAGES:,} images")
        if broken := [name for name, cell in cells.items() if "\n" in cell]:
            raise InputError(f"{where} has a line break in its {broken[0]}; is a quote left open?")
        if empty := [name for name, cell in cells.items() if not cell]:
            raise InputError(f"{where} has no {empty[0]}")
        label = re.sub(r"^(\d+)[.,]0+$", r"\1", " ".join(cells["label"].split()))
        if _NOT_LABELS.fullmatch(label):
            raise InputError(f"{where} has {label!r} for a label; give one, or remove the line")
        label = unicodedata.normalize("NFC", label)
        if (other := spellings.setdefault(_spelling(label), label)) != label:
            raise InputError(f"{where} has the label {label!r}, and another has {other!r}; use one")
        split = SPLIT_NAMES.get(cells["split"].lower()) if "split" in cells else whole
        if "split" in cells and not split:
            raise InputError(f"{where} has the split {cells['split']!r}; use train, val or test")
        picture = _file(path.parent, cells["path"].replace("\\", "/"), where)
        files.append(Labelled(picture, label, split, cells.get("domain")))
    return files


def check_distinct(place: Path, files: list[Labelled]) -> None:
    """A picture that is listed twice would count twice, or be both trained and tested on."""
    seen = set()
    for file in files:
        if file.path in seen:
            raise InputError(f"{place} lists {file.path} twice")
        seen.add(file.path)


def _file(folder: Path, name: str, where: str) -> Path:
    """A name that came from macOS has its accents apart from their letters."""
    for spelt in (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
        if os.path.isfile(folder / spelt):  # noqa: PTH113, since this one never raises
            return folder / spelt
    raise InputError(f"{where}: there is no file {str(folder / name)!r:.300}")


def _holds_row(folder: Path, cell: str, delimiter: str) -> bool:
    """Whether a cell of several lines names a picture, as a note would not."""
    for piece in cell.replace(delimiter, "\n").replace("\\", "/").split("\n"):
        with suppress(InputError):
            return bool(_file(folder, piece.strip(), ""))
    return False


def _spelling(label: str) -> str:
    """One letter may be a class in each case, as in handwriting; a word is a slip.

    So are quotes around a word, characters that cannot be seen, and zeros before a number.
    """
    plain = re.sub("[\xad\u200b\u2060\ufeff]", "", label)
    plain = re.sub("[‘’]", "'", plain)
    plain = re.sub(r"^0+(?=\d+$)", "", plain.strip("\"'“”„") or plain)
    return plain if len(plain) == 1 else plain.casefold()


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each line that is not blank, by its number, with the cells under the known headings."""
    text = read_text(path) + "\n\n"
    last = text.count("\n")  # a blank line, unless a quote that was left open has swallowed it
    for delimiter in ",;\t|":
        lines = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        with reading(path):
            for heading in islice(lines, _TITLE_LINES):
                columns = _columns(path, heading)
                if {"path", "label"} <= columns.keys():
                    break
            else:
                continue
            before = lines.line_num
            for row in lines:
                line, before = before + 1, lines.line_num
                if row and lines.line_num == last:
                    raise InputError(f"{path}, line {line} opens a quote that is never closed")
                if any(_holds_row(path.parent, cell, delimiter) for cell in row if "\n" in cell):
                    raise InputError(
                        f"{path}, line {line} opens a quote that takes in the lines after it; "
                        "remove the stray quotes"
                    )
                cells = [cell.strip() for cell in row] + [""] * len(heading)
                if any(cells[len(heading) :]):
                    raise InputError(
                        f"{path}, line {line} has more cells than the heading; put "
                        f"text that holds {delimiter!r} in double quotes"
                    )
                if any(cells) and row != heading:
                    yield line, {name: cells[at] for name, at in columns.items()}
        return
    raise InputError(f"{path} needs a first line that names its columns: path,label")


def _columns(path: Path, heading: list[str]) -> dict[str, int]:
    """Of several that could be the path or the label, the first in `_HEADINGS` is."""
    words = list(map(letters, heading))
    columns = {}
    for name, choices in _HEADINGS.items():
        if word := next((word for word in choices if word in words), None):
            if words.count(word) > 1:
                raise InputError(f"{path} has {words.count(word)} columns called {word}")
            columns[name] = words.index(word)
    return columns
