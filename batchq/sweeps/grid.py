"""A sweep's cells, and the groups of them that share their compiled code."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from batchq.api.component import Component
from batchq.api.errors import BatchqError
from batchq.api.learner import Learner
from batchq.api.world import World
from batchq.step.program import check_role
from batchq.store.cells import words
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
        check_role(world, World)
        several = isinstance(learner, Mapping | list | tuple)
        self.world = world
        self.learners = _labelled(learner if several else [learner])
        self.learner = self.learners if several else learner
        """As a result describes it."""
        self._spaces = [Space(world, one, [*taken, "learner"]) for one in self.learners.values()]

        first = self._spaces[0]
        self._world_dims = list(dict.fromkeys(field.dim for field in first.fields if field.path[0] == "world"))
        self._world_cells = math.prod(first.sizes[dim] for dim in self._world_dims)
        self._learner_cells = [space.size // self._world_cells for space in self._spaces]
        self.size = self._world_cells * sum(self._learner_cells)

        self._alike = all(_same_axes(space, first) for space in self._spaces)
        self.sizes = {dim: first.sizes[dim] for dim in self._world_dims}
        if self._alike:
            self.sizes |= ({"learner": len(self.learners)} if several else {}) | first.sizes
        elif "config" in self.sizes:
            raise BatchqError("learners with different grids make a 'config' dimension: rename the world's Axis")
        else:
            self.sizes["config"] = sum(self._learner_cells)

    def __getstate__(self) -> dict[str, Any]:
        """A worker makes its own `groups`, which can be large."""
        return {name: value for name, value in vars(self).items() if name != "groups"}

    def coordinates(self) -> Coordinates:
        coordinates, labels = self._spaces[0].coordinates(), as_coordinate(list(self.learners))
        if self._alike:
            return coordinates | ({"learner": ("learner", labels)} if "learner" in self.sizes else {})
        of_world = {field.name for field in self._spaces[0].fields if field.path[0] == "world"}
        coordinates = {name: c for name, c in coordinates.items() if name in (*of_world, *self._world_dims)}
        coordinates["config"] = by_position("config", self.sizes["config"])
        coordinates["learner"] = "config", np.repeat(labels, self._learner_cells)
        return coordinates | {name: ("config", values) for name, values in self._configurations()}

    def _configurations(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each hyperparameter that is not the same everywhere, along the flat `config` dimension."""
        fields = [field for space in self._spaces for field in space.fields if field.path[0] == "learner"]
        for field in fields:
            if field.dim in self._world_dims:
                raise BatchqError(f"{field} is zipped with a field of the world, so all learners must share it")
        for name, path in {field.name: field.path for field in fields}.items():
            values: list[Any] = []
            for space, learner, count in zip(self._spaces, self.learners.values(), self._learner_cells, strict=True):
                if swept := next((field for field in space.fields if field.path == path), None):
                    values += [swept.values[at] for at in space.positions(swept, np.arange(count))]
                else:
                    values += [_look_up(learner, path[1:])] * count
            if all(value is None or type(value) in (int, float) for value in values) and None in values:
                values = [math.nan if value is None else float(value) for value in values]
            yield name, as_coordinate(values)

    def label(self, cell: int) -> str:
        """A cell in words, as `alpha=0.1, epsilon=0.05`."""
        place = dict(zip(self.sizes, np.unravel_index(cell, tuple(self.sizes.values())), strict=True))
        named = {name: c for name, c in self.coordinates().items() if len(c) == 2}  # not a bare position
        values = {name: labels[place[dim]] for name, (dim, labels) in named.items()}
        return words({name: value for name, value in values.items() if value == value})

    @functools.cached_property
    def groups(self) -> list[CellGroup]:
        offsets = itertools.accumulate(self._learner_cells, initial=0)
        groups: list[CellGroup] = []
        for space, learner, count, offset in zip(
            self._spaces, self.learners.values(), self._learner_cells, offsets, strict=False
        ):
            for local in _by_static_fields(space):
                cells = local // count * sum(self._learner_cells) + offset + local % count
                groups.append(_cell_group(space, {"world": self.world, "learner": learner}, local, cells))
        return groups


def _labelled(learners: Any) -> dict[str, Learner]:
    if not learners:
        raise BatchqError("learner is empty: give at least one")
    for learner in learners.values() if isinstance(learners, Mapping) else learners:
        check_role(learner, Learner)
    if isinstance(learners, Mapping):
        labels, learners = [str(label) for label in learners], list(learners.values())
    else:
        labels = [type(learner).__name__ for learner in learners]
        labels = [repr(x) if labels.count(label) > 1 else label for label, x in zip(labels, learners, strict=True)]
    for label, count in Counter(labels).items():
        if count > 1:
            raise BatchqError(f"learner has {label} {count} times: tell them apart with a {{label: learner}} dict")
    return dict(zip(labels, learners, strict=True))


def _same_axes(space: Space, first: Space) -> bool:
    """Whether two learners share a grid. If so, `space` takes the first one's order of dimensions."""
    same = set(space.fields) == set(first.fields)
    if same:
        space.sizes = first.sizes
    return same


def _by_static_fields(space: Space) -> list[np.ndarray]:
    """A space's cells, grouped by the values of its static fields."""
    cells, group = np.arange(space.size), np.zeros(space.size, int)
    static = [field for field in space.fields if not field.traced]
    for field in static:
        codes: dict[Any, int] = {}
        code = np.array([codes.setdefault(value, len(codes)) for value in field.values])
        group = np.unique(group * len(codes) + code[space.positions(field, cells)], return_inverse=True)[1]
    if group.max() >= MAX_VARIANTS:
        raise BatchqError(
            f"{' and '.join(field.name for field in static)} would need {group.max() + 1:,} compilations, one "
            f"for each value, and the limit is {MAX_VARIANTS:,}. Only float fields share one"
        )
    return [cells[group == index] for index in range(group.max() + 1)]


def _cell_group(space: Space, owners: dict[str, Any], local: np.ndarray, cells: np.ndarray) -> CellGroup:
    positions = [(field, space.positions(field, local)) for field in space.fields]

    def at(index: int, owner: str) -> Any:
        return owners[owner].at({f.path[1:]: f.values[where[index]] for f, where in positions if f.path[0] == owner})

    for owner, component in owners.items():
        if component.axes() and _checks_itself(component):
            for index in range(1, local.size):
                at(index, owner)

    world, learner = at(0, "world"), at(0, "learner")
    swept = {field.path: np.array(field.values)[where] for field, where in positions if field.traced}
    leaves = [
        swept.get((owner, *(key.name for key in path)), np.full(local.size, leaf) if isinstance(leaf, float) else leaf)
        for owner, component in (("world", world), ("learner", learner))
        for path, leaf in jax.tree.leaves_with_path(component)
    ]
    return CellGroup(
        world, learner, cells, leaves, [not isinstance(x, float) for x in jax.tree.leaves((world, learner))]
    )


def _checks_itself(value: Any) -> bool:
    parts = value.settings().values() if isinstance(value, Component) else ()
    return isinstance(value, Component) and (hasattr(value, "__post_init__") or any(map(_checks_itself, parts)))


def _look_up(value: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        value = value.settings().get(name) if isinstance(value, Component) else None
    return value
