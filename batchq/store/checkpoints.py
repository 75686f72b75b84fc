"""The folder beside a result, in which the blocks of unfinished sweeps are saved."""

import contextlib
import hashlib
import io
import json
import logging
import secrets
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchq.api.errors import BatchqError
from batchq.store.block import Block
from batchq.store.files import acquire_lock, explaining_failed_writes, make_folder_beside, written_whole
from batchq.store.layout import Layout
from batchq.store.netcdf import FORMAT_VERSION, check_version

log = logging.getLogger("batchq")


class Header(NamedTuple):
    """What an attempt is for."""

    layout: Layout
    key: str
    """Of the experiment, and of the form of a run's state. Only a sweep with this key can go on with paused runs."""
    builds_on: list[str]
    """The names of the other saved runs that were found to be of this experiment."""


class Attempt:
    """The files of one experiment in the folder. Each appears whole, and has checksums.

    Format version 1 had room for one attempt, whose name is empty.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name
        self._suffix = f"-{name}" if name else ""
        self._header_file = folder / f"layout{self._suffix}.npz"
        self._damaged: set[Path] = set()

    def files(self) -> list[Path]:
        """Of its blocks."""
        return sorted(self.folder.glob(f"block{self._suffix}-{'?' * 20}.npz"))

    def header(self) -> Header | None:
        """Unless it is damaged."""
        contents = _read(self._header_file)
        if not contents:
            return None
        layout = Layout.from_json(contents["layout"].tobytes().decode())
        arrays = {
            name: x.astype(object) if x.dtype.kind == "U" else x for name, x in _under(contents, "arrays/").items()
        }
        key = str(contents.get("key", layout.attributes["fingerprint"]))
        builds_on = json.loads(str(contents.get("builds_on", "[]")))
        return Header(replace(layout, arrays=arrays), key, builds_on)

    def write_header(self, header: Header) -> None:
        contents = {
            "layout": np.frombuffer(header.layout.to_json().encode(), np.uint8),
            "key": np.array(header.key),
            "builds_on": np.array(json.dumps(header.builds_on)),
        }
        for name, array in header.layout.arrays.items():
            contents[f"arrays/{name}"] = array.astype(str) if array.dtype == object else array
        _write(self._header_file, contents, sync=True)

    def save(self, block: Block, key: str, sync: bool) -> Path:
        """A block's file is named after its runs. It holds the key as "fingerprint", as format version 1 did."""
        runs = hashlib.sha256(block.cells.tobytes() + block.seeds.tobytes()).hexdigest()[:20]
        file = self.folder / f"block{self._suffix}-{runs}.npz"
        contents = {"fingerprint": np.array(key), "cells": block.cells, "seeds": block.seeds}
        contents |= {f"variables/{name}": values for name, values in block.variables.items()}
        contents |= {f"state/{name}": values for name, values in block.state.items()}
        _write(file, contents, sync)
        return file

    def blocks(self, key: str, files: Iterable[Path]) -> Iterator[tuple[Path, Block]]:
        """Those of some of its files that have this key, and are not damaged."""
        for file, contents in self._read_each(files):
            if str(contents["fingerprint"]) == key:
                variables, state = _under(contents, "variables/"), _under(contents, "state/")
                yield file, Block(contents["cells"], contents["seeds"], variables, state)

    def has_only(self, key: str) -> bool:
        """Whether no block that can be read has another key."""
        return all(str(contents["fingerprint"]) == key for _, contents in self._read_each(self.files()))

    def _read_each(self, files: Iterable[Path]) -> Iterator[tuple[Path, dict[str, np.ndarray]]]:
        for file in files:
            if file not in self._damaged and (contents := _read(file)):
                yield file, contents
            else:
                self._damaged.add(file)  # so that it is named only once

    def remove(self) -> None:
        for file in [*self.files(), self._header_file]:
            file.unlink(missing_ok=True)


class PartialFolder:
    """`<out>.partial`. It may hold several attempts, since nothing old goes until its replacement is whole."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.path = out.with_name(f"{out.name}.partial")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. Afterwards the folder stays only if it holds blocks."""
        with explaining_failed_writes(self.path):
            make_folder_beside(self.out, self.path)
            lock = acquire_lock(self.path, self.out)
        try:
            for temporary in self.path.glob("*.draft"):
                temporary.unlink()
            yield
        finally:
            with contextlib.suppress(OSError):
                self._tidy()
            lock.release()
            with contextlib.suppress(OSError):
                self.path.rmdir()

    def _tidy(self) -> None:
        """The lock's file goes while the lock is held, or the next holder would lose its own."""
        for attempt in self.attempts():
            if not attempt.files():
                attempt.remove()
        if not self.has_blocks():
            (self.path / "lock").unlink()

    def has_blocks(self) -> bool:
        return any(self.path.glob("block-*.npz"))

    def attempts(self) -> list[Attempt]:
        """The one that was worked on last comes first."""
        last_written: dict[str, int] = {}
        for file in self.path.glob("*.npz"):
            match file.stem.split("-"):
                case ["layout", name] | ["block", name, _]:
                    pass
                case ["layout"] | ["block", _]:
                    name = ""
                case _:
                    continue
            with contextlib.suppress(FileNotFoundError):  # its sweep has just ended
                last_written[name] = max(last_written.get(name, 0), file.stat().st_mtime_ns)
        return [Attempt(self.path, name) for name in sorted(last_written, key=last_written.__getitem__, reverse=True)]

    def new_attempt(self) -> Attempt:
        return Attempt(self.path, secrets.token_hex(4))


def _under(contents: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): values for name, values in contents.items() if name.startswith(prefix)}


def _write(path: Path, contents: dict[str, np.ndarray], sync: bool) -> None:
    """Arrays are numbered, and `names` lists them, so that a name can be any text and none can go missing."""
    with written_whole(path, sync=sync) as temporary, temporary.open("wb") as file:
        np.savez(file, *contents.values(), names=np.array(list(contents)), format_version=FORMAT_VERSION)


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
