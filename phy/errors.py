"""The error for anything that a user can put right."""


class InputError(ValueError):
    """Bad input. The message names the cause; the command line prints it and exits with 2."""
