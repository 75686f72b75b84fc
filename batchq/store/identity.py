"""Whether two sets of runs belong to one experiment, and may share a result."""

import json
import re
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from batchq.core.fingerprints import without_addresses
from batchq.store.labels import NAMES
from batchq.store.layout import Layout

_SEPARATORS = {"engine": ", ", "engine_reason": "; ", "device": ", "}


def difference(there: Layout, here: Layout) -> str | None:
    """The first thing, apart from their seeds, that tells two results apart."""
    return (
        _in_description(_described(there), _described(here))
        or _in_shape(there, here)
        or _in_code(there.attributes, here.attributes)
    )


def _described(layout: Layout) -> dict[str, Any]:
    experiment = json.loads(layout.attributes.get("experiment", "{}"))
    return {name: _bare(part) for name, part in experiment.items() if name != "seeds"}


def _bare(value: Any) -> Any:
    """A described value, without where it came from: a class's module, a table's file, an object's address."""
    match value:
        case {"class": str(name), "fields": dict(fields)}:
            if name.startswith("batchq.worlds."):
                for field in ("origin", "starts_anywhere", "endings"):  # which change no run
                    fields.pop(field, None)
            return {"class": re.split("[:.]", name)[-1]} | {field: _bare(item) for field, item in fields.items()}
        case {"dict": dict(items)}:
            return {"labels": _bare(list(items))} | {str(at): _bare(item) for at, item in enumerate(items.values())}
        case {"array": content}:
            return content
        case {"values": content} | {"repr": content}:
            return _bare(content)
        case list():
            return list(map(_bare, value))
        case str():
            return without_addresses(value)
    return value


def _in_description(there: Any, here: Any, name: str = "") -> str | None:
    if isinstance(there, dict) and isinstance(here, dict):
        parts = (_in_description(there.get(key), here.get(key), f"{name}.{key}") for key in there | here)
        return next(filter(None, parts), None)
    if there == here or json.dumps(there) == json.dumps(here):  # NaN is not equal to itself
        return None
    name, old, new = name.removesuffix(".class").lstrip("."), reprlib.repr(there), reprlib.repr(here)
    return f"its {name} is {old}, not {new}" if old != new else f"its {name} differs"


def _in_shape(there: Layout, here: Layout) -> str | None:
    if list(there.grid.items()) != list(here.grid.items()):
        return f"its grid is {there.grid}, not {here.grid}"

    def parts(layout: Layout) -> dict[str, Any]:
        labels = {name: (c[0], without_addresses(str(c[1].tolist()))) for name, c in layout.coordinates.items()}
        labels = {name: x for name, x in labels.items() if NAMES.get(name) != x[0]}  # an older file lacks them
        return labels | {name: (column.sizes, np.dtype(column.dtype)) for name, column in layout.columns.items()}

    old, new = parts(there), parts(here)
    return next((f"its {name} differs" for name in old | new if old.get(name) != new.get(name)), None)


def _in_code(there: dict[str, Any], here: dict[str, Any]) -> str | None:
    if "fingerprint" not in there or "fingerprint" not in here:
        if _only_built_ins(there) and _only_built_ins(here):
            return None
        return "without a fingerprint, there is no telling that your own code is unchanged"
    if there["fingerprint"] == here["fingerprint"]:
        return None
    causes = "a world, learner or recorder has been edited"
    old, new = json.loads(there["versions"]), json.loads(here["versions"])
    for package in ("jax", "batchq"):
        if old[package] != new[package]:
            causes = f"it was traced with {package} {old[package]}, not {new[package]}, or {causes}"
    return f"the code differs: {causes}"


def _only_built_ins(attributes: dict[str, Any]) -> bool:
    """Then the description says all that there is to say."""
    experiment = attributes.get("experiment", "")
    packages = set(re.findall(r'"class": "([^.:]*)', experiment))
    return packages == {"batchq"} and set(json.loads(experiment)["record"]) <= {"visits"}


def joined_attributes(sources: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """For a result whose runs come from several. It names every engine and device, and otherwise the last wins."""
    joined: dict[str, Any] = {}
    for attributes in sources:
        lists = {
            key: mark.join(dict.fromkeys(filter(None, f"{joined.get(key, '')}{mark}{attributes[key]}".split(mark))))
            for key, mark in _SEPARATORS.items()
            if key in attributes
        }
        joined |= attributes | lists
    return joined
