"""Worlds that the command line reads: from Gymnasium, a table, arrays or a map."""

import inspect
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from batchq import worlds
from batchq.cli.values import parse
from batchq.core.errors import BatchqError, unknown
from batchq.core.files import read_text


def load_world(table: dict[str, Any], folder: Path) -> Any:
    """The world that a table's `name` points to, with the rest as its options. None if the name is a class's."""
    name = str(table.get("name"))
    options = {key: parse(key, x) if isinstance(x, str) else x for key, x in table.items() if key != "name"}
    if name.lower().startswith("gymnasium:"):
        return worlds.from_gymnasium(name.partition(":")[2], **options)
    path = folder / Path(name).expanduser()
    match path.suffix.lower():
        case ".csv" | ".tsv":
            return _call(worlds.from_csv, path, **options | {key: table[key] for key in table.keys() & {"start"}})
        case ".txt" | ".map":
            return _call(worlds.from_map, read_text(path, 2**23), **options)
        case ".npz":
            return _call(worlds.from_arrays, **_arrays(path) | options)
    return None


def _call(reader: Any, /, *given: Any, **options: Any) -> Any:
    known = list(inspect.signature(reader).parameters)[len(given) :]
    for name in options.keys() - set(known):
        raise unknown("option of this world", name, known)
    return reader(*given, **options)


def _arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path) as file:
            arrays = {name.upper() if len(name) == 1 else name: file[name] for name in file}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise BatchqError(f"cannot read {path} as NumPy's savez writes it: {error}") from None
    if not {"P", "R"} <= arrays.keys():
        raise BatchqError(f"{path} must hold arrays called P and R, and has {', '.join(arrays) or 'none'}")
    return {name: array.item() if array.ndim == 0 else array for name, array in arrays.items()}
