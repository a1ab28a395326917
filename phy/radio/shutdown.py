"""Makes sure that a radio is closed, however the program ends."""

import atexit
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_NAMES = "SIGTERM", "SIGHUP", "SIGQUIT", "SIGTSTP"
_ENDINGS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
_open: list[Callable[[], None]] = []


def register(close: Callable[[], None]) -> None:
    """Call `close` at exit. Until then, signals that would kill the process raise SystemExit,
    and Ctrl-Z, which would freeze it in mid-transmission, does nothing."""
    _open.append(close)
    atexit.register(close)
    _replace(signal.SIG_DFL, _handle)


def unregister(close: Callable[[], None]) -> None:
    _open.remove(close)
    atexit.unregister(close)
    if not _open:
        _replace(_handle, signal.SIG_DFL)


@contextmanager
def undisturbed() -> Iterator[None]:
    """Hold back Ctrl-C and the like until the block has ended."""
    held: list[int] = []
    numbers = [signal.SIGINT, *_ENDINGS] if _on_main_thread() else []
    handlers = [signal.signal(number, lambda got, _: held.append(got)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)
    for number in held[:1]:
        signal.raise_signal(number)


def is_protected() -> bool:
    """Whether a signal would unwind the program. Only the main thread can arrange that."""
    return _on_main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL


def _handle(number: int, frame: FrameType | None) -> None:
    if signal.Signals(number).name != "SIGTSTP":
        raise SystemExit(128 + number)


def _replace(old: Any, new: Any) -> None:
    for number in _ENDINGS if _on_main_thread() else []:
        if signal.getsignal(number) == old:
            signal.signal(number, new)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
