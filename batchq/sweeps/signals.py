"""Turning a request to stop into an exception, so that a sweep can save its blocks first."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from batchq.api.errors import BatchqError

GRACE_SECONDS = 10  # signals often come in twos, and the second must not cut the saving short
_received: list[tuple[int, float]] = []
"""Each signal's number, and when it came."""


def exit_quietly_on_ctrl_c() -> None:
    """For a command's own process. Ctrl-C ends it at once with code 130, except within `raising_on_signals`.

    An exception will not do: an import that it cuts short may hide it, print it, or abort the process.
    """
    if signal.getsignal(signal.SIGINT) == signal.default_int_handler:
        signal.signal(signal.SIGINT, _exit_at_once)
    sys.excepthook = _unless_signalled(sys.excepthook)
    sys.unraisablehook = _unless_signalled(sys.unraisablehook)


def _exit_at_once(number: int, frame: Any) -> None:
    os._exit(128 + number)


def _unless_signalled(print_error: Callable[..., Any]) -> Callable[..., None]:
    def hook(*error: Any) -> None:
        if not _received:
            print_error(*error)

    return hook


@contextlib.contextmanager
def raising_on_signals(enabled: bool = True) -> Iterator[None]:
    """Ctrl-C raises KeyboardInterrupt as ever. SIGTERM and SIGHUP raise SystemExit, with the shell's code for them.

    A signal that the program handles itself, or ignores, is left alone.
    """
    replaced = _usual_handlers() if enabled and _on_main_thread() else {}
    try:
        for number in replaced:
            signal.signal(number, _on_signal)
        yield
        raise_if_signalled()
    except Exception as error:
        if not isinstance(error, BatchqError):
            raise_if_signalled()  # an import that is cut short may fail with an error of its own
        raise
    finally:
        for number, handler in replaced.items():
            signal.signal(number, handler)
        if replaced:
            _received.clear()


def _usual_handlers() -> dict[int, Any]:
    """Of the signals that the program has no plans of its own for."""
    usual: dict[str, list[Any]] = {
        "SIGINT": [signal.default_int_handler, _exit_at_once],
        "SIGTERM": [signal.SIG_DFL],
        "SIGHUP": [signal.SIG_DFL],
    }
    numbers = [getattr(signal, name) for name in usual if hasattr(signal, name)]
    return {number: handler for number in numbers if (handler := signal.getsignal(number)) in usual[number.name]}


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
