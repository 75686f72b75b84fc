"""Writing a file so that it appears whole or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from batchq.core.errors import BatchqError

REPLACE = "Choose another name, or replace it with overwrite=True (--overwrite on the command line)"


class Unwritable(BatchqError):
    """A file could not be written."""


def resolved(path: str | os.PathLike) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def stamp(path: Path) -> tuple[int, ...] | None:
    """What changes when a file is written or replaced. None if there is no file."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextlib.contextmanager
def writing(path: str | os.PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unwritable(f"out: cannot write {path}: {error.strerror or error}") from None


@contextlib.contextmanager
def drafted(path: Path, folder: Path | None = None, sync: bool = True) -> Iterator[Path]:
    """A name to write under, which becomes `path` if all goes well. With `sync`, it outlasts a power cut.

    A file that it replaces hands on its permissions. Until then, the draft is private.
    """
    draft = (folder or path.parent) / f"{path.name[:50]}.{secrets.token_hex(4)}.draft"
    try:
        with writing(path):
            draft.touch(0o600 if path.exists() else 0o666, exist_ok=False)
            yield draft
            if sync:
                with draft.open("r+b") as file:
                    os.fsync(file.fileno())
            if path.exists():
                _copy_permissions(path, draft)
            draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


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
    folder.mkdir(0o700 | (0o070 if mode & 0o040 else 0) | (0o007 if mode & 0o004 else 0), exist_ok=True)


def writable(out: str | os.PathLike) -> Path:
    """The path that `out` names, once a file has been made beside it."""
    if not isinstance(out, str | os.PathLike) or not os.fspath(out):
        raise BatchqError(f"out must be the name of a file, got {out!r}")
    path = resolved(out)
    with writing(out):
        if not os.path.basename(out) or (path.exists() and not path.is_file()):
            raise BatchqError(f"out must be the name of a file, but {out} is a folder or a device")
        trial = path.with_name(f"{secrets.token_hex(4)}.draft")
        trial.touch(exist_ok=False)
        trial.unlink()
    return path


class Destination:
    """A place for a file, tried before the work starts. `check` refuses a file that must not be overwritten."""

    def __init__(self, out: str | os.PathLike, overwrite: bool, check: Callable[[Path], None]) -> None:
        self.path, self._overwrite, self._check = writable(out), overwrite, check
        with writing(out):
            self._check_free()

    def _check_free(self) -> None:
        if self.path.exists():
            self._check(self.path)
            if not self._overwrite:
                raise BatchqError(f"out: {self.path} exists already. {REPLACE}")

    @contextlib.contextmanager
    def draft(self, folder: Path | None = None) -> Iterator[Path]:
        with drafted(self.path, folder) as draft:
            yield draft
            self._check_free()

    def write(self, content: bytes | memoryview) -> None:
        with self.draft() as draft:
            draft.write_bytes(content)
