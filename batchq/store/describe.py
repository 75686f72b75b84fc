"""An experiment as JSON, for a result's attributes."""

import functools
import importlib.metadata
import json
import platform
from collections.abc import Callable
from typing import Any

import numpy as np

from batchq.core.component import Component
from batchq.core.fields import Axis


def experiment(**parts: Any) -> str:
    return json.dumps({name: plain(part) for name, part in parts.items()})


@functools.lru_cache(maxsize=1)
def parsed(experiment: str) -> dict[str, Any]:
    """The latest is kept, since a large table makes it many megabytes. Callers must not change it."""
    parts: dict[str, Any] = json.loads(experiment)
    return parts


def versions() -> str:
    packages = {name: importlib.metadata.version(name) for name in ("batchq", "jax", "jaxlib", "numpy", "xarray")}
    return json.dumps(packages | {"python": platform.python_version()})


def qualified(defined: Any) -> str:
    """A class's or a function's name, as "module:Name"."""
    return f"{defined.__module__}:{defined.__qualname__}"


def plain(value: Any, special: Callable[[Any], Any] = lambda value: None) -> Any:
    """A value in JSON's own types. Those that JSON lacks are tagged by their first key.

    `special(part)` may describe any part in its own way, or give None.
    """
    if (described := special(value)) is not None:
        return described
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [plain(item, special) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: plain(item, special) for key, item in value.items()}}
    if isinstance(value, Component):
        fields = {name: plain(setting, special) for name, setting in value.settings().items()}
        return {"class": qualified(type(value)), "fields": fields}
    if isinstance(value, Axis):
        return {"axis": value.name, "values": plain(value.values, special)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"array": value.tolist(), "dtype": value.dtype.name}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if isinstance(value, set | frozenset):  # whose order changes from process to process
        return {"repr": f"{{{', '.join(sorted(map(repr, value)))}}}"}
    return {"repr": repr(value)}
