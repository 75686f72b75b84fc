"""Writing a file so that it appears whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterator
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
    """A name to write under, which becomes `path` if all goes well. With `sync`, it outlasts a power cut."""
    draft = (folder or path.parent) / f"{path.name[:50]}.{secrets.token_hex(4)}.draft"
    try:
        with writing(path):
            yield draft
            if sync:
                with draft.open("r+b") as file:
                    os.fsync(file.fileno())
            draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


class Destination:
    """A place for a file, tried before the work starts."""

    def __init__(self, out: str | os.PathLike, overwrite: bool) -> None:
        if not isinstance(out, str | os.PathLike) or not os.fspath(out):
            raise BatchqError(f"out must be the name of a file, got {out!r}")
        self.path, self._overwrite = resolved(out), overwrite
        with writing(out):
            if not os.path.basename(out) or (self.path.exists() and not self.path.is_file()):
                raise BatchqError(f"out must be the name of a file, but {out} is a folder or a device")
            self._check_free()
            trial = self.path.with_name(f"{secrets.token_hex(4)}.draft")
            trial.touch(exist_ok=False)
            trial.unlink()

    def _check_free(self) -> None:
        if self.path.exists() and not self._overwrite:
            raise BatchqError(f"out: {self.path} exists already. {REPLACE}")

    @contextlib.contextmanager
    def draft(self, folder: Path | None = None) -> Iterator[Path]:
        with drafted(self.path, folder) as draft:
            yield draft
            self._check_free()

    def write(self, content: bytes | memoryview) -> None:
        with self.draft() as draft:
            draft.write_bytes(content)
