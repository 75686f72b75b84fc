"""Gathering finished blocks into a Dataset."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil

from batchq.core.errors import BatchqError
from batchq.sweeps.budget import Budget
from batchq.sweeps.grid import Grid
from batchq.sweeps.recording import Column

if TYPE_CHECKING:
    import xarray as xr


def widest(tables: Iterable[dict[str, Column]]) -> dict[str, Column]:
    """Columns that every variant fits into. Where worlds differ in size, the smaller tables are padded."""
    tables = list(tables)
    sizes: dict[str, int] = {}
    columns: dict[str, Column] = {}
    for name, column in (item for table in tables for item in table.items()):
        first = columns.setdefault(name, column)
        if first.sizes.keys() != column.sizes.keys():
            raise BatchqError(f"the recorder {name!r} must have as many dimensions for each learner")
        columns[name] = Column(column.sizes, np.result_type(first.dtype, column.dtype))
        sizes |= {dim: max(size, sizes.get(dim, 0)) for dim, size in column.sizes.items()}
    return {name: Column({dim: sizes[dim] for dim in c.sizes}, c.dtype) for name, c in columns.items()}


def check_memory(runs: int, run_bytes: int, working_bytes: int = 0) -> None:
    """Refuse a sweep that would not fit, before anything is allocated."""
    needed, free = runs * run_bytes + working_bytes, psutil.virtual_memory().available
    if needed > free:
        raise BatchqError(
            f"this sweep of {runs:,} runs needs at least {needed / 2**30:,.1f} GiB of memory, and "
            f"{free / 2**30:,.1f} GiB is free: use fewer seeds, cells or windows, or drop the tables with keep_q"
        )


class Result:
    """The variables of every run, in memory."""

    def __init__(self, grid: Grid, seeds: Sequence[int] | np.ndarray, columns: dict[str, Column]) -> None:
        self.grid, self.seeds, self.columns = grid, seeds, columns
        own = {dim for column in columns.values() for dim in column.sizes}
        for name in own & {*columns, *grid.coordinates()}:
            raise BatchqError(f"the name {name!r} is used twice in the result: rename a recorder or an Axis")
        self.arrays = {name: column.blank(grid.size * len(seeds)) for name, column in columns.items()}

    def keep(self, cells: np.ndarray, seeds: np.ndarray, variables: dict[str, np.ndarray]) -> None:
        for name, values in variables.items():
            self.arrays[name][cells * len(self.seeds) + seeds, *map(slice, values.shape[1:])] = values

    def dataset(self, budget: Budget, attributes: dict[str, Any]) -> "xr.Dataset":
        import xarray as xr  # here, because it takes half a second

        leading = self.grid.sizes | {"seed": len(self.seeds)}
        variables = {
            name: ((*leading, *column.sizes), self.arrays[name].reshape(*leading.values(), *column.sizes.values()))
            for name, column in self.columns.items()
        }
        coordinates: dict[str, Any] = {**self.grid.coordinates(), "seed": np.asarray(self.seeds, np.int64)}
        for column in self.columns.values():
            coordinates |= {dim: np.arange(size) for dim, size in column.sizes.items()}
        return xr.Dataset(variables, coordinates | {budget.unit: budget.ends}, attributes)
