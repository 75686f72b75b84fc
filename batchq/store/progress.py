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

from batchq.core.errors import BatchqError
from batchq.store.block import Block
from batchq.store.destination import drafted, make_folder_beside, writing
from batchq.store.layout import Layout
from batchq.store.locks import locked
from batchq.store.netcdf import FORMAT_VERSION, check_version

log = logging.getLogger("batchq")


class Header(NamedTuple):
    """What an attempt is for."""

    layout: Layout
    key: str
    """Of the experiment, and of the form of a run's state. Only a sweep with this key can go on with paused blocks."""
    builds_on: list[str]
    """The names of the other stored runs that were found to be of this experiment."""


class Attempt:
    """The files of one experiment in the folder. Each is written under a draft name, and has checksums.

    Format version 1 had room for one attempt, whose name is empty.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name
        self._suffix = f"-{name}" if name else ""
        self.header_file = folder / f"layout{self._suffix}.npz"
        self._damaged: set[Path] = set()

    def files(self) -> list[Path]:
        return sorted(self.folder.glob(f"block{self._suffix}-{'?' * 20}.npz"))

    def header(self) -> Header | None:
        """Unless it is damaged."""
        if not (arrays := _read(self.header_file)):
            return None
        layout = Layout.from_json(arrays["layout"].tobytes().decode())
        large = {name: x.astype(object) if x.dtype.kind == "U" else x for name, x in _part(arrays, "arrays/").items()}
        key = str(arrays.get("key", layout.attributes["fingerprint"]))
        return Header(replace(layout, arrays=large), key, json.loads(str(arrays.get("builds_on", "[]"))))

    def describe(self, header: Header) -> None:
        arrays = {
            "layout": np.frombuffer(header.layout.to_json().encode(), np.uint8),
            "key": np.array(header.key),
            "builds_on": np.array(json.dumps(header.builds_on)),
        }
        arrays |= {
            f"arrays/{name}": x.astype(str) if x.dtype == object else x for name, x in header.layout.arrays.items()
        }
        _write(self.header_file, arrays, sync=True)

    def save(self, block: Block, key: str) -> None:
        """A block takes the place of its earlier self. Only then, or part-way, is it worth waiting for the disk."""
        runs = hashlib.sha256(block.cells.tobytes() + block.seeds.tobytes()).hexdigest()[:20]
        path = self.folder / f"block{self._suffix}-{runs}.npz"
        arrays = {"fingerprint": np.array(key), "cells": block.cells, "seeds": block.seeds}
        arrays |= {f"variables/{name}": values for name, values in block.variables.items()}
        arrays |= {f"state/{name}": values for name, values in block.state.items()}
        _write(path, arrays, sync=not block.finished or path.exists())

    def blocks(self, key: str, files: Iterable[Path]) -> Iterator[tuple[Path, Block]]:
        """Those of some of its files that have this key, and are not damaged."""
        for file, arrays in self._contents(files):
            if str(arrays["fingerprint"]) == key:
                variables, state = _part(arrays, "variables/"), _part(arrays, "state/")
                yield file, Block(arrays["cells"], arrays["seeds"], variables, state)

    def has_key(self, key: str) -> bool:
        """Whether no block that can be read has another."""
        return all(str(arrays["fingerprint"]) == key for _, arrays in self._contents(self.files()))

    def _contents(self, files: Iterable[Path]) -> Iterator[tuple[Path, dict[str, np.ndarray]]]:
        for file in files:
            if file not in self._damaged and (arrays := _read(file)):
                yield file, arrays
            else:
                self._damaged.add(file)  # and named once

    def remove(self) -> None:
        for file in [*self.files(), self.header_file]:
            file.unlink(missing_ok=True)


class Progress:
    """It may hold several attempts, since nothing old is removed until the result that replaces it is whole."""

    def __init__(self, out: Path) -> None:
        self.out, self.folder = out, out.with_name(f"{out.name}.partial")

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other processes out. The folder is left only if it holds blocks."""
        with writing(self.folder):
            make_folder_beside(self.out, self.folder)
        try:
            with locked(self.folder, self.out, is_last=lambda: not self.files()):
                try:
                    for draft in self.folder.glob("*.draft"):
                        draft.unlink()
                    yield
                finally:
                    with contextlib.suppress(OSError):
                        for attempt in self.attempts():
                            if not attempt.files():
                                attempt.remove()
        finally:
            with contextlib.suppress(OSError):
                self.folder.rmdir()

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("block-*.npz"))

    def attempts(self) -> list[Attempt]:
        """The one that was worked on last comes first."""
        written: dict[str, int] = {}
        for file in self.folder.glob("*.npz"):
            match file.stem.split("-"):
                case ["layout", name] | ["block", name, _]:
                    pass
                case ["layout"] | ["block", _]:
                    name = ""
                case _:
                    continue
            with contextlib.suppress(FileNotFoundError):  # its sweep has just ended
                written[name] = max(written.get(name, 0), file.stat().st_mtime_ns)
        return [Attempt(self.folder, name) for name in sorted(written, key=written.__getitem__, reverse=True)]

    def new_attempt(self) -> Attempt:
        return Attempt(self.folder, secrets.token_hex(4))


def _part(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}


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
