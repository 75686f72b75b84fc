"""Turning a request to stop into an exception, so that a sweep can save its blocks first."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

GRACE_SECONDS = 10  # signals often come in twos, and the second must not cut the saving short
_USUAL_HANDLERS = {"SIGINT": signal.default_int_handler, "SIGTERM": signal.SIG_DFL, "SIGHUP": signal.SIG_DFL}
_received: list[tuple[int, float]] = []
"""Each signal's number, and when it came."""


@contextlib.contextmanager
def raising_on_signals(enabled: bool) -> Iterator[None]:
    """Ctrl-C raises KeyboardInterrupt as ever. SIGTERM and SIGHUP raise SystemExit, with the shell's code for them.

    A signal that the program handles itself, or ignores, is left alone.
    """
    usual = {getattr(signal, name): handler for name, handler in _USUAL_HANDLERS.items() if hasattr(signal, name)}
    ours = [number for number in usual if enabled and _on_main_thread() and signal.getsignal(number) == usual[number]]
    try:
        for number in ours:
            signal.signal(number, _on_signal)
        yield
        raise_if_signalled()
    finally:
        for number in ours:
            signal.signal(number, usual[number])  # type: ignore[arg-type]
        if ours:
            _received.clear()


def raise_if_signalled() -> None:
    """Python drops an exception that is raised during garbage collection, so loops call this to raise it again."""
    if _received and _on_main_thread():
        number, _ = _received[0]
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _on_signal(number: int, frame: Any) -> None:
    if not _received or time.monotonic() > _received[-1][1] + GRACE_SECONDS:
        _received.append((number, time.monotonic()))
        raise_if_signalled()


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
