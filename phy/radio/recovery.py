"""Carrying on after a radio fails."""

import time
from collections.abc import Callable
from typing import TypeVar

from semlink.phy.errors import RadioError
from semlink.phy.radio.device import Radio

Result = TypeVar("Result")

_MOST_IN_A_ROW = 5
_WAITS_S = (0.0, 0.5, 2.0)  # before each attempt to reconnect


class Recovery:
    """Reconnects after a failure, and gives up on a radio that stays away or keeps failing."""

    def __init__(self, radio: Radio) -> None:
        self._radio = radio
        self._failures: list[RadioError] = []

    def attempt(self, work: Callable[[], Result]) -> Result | RadioError:
        """`work`'s result, or how it failed. It is not tried again."""
        if self._failures:
            self._reconnect()
        try:
            result = work()
        except RadioError as error:
            self._failures.append(error.with_traceback(None))
            return error
        self._failures.clear()
        return result

    def _reconnect(self) -> None:
        last = self._failures[-1]
        if len(self._failures) >= _MOST_IN_A_ROW:
            raise RadioError(f"{last}, {len(self._failures)} times in a row", last.fault)
        for wait_s in _WAITS_S:
            time.sleep(wait_s)
            try:
                return self._radio.reconnect()
            except RadioError as error:
                reason = str(error)
        raise RadioError(f"{last}; then {reason}", last.fault)
