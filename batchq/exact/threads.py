"""Native solvers that leave the other cores alone, and let Ctrl-C through."""

import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from batchq.exact import progress

Result = TypeVar("Result")

_POLL_SECONDS = 0.1
_lock = threading.Lock()
_users = 0
_limit = ExitStack()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """On our small products, more threads only wait for each other, and they change the last digits.

    The setting belongs to the process, so the last thread to leave restores it.
    """
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()


@functools.cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  It brings a BLAS of its own, which must be loaded to be found

    return ThreadpoolController()


def interruptibly(function: Callable[[], Result]) -> Result:
    """Wait for a long native call in another thread. After Ctrl-C, it runs to its end unseen."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not wait([future], _POLL_SECONDS).done:
        progress.advance()
    return future.result()
