"""Writing a file so that it appears whole or not at all, and is no more open than what it replaces."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from batchq.api.errors import BatchqError

HOW_TO_REPLACE = "Choose another name, or replace it with overwrite=True (--overwrite on the command line)"
NO_LOCKS = {errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS, 524}
"""What a cluster's file system may answer when it is asked for a lock. The last is Linux's own ENOTSUPP."""


class Unwritable(BatchqError):
    """A file could not be written."""


def resolved(path: str | os.PathLike) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def stat_key(path: Path) -> tuple[int, ...] | None:
    """What changes when a file is written or replaced. None if there is no file."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextlib.contextmanager
def explaining_failed_writes(path: str | os.PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unwritable(f"out: cannot write {path}: {error.strerror or error}") from None


def writable(out: str | os.PathLike) -> Path:
    """The path that `out` names, once a file has been made beside it."""
    if not isinstance(out, str | os.PathLike) or not os.fspath(out):
        raise BatchqError(f"out must be the name of a file, got {out!r}")
    path = resolved(out)
    with explaining_failed_writes(out):
        if not os.path.basename(out) or (path.exists() and not path.is_file()):
            raise BatchqError(f"out must be the name of a file, but {out} is a folder or a device")
        trial = path.with_name(f"{secrets.token_hex(4)}.draft")
        trial.touch(exist_ok=False)
        trial.unlink()
    return path


@contextlib.contextmanager
def written_whole(path: Path, folder: Path | None = None, sync: bool = True, mode: int = 0o666) -> Iterator[Path]:
    """A temporary file, which becomes `path` if all goes well. With `sync`, it outlasts a power cut.

    A new file gets at most the permissions in `mode`. One that is replaced hands on its own.
    """
    temporary = (folder or path.parent) / f"{path.name[:50]}.{secrets.token_hex(4)}.draft"
    try:
        with explaining_failed_writes(path):
            temporary.touch(0o600 if path.exists() else mode | 0o600, exist_ok=False)
            yield temporary
            if sync:
                with temporary.open("r+b") as file:
                    os.fsync(file.fileno())
            if path.exists():
                _copy_permissions(path, temporary)
            temporary.replace(path)
            if sync:
                _sync_folder(path.parent)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _sync_folder(folder: Path) -> None:
    """So that a new name is on disk before what it replaces is removed."""
    with contextlib.suppress(OSError):  # not every system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _copy_permissions(old: Path, new: Path) -> None:
    """If the group cannot be kept, the new group gets no more than everyone has."""
    with contextlib.suppress(OSError):  # some file systems have no permissions
        shutil.copystat(old, new)  # with any access control list
        os.utime(new)
        status = old.stat()
        if status.st_gid != new.stat().st_gid:
            try:
                os.chown(new, -1, status.st_gid)
            except PermissionError:
                new.chmod(status.st_mode & 0o707 | (status.st_mode & 0o007) << 3)


def make_folder_beside(out: Path, folder: Path) -> None:
    """It is closed to those who cannot read `out`."""
    mode = out.stat().st_mode if out.exists() else 0o666
    for_group = 0o070 if mode & 0o040 else 0
    for_others = 0o007 if mode & 0o004 else 0
    folder.mkdir(0o700 | for_group | for_others, exist_ok=True)


def acquire_lock(folder: Path, out: Path) -> Any:
    """The system frees its own kind of lock, however the process ends. The other kind is a file that names it."""
    import filelock

    in_use = f"out: {out} is in use by another sweep or merge"
    lock = filelock.FileLock(folder / "lock", blocking=False)
    try:
        lock.acquire()
        return lock
    except filelock.Timeout:
        raise BatchqError(f"{in_use}, which is still running") from None
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
    marker = filelock.SoftFileLock(folder / "holder", blocking=False)
    try:
        marker.acquire()
        return marker
    except filelock.Timeout:
        raise BatchqError(f"{in_use}. If that was killed on another machine, remove {folder / 'holder'}") from None


class Destination:
    """A place for a file. `check_replaceable` refuses one that must stay even with `overwrite`."""

    def __init__(self, out: str | os.PathLike, overwrite: bool, check_replaceable: Callable[[Path], None]) -> None:
        self.path = writable(out)
        self._overwrite, self._check_replaceable = overwrite, check_replaceable
        with explaining_failed_writes(out):
            self._check_free()

    def _check_free(self) -> None:
        if self.path.exists():
            self._check_replaceable(self.path)
            if not self._overwrite:
                raise BatchqError(f"out: {self.path} exists already. {HOW_TO_REPLACE}")

    @contextlib.contextmanager
    def temporary_file(self, folder: Path | None = None, mode: int = 0o666) -> Iterator[Path]:
        with written_whole(self.path, folder, mode=mode) as temporary:
            yield temporary
            self._check_free()

    def write(self, content: bytes | memoryview) -> None:
        with self.temporary_file() as temporary:
            temporary.write_bytes(content)
