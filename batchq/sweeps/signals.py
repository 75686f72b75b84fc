"""Turning a request to stop into an exception, so that a sweep can save its blocks first."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

_USUAL = {"SIGINT": signal.default_int_handler, "SIGTERM": signal.SIG_DFL, "SIGHUP": signal.SIG_DFL}
GRACE_SECONDS = 10  # signals often come in twos, and the second must not cut the saving short


@contextlib.contextmanager
def stoppable() -> Iterator[Callable[[], None]]:
    """Ctrl-C raises KeyboardInterrupt as ever. SIGTERM and SIGHUP raise SystemExit, with the shell's code for them.

    A signal that the program handles itself, or ignores, is left alone. Python drops an exception that is raised
    during garbage collection, so this gives a function that raises it again.
    """
    received: list[tuple[int, float]] = []

    def heed() -> None:
        for number, _ in received:
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    def stop(number: int, frame: Any) -> None:
        if not received or time.monotonic() > received[-1][1] + GRACE_SECONDS:
            received.append((number, time.monotonic()))
            heed()

    usual = {getattr(signal, name): handler for name, handler in _USUAL.items() if hasattr(signal, name)}
    on_main = threading.current_thread() is threading.main_thread()
    ours = [number for number, handler in usual.items() if on_main and signal.getsignal(number) == handler]
    try:
        for number in ours:
            signal.signal(number, stop)
        yield heed
        heed()
    finally:
        for number in ours:
            signal.signal(number, usual[number])  # type: ignore[arg-type]
