"""How long jobs report their progress."""

from typing import Protocol


class Progress(Protocol):
    def __call__(self, task: str, done: int, total: int, note: str = "") -> None:
        """Called as `task` advances."""


def silent(task: str, done: int, total: int, note: str = "") -> None:
    """Reports nothing."""
