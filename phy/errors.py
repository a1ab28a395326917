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


def missing_extra(user: str, extra: str) -> InputError:
    """Its remedy names the extra's packages, and so works however semlink was installed."""
    from importlib.metadata import requires

    lines = [line.partition(";") for line in requires("semlink") or ()]
    packages = [f'"{package}"' for package, _, marker in lines if f'"{extra}"' in marker]
    return InputError(f"{user} needs the {extra} extra: pip install {' '.join(packages)}")
