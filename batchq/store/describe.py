"""An experiment as JSON, for a result's attributes."""

import importlib.metadata
import json
import platform
from typing import Any

import numpy as np

from batchq.core.component import Component
from batchq.core.fields import Axis


def experiment(**parts: Any) -> str:
    return json.dumps({name: plain(part) for name, part in parts.items()})


def versions() -> str:
    packages = {name: importlib.metadata.version(name) for name in ("batchq", "jax", "jaxlib", "numpy", "xarray")}
    return json.dumps(packages | {"python": platform.python_version()})


def plain(value: Any) -> Any:
    """A value in JSON's own types. Those that JSON lacks are tagged by their first key."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: plain(item) for key, item in value.items()}}
    if isinstance(value, Component):
        fields = {name: plain(setting) for name, setting in value.settings().items()}
        return {"class": f"{type(value).__module__}:{type(value).__qualname__}", "fields": fields}
    if isinstance(value, Axis):
        return {"axis": value.name, "values": plain(value.values)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"array": value.tolist(), "dtype": value.dtype.name}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if isinstance(value, set | frozenset):  # whose order changes from process to process
        return {"repr": f"{{{', '.join(sorted(map(repr, value)))}}}"}
    return {"repr": repr(value)}
