"""The experiment that a result describes. Reading one never imports anything."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from batchq.core.component import Component, is_built_in
from batchq.core.errors import BatchqError
from batchq.core.fields import Axis
from batchq.store import arrays, describe
from batchq.store.cells import flat
from batchq.worlds import WithMemory


def experiment(result: xr.Dataset) -> dict[str, Any]:
    return describe.parsed(result.attrs.get("experiment", "{}"))


def window_bounds(result: xr.Dataset, unit: str) -> tuple[np.ndarray, np.ndarray, bool]:
    """Where the selected windows start and end, and whether they are all that the sweep had."""
    ends = np.atleast_1d(result[unit].values)
    all_ends = np.union1d(experiment(result).get("windows", ends), ends)
    return np.append(0, all_ends)[np.searchsorted(all_ends, ends)], ends, ends.size == all_ends.size


def swept(described: dict[str, Any], prefix: str = "") -> list[str]:
    """The names of a described component's swept fields."""
    names: list[str] = []
    for name, value in described.get("fields", {}).items():
        if isinstance(value, dict):
            names += [prefix + name] if "axis" in value else swept(value, f"{prefix}{name}_")
    return names


def coordinate(data: xr.Dataset | xr.DataArray, owner: str, field: str) -> xr.DataArray | None:
    """The coordinate of a swept field of the "world" or the "learner"."""
    return next((data[name] for name in (f"{owner}_{field}", field) if name in data.coords), None)


def world_settings(result: xr.Dataset) -> list[str]:
    """The coordinates along which the world itself differs."""
    found = (coordinate(result, "world", name) for name in swept(experiment(result).get("world", {})))
    return [str(c.name) for c in found if c is not None and c.size > 1]


def learner_field(result: xr.Dataset, cells: xr.DataArray, field: str) -> xr.DataArray:
    """A float field of each cell's learner, whether or not it was swept. NaN where the learner lacks it."""
    described = experiment(result).get("learner", {})
    labels = flat(cells["learner"], cells) if "learner" in cells.coords else np.full(cells.size, None)
    values = np.full(cells.size, np.nan)
    for label in set(labels.tolist()):
        value = learner_of(described, label).get("fields", {}).get(field)
        if isinstance(value, dict) and (swept_over := coordinate(cells, "learner", field)) is not None:
            values[labels == label] = flat(swept_over, cells)[labels == label]
        elif isinstance(value, int | float):
            values[labels == label] = value
    return cells.copy(data=values.reshape(cells.shape))


def value_of(label: Any, axis: Axis, name: str) -> Any:
    """The value of an axis that a coordinate's label stands for."""
    for value in axis.values:
        if value == label or str(value) == label:
            return value
    raise BatchqError(f"{name} is a list, but not the one that the result was swept over")


def in_cell(component: Any, owner: str, cell: xr.Dataset) -> Any:
    """A component with one value for each of its lists: that of a result's single cell."""
    values = {}
    for path, axis in component.axes().items():
        label = coordinate(cell, owner, "_".join(path))
        values[path] = value_of(None if label is None else label.item(), axis, f"the {owner}'s {'.'.join(path)}")
    return component.at(values)


def learner_of(described: dict[str, Any], label: Any) -> dict[str, Any]:
    return described["dict"].get(label, {}) if "dict" in described else described


def rebuilt(described: Any, result: xr.Dataset, built_in_only: bool = False, cls: type[Component] | None = None) -> Any:
    """A value that a result describes. Its classes must be built in, or ones that this program has defined already.

    `cls` takes the place of a described component's class, or of that of the world inside a `WithMemory`.
    """

    def part(item: Any) -> Any:
        return rebuilt(item, result, built_in_only)

    match described:
        case {"class": str(name), "fields": fields}:
            if cls and cls is not WithMemory and _is_built_in(name) and class_name(name) == "WithMemory":
                return WithMemory(rebuilt(fields["world"], result, cls=cls), part(fields["bits"]))
            cls = cls or _known(name, built_in_only)
            return cls(**{field: part(value) for field, value in fields.items()})
        case {"axis": name, "values": values}:
            return Axis(name, part(values))
        case {"array": items, "dtype": dtype}:
            return np.array(items, dtype)
        case {"variable": _}:
            return arrays.value(described, result)
        case {"range": bounds}:
            return range(*bounds)
        case {"dict": items}:
            return {key: part(value) for key, value in items.items()}
        case dict():
            raise BatchqError(f"the result cannot hold the value {described.get('repr')}")
        case list():
            return tuple(map(part, described))
    return described


def component(owner: str, given: Any, described: dict[str, Any], result: xr.Dataset) -> Any:
    """A result's "world" or "learner". The user may have `given` it, or its class."""
    if isinstance(given, Component):
        return given
    if given is not None and not isinstance(given, type):
        raise BatchqError(f"{owner} must be a {owner} or its class, got {given!r}")
    try:
        return rebuilt(described, result, cls=given)
    except BatchqError as error:
        hint = f"Pass it as {owner}= (--{owner} file.py:Class on the command line)"
        raise BatchqError(f"cannot rebuild the {owner}: {error}. {hint}") from None


def class_name(qualified: str) -> str:
    return qualified.replace(":", ".").rpartition(".")[2]


def _is_built_in(qualified: str) -> bool:
    return qualified.startswith("batchq.")


def _known(name: str, built_in_only: bool) -> type[Component]:
    """A built-in class is known by its name alone, whatever module it is in by now."""

    def descendants(cls: type[Component]) -> Iterator[type[Component]]:
        for child in cls.__subclasses__():
            yield child
            yield from descendants(child)

    if _is_built_in(name):
        found = [cls for cls in descendants(Component) if is_built_in(cls) and cls.__name__ == class_name(name)]
    else:
        found = [cls for cls in descendants(Component) if describe.qualified(cls) == name and not built_in_only]
    if not found:
        raise BatchqError(f"{name} is not defined here, and batchq never imports what a file names")
    return found[-1]


def single_world(result: xr.Dataset, built_in_only: bool = False) -> Any:
    """The result's world, if it is the same in every cell, and built in or defined by this program. Otherwise None."""
    try:
        described = experiment(result).get("world")
        if world_settings(result) or not described:
            return None
        return in_cell(rebuilt(described, result, built_in_only), "world", result)
    except BatchqError:
        return None


def world_cells(result: xr.Dataset) -> xr.DataArray:
    """An entry for each of the result's worlds."""
    cells = xr.DataArray(0)
    for name in world_settings(result):
        cells = cells + xr.zeros_like(result[name], int)
    return cells
