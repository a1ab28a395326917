"""Oxford's 17 flowers: 1,360 numbered pictures, 80 of each class in turn."""

import re
from pathlib import Path

from semlink.phy.errors import InputError
from semlink.testbed.datasets.folders import contents
from semlink.testbed.datasets.listing import Labelled
from semlink.testbed.readers import reading

CLASSES = (
    *("daffodil", "snowdrop", "lily of the valley", "bluebell", "crocus", "iris", "tiger lily"),
    *("tulip", "fritillary", "sunflower", "daisy", "coltsfoot", "dandelion", "cowslip"),
    *("buttercup", "windflower", "pansy"),
)
_EACH = 80
_NUMBERS = range(1, len(CLASSES) * _EACH + 1)
_SPLITS = "datasplits.mat"


def is_flowers(files: list[Path]) -> bool:
    """Whether its pictures' names run from the first to the last, and no further."""
    names = sorted(file.name for file in files if re.fullmatch(r"image_\d+\.jpg", file.name))
    return names[:1] + names[-1:] == [_name(_NUMBERS[0]), _name(_NUMBERS[-1])]


def label_flowers(folder: Path) -> list[Labelled]:
    """The test split is the authors' first, or without their file every fourth picture."""
    present = set(contents(folder)[0])
    if missing := [number for number in _NUMBERS if folder / _name(number) not in present]:
        raise InputError(f"{folder / _name(missing[0])} is missing")
    tested = set(_NUMBERS[3::4])
    for path in (folder.parent / _SPLITS, folder / _SPLITS):
        if path.exists():
            tested = _first_test_split(path)
    return [
        Labelled(folder / _name(n), CLASSES[(n - 1) // _EACH], "test" if n in tested else "train")
        for n in _NUMBERS
    ]


def _first_test_split(path: Path) -> set[int]:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        with reading(path):
            return set(loadmat(path, variable_names=["tst1"])["tst1"].ravel().tolist())
    except (IndexError, KeyError, MatReadError):
        raise InputError(f"{path} is damaged: it has no readable tst1") from None


def _name(number: int) -> str:
    return f"image_{number:04}.jpg"
