"""Results in the terminal."""

import io
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Column, Table

from semlink.testbed.report.wording import cells, conditions, provenance
from semlink.testbed.results import Run

_TEXT = ("Scheme", "Pair", "Lost")
_LOG_WIDTH = 160


def table_text(run: Run) -> str:
    text = io.StringIO()
    print_table([run], text)
    return text.getvalue().rstrip()


def print_table(runs: Sequence[Run], file: TextIO | None = None) -> None:
    plain: dict[str, Any] = {"force_terminal": False, "force_jupyter": False} if file else {}
    console = Console(file=file, markup=False, emoji=False, highlight=False, **plain)
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    for run in runs:
        lines = [cells(row) for row in run.rows]
        names = [name for name in lines[0] if any(line[name] for line in lines)]
        columns = [
            Column(name, justify="left" if name in _TEXT else "right", overflow="fold")
            for name in names
        ]
        table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for line, following in pairwise([*lines, lines[-1]]):
            ends = any(line[name] != following[name] for name in ("Scheme", "k"))
            table.add_row(*(line[name] for name in names), end_section=ends)
        console.print(conditions(run), table)
        for label, scheme in run.record.schemes.items():
            console.print(f"{label}: {provenance(scheme)}")
        for note in run.record.notes:
            console.print(f"Note: {note}")
