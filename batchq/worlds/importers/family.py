"""Tables that differ in an importer's options, as one world with an axis for each."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NoReturn

from batchq.api.errors import BatchqError
from batchq.api.fields import Axis
from batchq.api.world import World

MAX_TABLES = 1000


class Family(World):
    """What an importer returns if an option is a list. In a sweep, each of its `worlds` is a cell."""

    worlds: tuple
    """One for each combination of the options' values, with the last option changing fastest."""

    def __init__(self, worlds: tuple, **options: Axis) -> None:
        super().__init__(worlds=worlds)
        vars(self)["_options"] = {
            name: Axis(axis.name, tuple(axis.values), static=True) for name, axis in options.items()
        }

    @classmethod
    def of(cls, make: Callable[..., World], options: dict[str, Axis]) -> "Family":
        """Call `make` with each combination of the options' values."""
        for name, axis in options.items():
            if not len(axis.values):
                raise BatchqError(f"{name} is an empty list: give at least one value")
        count = math.prod(len(axis.values) for axis in options.values())
        if count > MAX_TABLES:
            raise BatchqError(f"{' and '.join(options)} would need {count:,} tables, and the limit is {MAX_TABLES:,}")
        cells = itertools.product(*(axis.values for axis in options.values()))
        worlds = tuple(make(**dict(zip(options, cell, strict=True))) for cell in cells)
        return cls(worlds, **options)

    def settings(self) -> dict[str, Any]:
        return {**vars(self)["_options"], "worlds": self.worlds}

    def at(self, values: dict[tuple[str, ...], Any]) -> Any:
        index = 0
        for (name,), axis in self.axes().items():
            index = index * len(axis.values) + axis.values.index(values[name,])
        return self.worlds[index]

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={axis!r}" for (name,), axis in self.axes().items())
        return f"{self.worlds[0]!r} and others, by {options}"

    def start(self, *_: Any) -> NoReturn:
        raise BatchqError("this is several worlds: sweep it, or give each option one value")

    def step(self, *_: Any) -> NoReturn:
        self.start()
