"""A sweep's cells, and the groups of them that share their compiled code."""

import functools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from batchq.api.component import Component, parts_of
from batchq.api.errors import BatchqError
from batchq.api.learner import Learner
from batchq.api.world import World
from batchq.step.program import check_role
from batchq.store.cells import format_params
from batchq.store.layout import Coordinates
from batchq.sweeps.axes import Space, as_coordinate, by_position

MAX_VARIANTS = 1000


@dataclass(frozen=True)
class CellGroup:
    """Cells that differ only in float fields."""

    world: World
    learner: Learner
    """As in the first of the cells, like `world`."""
    cells: np.ndarray
    """Flat indices into the grid."""
    leaves: list[Any]
    """Of (world, learner). A float field has a value for each cell; an array field is as it was given."""
    shared: list[bool]
    """Which of the leaves are array fields."""

    def at(self, index: int) -> tuple[World, Learner]:
        """One of the cells."""
        leaves = [x if shared else float(x[index]) for x, shared in zip(self.leaves, self.shared, strict=True)]
        return jax.tree.unflatten(jax.tree.structure((self.world, self.learner)), leaves)


class Grid:
    """The world's dimensions, then the learners'. Nothing the size of the grid is built until it is asked for."""

    def __init__(self, world: World, learner: Any, taken: Collection[str]) -> None:
        """`learner` is one, a list or a dict. `taken` are the names that a swept field cannot have."""
        check_role(world, World)
        is_several = isinstance(learner, Mapping | list | tuple)
        self.world = world
        self.learners = _labelled(learner if is_several else [learner])
        self.learner = self.learners if is_several else learner
        """As a result describes it."""
        self._spaces = [Space(world, one, [*taken, "learner"]) for one in self.learners.values()]

        first = self._spaces[0]
        self._world_dims = list(dict.fromkeys(field.dim for field in first.fields_of("world")))
        world_cells = math.prod(first.sizes[dim] for dim in self._world_dims)
        self._learner_cells = [space.size // world_cells for space in self._spaces]
        self.size = world_cells * sum(self._learner_cells)

        self.sizes = {dim: first.sizes[dim] for dim in self._world_dims}
        self._have_same_axes = all(set(space.fields) == set(first.fields) for space in self._spaces)
        if self._have_same_axes:
            for space in self._spaces:
                space.sizes = first.sizes  # so that their dimensions are in one order
            if is_several:
                self.sizes["learner"] = len(self.learners)
            self.sizes |= first.sizes
        elif "config" in self.sizes:
            raise BatchqError("learners with different grids make a 'config' dimension: rename the world's Axis")
        else:
            self.sizes["config"] = sum(self._learner_cells)

    def __getstate__(self) -> dict[str, Any]:
        """A worker makes its own `groups`, which can be large."""
        return {name: value for name, value in vars(self).items() if name != "groups"}

    def coordinates(self) -> Coordinates:
        coordinates = self._spaces[0].coordinates()
        labels = as_coordinate(list(self.learners))
        if self._have_same_axes:
            if "learner" in self.sizes:
                coordinates["learner"] = "learner", labels
            return coordinates

        of_world = [*self._world_dims, *(field.name for field in self._spaces[0].fields_of("world"))]
        coordinates = {name: coordinate for name, coordinate in coordinates.items() if name in of_world}
        coordinates["config"] = by_position("config", self.sizes["config"])
        coordinates["learner"] = "config", np.repeat(labels, self._learner_cells)
        return coordinates | {name: ("config", values) for name, values in self._configurations()}

    def _configurations(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each hyperparameter that some learner sweeps, along the flat `config` dimension."""
        fields = [field for space in self._spaces for field in space.fields_of("learner")]
        for field in fields:
            if field.dim in self._world_dims:
                raise BatchqError(f"{field} is zipped with a field of the world, so all learners must share it")
        for name, path in {field.name: field.path for field in fields}.items():
            values: list[Any] = []
            for space, learner, count in zip(self._spaces, self.learners.values(), self._learner_cells, strict=True):
                if swept := next((field for field in space.fields if field.path == path), None):
                    values += [swept.values[position] for position in space.positions(swept, np.arange(count))]
                else:
                    values += [_look_up(learner, path[1:])] * count
            if None in values and all(value is None or type(value) in (int, float) for value in values):
                values = [math.nan if value is None else float(value) for value in values]
            yield name, as_coordinate(values)

    def label(self, cell: int) -> str:
        """A cell in words, as `alpha=0.1, epsilon=0.05`."""
        place = dict(zip(self.sizes, np.unravel_index(cell, tuple(self.sizes.values())), strict=True))
        settings = {}
        for name, (dim, values, *is_a_position) in self.coordinates().items():
            value = values[place[dim]]
            if not is_a_position and value == value:  # NaN stands for a field that the cell's learner lacks
                settings[name] = value
        return format_params(settings)

    @functools.cached_property
    def groups(self) -> list[CellGroup]:
        groups = []
        cells_a_world, offset = sum(self._learner_cells), 0
        for space, learner, count in zip(self._spaces, self.learners.values(), self._learner_cells, strict=True):
            for in_space in _by_static_fields(space):
                world_number, learner_number = np.divmod(in_space, count)
                in_grid = world_number * cells_a_world + offset + learner_number
                groups.append(_cell_group(space, {"world": self.world, "learner": learner}, in_space, in_grid))
            offset += count
        return groups


def _labelled(learners: Any) -> dict[str, Learner]:
    if not learners:
        raise BatchqError("learner is empty: give at least one")
    for learner in learners.values() if isinstance(learners, Mapping) else learners:
        check_role(learner, Learner)
    if isinstance(learners, Mapping):
        labels = [str(label) for label in learners]
        learners = list(learners.values())
    else:
        of_class = Counter(type(learner).__name__ for learner in learners)
        labels = [type(one).__name__ if of_class[type(one).__name__] == 1 else repr(one) for one in learners]
    for label, count in Counter(labels).items():
        if count > 1:
            raise BatchqError(f"learner has {label} {count} times: tell them apart with a {{label: learner}} dict")
    return dict(zip(labels, learners, strict=True))


def _by_static_fields(space: Space) -> list[np.ndarray]:
    """A space's cells, grouped by the values of its static fields."""
    cells = np.arange(space.size)
    group = np.zeros(space.size, int)
    static = [field for field in space.fields if not field.traced]
    for field in static:
        numbers: dict[Any, int] = {}
        value_numbers = np.array([numbers.setdefault(value, len(numbers)) for value in field.values])
        _, group = np.unique(group * len(numbers) + value_numbers[space.positions(field, cells)], return_inverse=True)
    if group.max() >= MAX_VARIANTS:
        raise BatchqError(
            f"{' and '.join(field.name for field in static)} would need {group.max() + 1:,} compilations, one "
            f"for each value, and the limit is {MAX_VARIANTS:,}. Only float fields share one"
        )
    return [cells[group == index] for index in range(group.max() + 1)]


def _cell_group(space: Space, roles: dict[str, Any], in_space: np.ndarray, in_grid: np.ndarray) -> CellGroup:
    """`roles` are the world and the learner, with their lists."""
    positions = [(field, space.positions(field, in_space)) for field in space.fields]

    def at(index: int, role: str) -> Any:
        own = [(field, where) for field, where in positions if field.path[0] == role]
        return roles[role].at({field.path[1:]: field.values[where[index]] for field, where in own})

    for role, component in roles.items():
        if component.axes() and any(hasattr(part, "__post_init__") for part in parts_of(component)):
            for index in range(1, in_space.size):
                at(index, role)  # which lets it check each cell

    first = {role: at(0, role) for role in roles}
    swept = {field.path: np.array(field.values)[where] for field, where in positions if field.traced}
    leaves, shared = [], []
    for role, component in first.items():
        for keys, leaf in jax.tree.leaves_with_path(component):
            path = (role, *(key.name for key in keys))
            is_float = isinstance(leaf, float)
            leaves.append(swept.get(path, np.full(in_space.size, leaf) if is_float else leaf))
            shared.append(not is_float)
    return CellGroup(first["world"], first["learner"], in_grid, leaves, shared)


def _look_up(value: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        value = value.settings().get(name) if isinstance(value, Component) else None
    return value
