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
from batchq.store.arrays import MOST_IN_JSON, Arrays


def experiment(arrays: Arrays, world: Any, learner: Any, **options: Any) -> str:
    """The large arrays go to `arrays`."""
    parts = {name: arrays.taken_from(plain(x), name) for name, x in (("world", world), ("learner", learner))}
    return as_json(parts | {name: plain(option) for name, option in options.items()})


def as_json(described: Any) -> str:
    return json.dumps(described, default=np.ndarray.tolist)


@functools.lru_cache(maxsize=1)
def parsed(experiment: str) -> dict[str, Any]:
    """The latest is kept, since many seeds or windows make it megabytes. Callers must not change it."""
    parts: dict[str, Any] = json.loads(experiment)
    return parts


def tracing_versions() -> str:
    """The releases that may decide how code is traced."""
    return " and ".join(f"{name} {importlib.metadata.version(name)}" for name in ("batchq", "jax"))


def versions() -> str:
    packages = {name: importlib.metadata.version(name) for name in ("batchq", "jax", "jaxlib", "numpy", "xarray")}
    return json.dumps(packages | {"python": platform.python_version()})


def qualified(defined: Any) -> str:
    """A class's or a function's name, as "module:Name"."""
    return f"{defined.__module__}:{defined.__qualname__}"


def plain(value: Any, special: Callable[[Any], Any] = lambda value: None) -> Any:
    """A value in JSON's own types. Those that JSON lacks are tagged by their first key. A large array stays as it is.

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
        return _component(value, special)
    if isinstance(value, Axis):
        return {"axis": value.name, "values": plain(value.values, special)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"array": value if value.size > MOST_IN_JSON else value.tolist(), "dtype": value.dtype.name}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if isinstance(value, set | frozenset):  # whose order changes from process to process
        return {"repr": f"{{{', '.join(sorted(map(repr, value)))}}}"}
    return {"repr": repr(value)}


def _component(component: Component, special: Callable[[Any], Any]) -> dict[str, Any]:
    cls, settings = type(component), component.settings()
    return {
        "class": qualified(cls),
        "fields": {name: plain(setting, special) for name, setting in settings.items()},
        "defaults": [name for name, setting in settings.items() if cls.is_default(name, setting)],
    }
