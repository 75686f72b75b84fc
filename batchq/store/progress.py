"""The folder beside a result, in which the blocks of an unfinished sweep are saved."""

import contextlib
import hashlib
import io
import logging
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from batchq.core.errors import BatchqError
from batchq.store.block import Block
from batchq.store.destination import drafted, writing
from batchq.store.layout import Layout
from batchq.store.netcdf import FORMAT_VERSION, check_version

log = logging.getLogger("batchq")


class Progress:
    """Each file is written under a draft name, and has checksums. A block names its own runs and experiment."""

    def __init__(self, out: Path) -> None:
        self.out, self.folder = out, out.with_name(f"{out.name}.partial")
        self._layout = self.folder / "layout.npz"

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other processes out. The system frees the lock, however this one ends."""
        import filelock

        lock = filelock.FileLock(self.folder / "lock", blocking=False)
        with writing(self.folder):
            self.folder.mkdir(exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise BatchqError(
                    f"out: {self.out} is in use by another sweep or merge, which is still running"
                ) from None
        try:
            for draft in self.folder.glob("*.draft"):
                draft.unlink()
            yield
        finally:
            if not self.files():
                with contextlib.suppress(OSError):  # while it is held, or the next holder would lose its lock
                    self._layout.unlink(missing_ok=True)
                    Path(lock.lock_file).unlink()
            lock.release()
            with contextlib.suppress(OSError):
                self.folder.rmdir()

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("block-*.npz"))

    def clear(self) -> None:
        for file in self.files():
            file.unlink()

    def layout(self) -> Layout | None:
        if not (arrays := _read(self._layout)):
            return None
        return Layout.from_json(arrays["layout"].tobytes().decode())

    def describe(self, layout: Layout) -> None:
        _write(self._layout, {"layout": np.frombuffer(layout.to_json().encode(), np.uint8)}, sync=True)

    def save(self, block: Block, fingerprint: str) -> None:
        """A block takes the place of its earlier self. Only then, or part-way, is it worth waiting for the disk."""
        name = hashlib.sha256(block.cells.tobytes() + block.seeds.tobytes()).hexdigest()[:20]
        path = self.folder / f"block-{name}.npz"
        arrays = {"fingerprint": np.array(fingerprint), "cells": block.cells, "seeds": block.seeds}
        arrays |= {f"variables/{name}": values for name, values in block.variables.items()}
        arrays |= {f"state/{name}": values for name, values in block.state.items()}
        _write(path, arrays, sync=not block.finished or path.exists())

    def read(self, path: Path) -> tuple[Block, str] | None:
        """A saved block and its experiment's fingerprint, unless the file is damaged."""
        if not (arrays := _read(path)):
            return None
        variables, state = (
            {key.removeprefix(part): values for key, values in arrays.items() if key.startswith(part)}
            for part in ("variables/", "state/")
        )
        return Block(arrays["cells"], arrays["seeds"], variables, state), str(arrays["fingerprint"])


def _write(path: Path, arrays: dict[str, np.ndarray], sync: bool) -> None:
    """Arrays are numbered, and `names` lists them, so that a name can be any text and none can go missing."""
    with drafted(path, sync=sync) as draft, draft.open("wb") as file:
        np.savez(file, *arrays.values(), names=np.array(list(arrays)), format_version=FORMAT_VERSION)


def _read(path: Path) -> dict[str, np.ndarray] | None:
    try:
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise BatchqError(f"cannot read {path}: {error.strerror}") from None
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:

            def array(name: str) -> np.ndarray:
                return np.load(io.BytesIO(archive.read(f"{name}.npy")))  # read whole, or the checksum is skipped

            check_version(int(array("format_version")), path)
            return {name: array(f"arr_{index}") for index, name in enumerate(array("names").tolist())}
    except (BatchqError, MemoryError):
        raise
    except Exception:  # a damaged archive can raise nearly anything
        log.warning("%s is damaged and is left out. The sweep recomputes what it held.", path)
        return None
