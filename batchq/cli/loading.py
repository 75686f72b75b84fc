"""Worlds that the command line reads: from Gymnasium, a table, arrays or a map."""

import inspect
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from batchq import worlds
from batchq.api.errors import BatchqError, unknown
from batchq.api.fields import Axis
from batchq.cli.catalogue import bare
from batchq.cli.values import Repeated, parse
from batchq.worlds.importers.text import WORKBOOKS

_KINDS = "a table (.csv, .tsv), arrays (.npz), a map (.txt, .map), an experiment (.toml), and file.py:Class"


def load_world(table: dict[str, Any], folder: Path) -> Any:
    """The world that a table's `name` points to, with the rest as its options. None if the name is a class's."""
    name, options = str(table.get("name")), {key: x for key, x in table.items() if key != "name"}
    if name.lower().startswith(("gymnasium:", "gym:")):
        options = {key.replace("-", "_"): _value(key, x) for key, x in options.items()}
        return worlds.from_gymnasium(name.partition(":")[2], **options)
    path = folder / Path(name).expanduser()
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv", *WORKBOOKS):
        return _call(worlds.from_csv, [path], options, as_typed=("start", "columns"))
    if suffix in (".txt", ".map"):
        return _call(worlds.from_map, [path], options)
    if suffix == ".npz":
        return _call(worlds.from_arrays, [], _arrays(path) | options)
    if ".py" not in name and (suffix[1:].isalnum() or (path.is_file() and "/" in name)):
        raise BatchqError(f"{name} is a kind of file that batchq does not read. It reads {_KINDS}")
    return None


def _value(name: str, value: Any) -> Any:
    if isinstance(value, Repeated):
        return value.parsed(name)
    if isinstance(value, dict) and value.keys() == {"axis", "values"}:
        return Axis(value["axis"], value["values"])
    if isinstance(value, dict):
        return {key: _value(key, item) for key, item in value.items()}
    return parse(name, value) if isinstance(value, str) else value


def _call(reader: Any, given: list[Any], options: dict[str, Any], as_typed: tuple[str, ...] = ()) -> Any:
    """The options `as_typed` are names, which are not read as numbers or lists."""
    known, keywords = {bare(name): name for name in list(inspect.signature(reader).parameters)[len(given) :]}, {}
    for key, value in options.items():
        if bare(key) not in known:
            raise unknown("option of this world", key, known.values())
        name = known[bare(key)]
        is_a_name = name in as_typed and not (isinstance(value, str) and value.lstrip().startswith("{"))
        if is_a_name and isinstance(value, Repeated):
            raise BatchqError(f"{name} is given twice, and cannot be swept")
        keywords[name] = value if is_a_name else _value(name, value)
    if isinstance(columns := keywords.get("columns"), dict):
        keywords["columns"] = {role: None if str(x).lower() == "none" else x for role, x in columns.items()}
    return reader(*given, **keywords)


def _arrays(path: Path) -> dict[str, Any]:
    try:
        with np.load(path) as file:
            arrays = {name.upper() if len(name) == 1 else name: file[name] for name in file}
    except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise BatchqError(f"cannot read {path} as NumPy's savez writes it: {error}") from None
    if not {"P", "R"} <= arrays.keys():
        raise BatchqError(f"{path} must hold arrays called P and R, and has {', '.join(arrays) or 'none'}")
    return {name: array.item() if array.ndim == 0 else array for name, array in arrays.items()}
