"""The scheduler's error, which is told to the user in a line, with no traceback."""


class ScheduleError(ValueError):
    """Bad input, or a target that cannot be met. The command line prints it and exits with 2."""
