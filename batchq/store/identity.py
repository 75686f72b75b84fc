"""Whether two sets of runs belong to one experiment, and may share a result."""

import json
import re
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from batchq.store.layout import Layout

_SEPARATORS = {"engine": ", ", "engine_reason": "; ", "device": ", "}


def difference(there: Layout, here: Layout) -> str | None:
    """The first thing, apart from their seeds, that tells two results apart."""
    described, versions = (
        [json.loads(x.attributes.get(key, "{}")) for x in (there, here)] for key in ("experiment", "versions")
    )
    for experiment in described:
        experiment.pop("seeds", None)
    if found := _first_difference(*described):
        return found
    if list(there.grid.items()) != list(here.grid.items()):
        return f"its grid is {there.grid}, not {here.grid}"
    if not there.frame().drop_vars("seed").equals(here.frame().drop_vars("seed")):
        return "its coordinates differ"
    shapes = [{name: (c.sizes, np.dtype(c.dtype)) for name, c in x.columns.items()} for x in (there, here)]
    if odd := [name for name in shapes[0] | shapes[1] if shapes[0].get(name) != shapes[1].get(name)]:
        return f"the variable {odd[0]} differs in shape or type, or only one of the two has it"

    prints = [x.attributes.get("fingerprint") for x in (there, here)]
    if None in prints:
        return (
            None
            if _only_built_ins(described[0])
            else "without a fingerprint, there is no telling that your own code is unchanged"
        )
    if prints[0] == prints[1]:
        return None
    causes = "a world, learner or recorder has been edited"
    for package in ("jax", "batchq"):
        if (old := versions[0].get(package)) != (new := versions[1].get(package)):
            causes = f"it was traced with {package} {old}, not {new}, or {causes}"
    return f"the code differs: {causes}"


def _first_difference(there: Any, here: Any, name: str = "") -> str | None:
    if isinstance(there, dict) and isinstance(here, dict) and there.keys() == here.keys():
        found = (_first_difference(_bare(key, there[key]), _bare(key, here[key]), _joined(name, key)) for key in there)
        return next(filter(None, found), None)
    if isinstance(there, dict) and isinstance(here, dict) and there.get("class") != here.get("class"):
        there, here = (_bare("class", x.get("class", "a list")) for x in (there, here))
    if there == here or json.dumps(there) == json.dumps(here):  # NaN is not equal to itself
        return None
    if isinstance(there, list) and isinstance(here, list) and len(there) == len(here) and isinstance(there[0], dict):
        return next(filter(None, map(_first_difference, there, here, [name] * len(here))), None)
    shown = [reprlib.repr(x.get("values", x) if isinstance(x, dict) else x) for x in (there, here)]
    return f"its {name} is {shown[0]}, not {shown[1]}" if shown[0] != shown[1] else f"its {name} differs"


def _bare(key: str, value: Any) -> Any:
    """Without what depends on how a program was started: where a class was defined, and an object's address."""
    if key == "class" and isinstance(value, str):
        return re.split("[:.]", value)[-1]
    return re.sub(r" at 0x[0-9a-fA-F]+", "", value) if key == "repr" and isinstance(value, str) else value


def _joined(name: str, key: str) -> str:
    return name if key in ("class", "fields", "values", "array", "dict", "repr") else f"{name}.{key}".lstrip(".")


def _only_built_ins(experiment: dict[str, Any]) -> bool:
    """Then the description says all that there is to say."""
    modules = re.findall(r'"class": "([^.:]*)', json.dumps(experiment))
    return set(modules) == {"batchq"} and set(experiment["record"]) <= {"visits"}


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
