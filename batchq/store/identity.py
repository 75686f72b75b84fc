"""Whether two sets of runs belong to one experiment, and may share a result.

An experiment is its description and the user's own code. Built-in classes are known by name and revision.
The versions of batchq and JAX are no part of it.
"""

import json
import re
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from batchq.core.fingerprints import digest, without_addresses
from batchq.store import describe
from batchq.store.labels import NAMES
from batchq.store.layout import Layout

PARTS = {"world": "world", "learner": "learner", "record": "recorder"}
_SEPARATORS = {"engine": ", ", "engine_reason": "; ", "device": ", "}
_REMARKS = ("origin", "starts_anywhere", "endings")  # fields of a Tabular that change no run


class Code(NamedTuple):
    """What ran, beside the experiment's description, as a result's attribute `code` has it."""

    digests: dict[str, str | None]
    """For each of `PARTS`. None where all of it is built in."""
    revisions: dict[str, int]
    """Of the built-in classes whose revision is not 1."""
    callbacks: list[str]
    """The parts that call code which no digest can see."""
    traced_with: str | None
    """The releases that made the digests. Under others, the same code may have other digests."""

    @classmethod
    def of(cls, layout: Layout) -> "Code":
        return cls(**json.loads(layout.attributes["code"]))

    def to_json(self) -> str:
        return json.dumps(self._asdict())


class Doubt(NamedTuple):
    """Why digests do not show that two experiments have the same code. Only their runs can."""

    parts: list[str]
    reason: str
    is_edited: bool
    """Whether the code is known to differ. Then a sample of the runs will not do."""


def doubt(there: Code, here: Code) -> Doubt | None:
    differing = [part for part in PARTS if there.digests[part] != here.digests[part]]
    unseen = [part for part in PARTS if part in (*there.callbacks, *here.callbacks)]
    parts = [part for part in PARTS if part in (*differing, *unseen)]
    if revised := other_revision(there.revisions, here.revisions):
        return Doubt(parts, revised, is_edited=True)
    if not parts:
        return None
    if not differing:
        return Doubt(parts, f"its {_named(unseen)} has a callback, whose code cannot be compared", is_edited=False)
    if None in (there.traced_with, here.traced_with):
        return Doubt(parts, "runs of format version 1 do not say enough about their code", is_edited=False)
    if there.traced_with != here.traced_with:
        return Doubt(parts, f"its code was traced with {there.traced_with}, not {here.traced_with}", is_edited=False)
    return Doubt(parts, f"its {_named(differing)} has been edited", is_edited=True)


def other_revision(there: dict[str, int], here: dict[str, int]) -> str | None:
    for name in there | here:
        if (old := there.get(name, 1)) != (new := here.get(name, 1)):
            return f"it was made by revision {old} of {name}, not revision {new} (see the changelog)"
    return None


def _named(parts: list[str]) -> str:
    return " or ".join(PARTS[part] for part in parts)


def fingerprint(experiment: str, code: Code) -> str:
    """Of an experiment, apart from its seeds."""
    described = {name: part for name, part in describe.parsed(experiment).items() if name != "seeds"}
    return digest(json.dumps([_bare(described), code.digests, code.revisions]))


def difference(there: Layout, here: Layout) -> str | None:
    """The first thing, apart from their seeds and their code, that tells two results apart."""
    old, new = (json.loads(layout.attributes["experiment"]) for layout in (there, here))
    return in_parts(old, new, [name for name in old | new if name != "seeds"]) or _in_shape(there, here)


def in_parts(there: Mapping[str, Any], here: Mapping[str, Any], names: Iterable[str]) -> str | None:
    """The first difference in some parts of two described experiments."""
    return _first(_in_description(_bare(there.get(name)), _bare(here.get(name)), name) for name in names)


def _first(differences: Iterable[str | None]) -> str | None:
    return next(filter(None, differences), None)


def _bare(value: Any) -> Any:
    """A described value, without where it came from: a class's module, a table's file, an object's address."""
    match value:
        case {"class": str(qualified), "fields": dict(fields)}:
            name = re.split("[:.]", qualified)[-1]
            ignored = _REMARKS if name == "Tabular" else ()
            fields = {field: _bare(item) for field, item in fields.items() if field not in ignored}
            defaults = [field for field in value.get("defaults", ()) if field in fields]
            return {"class": name, "fields": fields, "defaults": defaults}
        case {"dict": dict(items)}:
            return {"labels": _bare(list(items)), "items": _bare(list(items.values()))}
        case {"variable": str(), "shape": shape, "digest": content}:
            return f"<array {content[:16]} {shape}>"
        case {"array": content} | {"values": content} | {"repr": content}:
            return _bare(content)
        case dict():
            return {key: _bare(item) for key, item in value.items()}
        case list():
            return list(map(_bare, value))
        case str():
            return without_addresses(value)
    return value


def _in_description(there: Any, here: Any, name: str) -> str | None:
    match there, here:
        case {"class": old}, {"class": new}:
            return _in_description(old, new, name) or _in_components(there, here, name)
        case {"labels": old}, {"labels": new}:
            if not _same_labels(old, new):
                return _in_description(old, new, f"{name}.labels")
            items = zip(new, there["items"], here["items"], strict=True)
            return _first(_in_description(first, second, f"{name}[{label!r}]") for label, first, second in items)
        case [dict(), *_], [dict(), *_] if len(there) == len(here):
            pairs = enumerate(zip(there, here, strict=True))
            return _first(_in_description(first, second, f"{name}[{at}]") for at, (first, second) in pairs)
    if there == here or json.dumps(there) == json.dumps(here):  # NaN is not equal to itself
        return None
    old, new = _shown(there), _shown(here)
    return f"its {name} differs" if old == new or "<array" in old + new else f"its {name} is {old}, not {new}"


def _in_components(there: dict[str, Any], here: dict[str, Any], name: str) -> str | None:
    """A field that only one of them has does not count if it is at its default: it was added in between."""
    old, new = there["fields"], here["fields"]
    added = (old.keys() ^ new.keys()) & {*there["defaults"], *here["defaults"]}
    fields = [field for field in old | new if field not in added]
    return _first(_in_description(old.get(field), new.get(field), f"{name}.{field}") for field in fields)


def _shown(bare: Any) -> str:
    return reprlib.repr(bare.get("class", bare.get("labels")) if isinstance(bare, dict) else bare)


def _same_labels(there: list[Any], here: list[Any]) -> bool:
    return len(there) == len(here) and all(map(_same_label, map(str, there), map(str, here)))


def _same_label(there: str, here: str) -> bool:
    """A component may stand as its own label, such as `Sarsa(alpha=0.1, ...)`. That shows fields that were added."""
    there, here = without_addresses(there), without_addresses(here)
    if there == here or not (there.endswith(")") and here.endswith(")")):
        return there == here
    shorter, longer = sorted((re.split(r"[(), ]+", label) for label in (there, here)), key=len)
    remaining = iter(longer)
    return all(word in remaining for word in shorter)


def _in_shape(there: Layout, here: Layout) -> str | None:
    if list(there.grid.items()) != list(here.grid.items()):
        return f"its grid is {there.grid}, not {here.grid}"
    old, new = _coordinates(there), _coordinates(here)
    for name in old | new:
        if not _same_labels(old.get(name, []), new.get(name, [])):
            return f"its {name} differs"
    old, new = _columns(there), _columns(here)
    return _first(f"its {name} differs" for name in old | new if old.get(name) != new.get(name))


def _coordinates(layout: Layout) -> dict[str, Any]:
    """Apart from the names of states and actions, which change no number."""
    return {name: [c[0], *c[1].tolist()] for name, c in layout.coordinates.items() if NAMES.get(name) != c[0]}


def _columns(layout: Layout) -> dict[str, Any]:
    return {name: (column.sizes, np.dtype(column.dtype)) for name, column in layout.columns.items()}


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
