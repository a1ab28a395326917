"""The errors that are told to the user in a line, with no traceback."""

from typing import Literal

Fault = Literal["time-out", "dropped connection", "short read", "radio error"]


class InputError(ValueError):
    """Bad input. The message names the cause; the command line prints it and exits with 2."""


class RadioError(RuntimeError):
    """A radio failed in use."""

    def __init__(self, message: str, fault: Fault = "radio error") -> None:
        super().__init__(message)
        self.fault = fault
