"""Keeping other processes away from a result that is being written."""

import contextlib
import errno
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from batchq.core.errors import BatchqError
from batchq.store.destination import writing

NO_LOCKS = {errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS, 524}
"""What a cluster's file system may answer when it is asked for a lock. The last is Linux's own ENOTSUPP."""


@contextlib.contextmanager
def locked(folder: Path, out: Path, is_last: Callable[[], bool]) -> Iterator[None]:
    """Hold a folder's lock. If `is_last()` at the end, the lock's file is removed."""
    with writing(folder):
        lock = _acquired(folder, out)
    try:
        yield
    finally:
        if is_last():
            with contextlib.suppress(OSError):  # while it is held, or the next holder would lose its lock
                (folder / "lock").unlink()
        lock.release()


def _acquired(folder: Path, out: Path) -> Any:
    """The system frees its own kind of lock, however the process ends. The other kind is a file that names it."""
    import filelock

    in_use = f"out: {out} is in use by another sweep or merge"
    try:
        (lock := filelock.FileLock(folder / "lock", blocking=False)).acquire()
        return lock
    except filelock.Timeout:
        raise BatchqError(f"{in_use}, which is still running") from None
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
    try:
        (marker := filelock.SoftFileLock(folder / "holder", blocking=False)).acquire()
        return marker
    except filelock.Timeout:
        raise BatchqError(f"{in_use}. If that was killed on another machine, remove {folder / 'holder'}") from None
