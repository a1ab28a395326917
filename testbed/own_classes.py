"""Which of a run's classes a user's scheme means by each of its own."""

from collections import Counter
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

from semlink.phy.errors import InputError
from semlink.testbed.data import locate
from semlink.testbed.datasets.layouts import open_split
from semlink.testbed.datasets.listing import Listing, letters
from semlink.testbed.datasets.settings import DataSettings

_REMEDY = "list its classes' names, in its own order, as its attribute `classes`"


def class_names(target: Any, title: str) -> tuple[str, ...]:
    """From a list, an array, or a dictionary either way round. Many networks keep a count there."""
    classes = getattr(target, "classes", None)
    if isinstance(classes, set | frozenset):
        raise InputError(f"scheme {title}: a set has no order; {_REMEDY}")
    if isinstance(classes, Mapping):
        names = dict(classes) if 0 in classes else {n: name for name, n in classes.items()}
        if set(names) != set(range(len(classes))):
            raise InputError(f"scheme {title}: its classes are not numbered from 0; {_REMEDY}")
        classes = [names[number] for number in range(len(names))]
    if classes is None or isinstance(classes, Integral):
        return ()
    if isinstance(classes, str) or not isinstance(classes, Iterable):
        raise InputError(f"scheme {title}: its `classes` is not a list; {_REMEDY}")
    return tuple(map(str, classes.tolist() if hasattr(classes, "tolist") else classes))


def run_labels(theirs: tuple[str, ...], ours: tuple[str, ...]) -> list[int] | None:
    """New numbers for the classes that the run lacks. None if there are no names to match."""
    they_count, we_count = (all(map(str.isdecimal, names)) for names in (theirs, ours))
    if not theirs or (we_count and not they_count):
        return None
    if they_count and not we_count:
        return list(map(int, theirs))
    spelt = Counter(map(letters, (*theirs, *ours)))  # "a" is not "A" where there are both
    loose = {letters(name): label for label, name in enumerate(ours) if spelt[letters(name)] == 2}
    exact = {name: label for label, name in enumerate(ours)}
    return [
        exact.get(name, loose.get(letters(name), len(ours) + number))
        for number, name in enumerate(theirs)
    ]


def check_numbering(title: str, table: DataSettings, classes: tuple[str, ...]) -> None:
    """Picture files' classes have no numbers of their own. Other libraries sort their names as
    plain text, which we do not; and another scheme's model may give them its order."""
    found = open_split(locate(table.source, "test"), "test", table.domain)
    if not isinstance(found, Listing) or found.masks or not isinstance(found.pictures[0], Path):
        return
    for label, (theirs, ours) in enumerate(zip(sorted(found.classes or ()), classes, strict=False)):
        if theirs != str(label) and letters(theirs) != letters(ours):
            raise InputError(
                f"class {label} of {Path(table.source).name} is {ours!r} in this run but "
                f"{theirs!r} in alphabetical order, and {title} could mean either; {_REMEDY}"
            )
