"""The world, the learner and the windows at a result's cells, going by its experiment."""

from typing import Any

import numpy as np
import xarray as xr

from batchq.api.component import Component
from batchq.api.errors import BatchqError
from batchq.api.fields import Axis
from batchq.store.cells import broadcast_flat
from batchq.store.description import Described, rebuild
from batchq.store.experiment import Experiment


def window_bounds(result: xr.Dataset, unit: str) -> tuple[np.ndarray, np.ndarray, bool]:
    """Where the selected windows start and end, and whether they are all that the sweep had."""
    ends = np.atleast_1d(result[unit].values)
    all_ends = np.union1d(Experiment.of(result.attrs).windows or ends, ends)
    starts = np.append(0, all_ends)[np.searchsorted(all_ends, ends)]
    return starts, ends, ends.size == all_ends.size


def coordinate(data: xr.Dataset | xr.DataArray, role: str, field: str) -> xr.DataArray | None:
    """The coordinate of a swept field of the "world" or the "learner"."""
    return next((data[name] for name in (f"{role}_{field}", field) if name in data.coords), None)


def world_settings(result: xr.Dataset) -> list[str]:
    """The coordinates along which the world itself differs."""
    found = (coordinate(result, "world", field) for field in Experiment.of(result.attrs).swept_world_fields)
    return [str(values.name) for values in found if values is not None and values.size > 1]


def world_cells(result: xr.Dataset) -> xr.DataArray:
    """An entry for each of the result's worlds."""
    cells = xr.DataArray(0)
    for name in world_settings(result):
        cells = cells + xr.zeros_like(result[name], int)
    return cells


def learner_field(result: xr.Dataset, cells: xr.DataArray, field: str) -> xr.DataArray:
    """A float field of each cell's learner, whether or not it was swept. NaN where the learner lacks it."""
    experiment = Experiment.of(result.attrs)
    labels = broadcast_flat(cells["learner"], cells) if "learner" in cells.coords else np.full(cells.size, None)
    swept_over = coordinate(cells, "learner", field)
    values = np.full(cells.size, np.nan)
    for label in set(labels.tolist()):
        value = experiment.learner_fields(label).get(field)
        if isinstance(value, dict) and swept_over is not None:
            values[labels == label] = broadcast_flat(swept_over, cells)[labels == label]
        elif isinstance(value, int | float):
            values[labels == label] = value
    return cells.copy(data=values.reshape(cells.shape))


def component(role: str, given: Any, described: Described, result: xr.Dataset) -> Any:
    """A result's "world" or "learner". The user may have `given` it, or its class."""
    if isinstance(given, Component):
        return given
    if given is not None and not isinstance(given, type):
        raise BatchqError(f"{role} must be a {role} or its class, got {given!r}")
    try:
        return rebuild(described, result, cls=given)
    except BatchqError as error:
        hint = f"Pass it as {role}= (--{role} file.py:Class on the command line)"
        raise BatchqError(f"cannot rebuild the {role}: {error}. {hint}") from None


def single_world(result: xr.Dataset, built_in_only: bool = False) -> Any:
    """The result's world, if it is the same in every cell, and built in or defined by this program. Otherwise None."""
    described = Experiment.of(result.attrs).world
    if not described or world_settings(result):
        return None
    try:
        return in_cell(rebuild(described, result, built_in_only), "world", result)
    except BatchqError:
        return None


def in_cell(component: Any, role: str, cell: xr.Dataset) -> Any:
    """A component with one value for each of its lists: that of a result's single cell."""
    values = {}
    for path, axis in component.axes().items():
        label = coordinate(cell, role, "_".join(path))
        values[path] = value_of(None if label is None else label.item(), axis, f"the {role}'s {'.'.join(path)}")
    return component.at(values)


def value_of(label: Any, axis: Axis, name: str) -> Any:
    """The value of an axis that a coordinate's label stands for."""
    for value in axis.values:
        if value == label or str(value) == label:
            return value
    raise BatchqError(f"{name} is a list, but not the one that the result was swept over")
