"""The experiment that a result describes. Reading one never imports anything."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from batchq.core.component import Component
from batchq.core.errors import BatchqError
from batchq.core.fields import Axis
from batchq.store import describe
from batchq.store.cells import flat
from batchq.worlds import WithMemory


def experiment(result: xr.Dataset) -> dict[str, Any]:
    return describe.parsed(result.attrs.get("experiment", "{}"))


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


def rebuilt(described: Any, built_in_only: bool = False, cls: type[Component] | None = None) -> Any:
    """A described value. Its classes must be built in, or ones that this program has defined already."""
    if isinstance(described, list):
        return tuple(rebuilt(item, built_in_only) for item in described)
    if not isinstance(described, dict):
        return described
    if "class" in described:
        if cls and described["class"].endswith(".memory:WithMemory") and cls.__name__ != "WithMemory":
            return WithMemory(rebuilt(described["fields"]["world"], cls=cls), rebuilt(described["fields"]["bits"]))
        cls = cls or _known(described["class"], built_in_only)
        return cls(**{name: rebuilt(value, built_in_only) for name, value in described["fields"].items()})
    if "axis" in described:
        return Axis(described["axis"], rebuilt(described["values"], built_in_only))
    if "array" in described:
        return np.array(described["array"], described["dtype"])
    if "range" in described:
        return range(*described["range"])
    if "dict" in described:
        return {key: rebuilt(value, built_in_only) for key, value in described["dict"].items()}
    raise BatchqError(f"the result cannot hold the value {described.get('repr')}")


def _known(name: str, built_in_only: bool) -> type[Component]:
    def descendants(cls: type[Component]) -> Iterator[type[Component]]:
        for child in cls.__subclasses__():
            yield child
            yield from descendants(child)

    found = [cls for cls in descendants(Component) if f"{cls.__module__}:{cls.__qualname__}" == name]
    if not found or (built_in_only and not name.startswith("batchq.")):
        raise BatchqError(f"{name} is not defined here, and batchq never imports what a file names")
    return found[-1]


def single_world(result: xr.Dataset, built_in_only: bool = False) -> Any:
    """The result's world, if it is the same in every cell, and built in or defined by this program. Otherwise None."""
    try:
        described = experiment(result).get("world")
        if world_settings(result) or not described:
            return None
        return in_cell(rebuilt(described, built_in_only), "world", result)
    except BatchqError:
        return None


def world_cells(result: xr.Dataset) -> xr.DataArray:
    """An entry for each of the result's worlds."""
    cells = xr.DataArray(0)
    for name in world_settings(result):
        cells = cells + xr.zeros_like(result[name], int)
    return cells
