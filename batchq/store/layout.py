"""The shape of a result, and where each run belongs in it."""

import functools
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from batchq.core.errors import BatchqError
from batchq.store.arrays import as_coordinates, is_an_array
from batchq.store.block import Block

if TYPE_CHECKING:
    import xarray as xr

Coordinates = dict[str, tuple]
"""For each coordinate of a result, its dimension, its values, and perhaps its attributes."""
Seeds = Sequence[int] | np.ndarray
POSITION = "position"  # the long_name of an index that only counts
SLAB_BYTES = 2**24  # how much of a stored result is in memory at a time


class Column(NamedTuple):
    """One variable of a result, for one run."""

    sizes: dict[str, int]
    dtype: Any
    attributes: Mapping[str, Any] = {}

    @property
    def nbytes(self) -> int:
        return math.prod(self.sizes.values()) * np.dtype(self.dtype).itemsize

    def blank(self, runs: int) -> np.ndarray:
        """Room for some runs. What is never written stays NaN, or 0 in a count."""
        shape = (runs, *self.sizes.values())
        return np.full(shape, np.nan, self.dtype) if np.dtype(self.dtype).kind == "f" else np.zeros(shape, self.dtype)

    def fitted(self, values: np.ndarray | None, runs: int) -> np.ndarray:
        """Some runs' values, if they have any, padded to this shape."""
        if values is not None and values.shape[1:] == tuple(self.sizes.values()):
            return np.ascontiguousarray(values, self.dtype)
        padded = self.blank(runs)
        if values is not None:
            padded[*map(slice, values.shape)] = values
        return padded


def widest(tables: Iterable[dict[str, Column]]) -> dict[str, Column]:
    """Columns that every variant fits into. Where worlds differ in size, the smaller tables are padded."""
    sizes: dict[str, int] = {}
    columns: dict[str, Column] = {}
    for name, column in (item for table in tables for item in table.items()):
        first = columns.setdefault(name, column)
        if first.sizes.keys() != column.sizes.keys():
            raise BatchqError(f"the recorder {name!r} must have as many dimensions for each learner")
        columns[name] = column._replace(dtype=np.result_type(first.dtype, column.dtype))
        sizes |= {dim: max(size, sizes.get(dim, 0)) for dim, size in column.sizes.items()}
    return {name: c._replace(sizes={dim: sizes[dim] for dim in c.sizes}) for name, c in columns.items()}


def seed_parts(variable: "xr.DataArray") -> list[dict[str, slice]]:
    """For `isel`: a variable's seeds, in parts that are small enough to read from a file and work on."""
    if "seed" not in variable.dims:
        return [{}]
    seeds = variable.sizes["seed"]
    stride = max(1, seeds * SLAB_BYTES // max(1, variable.nbytes))
    return [{"seed": slice(first, first + stride)} for first in range(0, seeds, stride)]


def slabs(shape: Sequence[int], entry_bytes: int) -> Iterator[tuple[slice, ...]]:
    """An array's entries in order, in parts that are small enough to read from a file."""
    most, cuts = max(1, SLAB_BYTES // max(1, entry_bytes)), []
    for size in reversed(shape):
        cuts.append([slice(at, at + most) for at in range(0, size, most)])
        most = max(1, most // max(1, size))
    return itertools.product(*reversed(cuts))


@dataclass(frozen=True)
class Layout:
    """A result without its numbers. Its runs are in rows: by cell, and then by seed."""

    grid: dict[str, int]
    seeds: Seeds
    columns: dict[str, Column]
    coordinates: Coordinates
    """All but `seed`."""
    attributes: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """Those of the experiment that are too large for its JSON."""

    @classmethod
    def of(cls, result: "xr.Dataset") -> "Layout":
        """Raises ValueError if the Dataset is no longer laid out as a sweep leaves it."""
        large = {str(name): c.values for name, c in result.coords.items() if is_an_array(c)}
        result = result.drop_vars(large)
        leading = result["mean_reward"].dims if "mean_reward" in result else ()
        if leading[-1:] != ("seed",) or any(x.dims[: len(leading)] != leading for x in result.data_vars.values()):
            raise ValueError("its variables do not all have the grid's dimensions, and then seed")
        if any(c.ndim != 1 or (c.dims == ("seed",)) != (name == "seed") for name, c in result.coords.items()):
            raise ValueError("its coordinates are not those of a sweep")
        if "seed" not in result.coords or not result.indexes["seed"].is_unique:
            raise ValueError("its seeds are missing, or repeat")
        if not {"experiment", "code"} <= result.attrs.keys():
            raise ValueError("it has lost its attributes, which say what was run")

        def sizes(dims: Iterable[Any]) -> dict[str, int]:
            return {str(dim): result.sizes[dim] for dim in dims}

        columns = {
            str(name): Column(sizes(x.dims[len(leading) :]), x.dtype, x.attrs) for name, x in result.data_vars.items()
        }
        coordinates = {str(name): (c.dims[0], c.values, c.attrs) for name, c in result.coords.items() if name != "seed"}
        return cls(sizes(leading[:-1]), result["seed"].values, columns, coordinates, dict(result.attrs), large)

    @property
    def runs(self) -> int:
        return math.prod(self.grid.values()) * len(self.seeds)

    @property
    def run_bytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    @property
    def nbytes(self) -> int:
        return self.runs * self.run_bytes

    def sizes(self, name: str) -> dict[str, int]:
        """Of a whole variable."""
        return self.grid | {"seed": len(self.seeds)} | self.columns[name].sizes

    @functools.cached_property
    def _index(self) -> Any:
        import pandas as pd

        return pd.Index(self.seeds)

    def rows(self, block: Block) -> np.ndarray:
        """Where a block's runs belong: -1 for one whose seed is not here."""
        positions = self._index.get_indexer(block.seeds)
        return np.where(positions < 0, -1, block.cells * len(self.seeds) + positions)

    def block(self, rows: np.ndarray) -> Block:
        """The runs in some rows, not yet begun."""
        cells, positions = np.divmod(rows, len(self.seeds))
        return Block(cells, self._index.take(positions).to_numpy(np.int64))

    def blocks(self, result: "xr.Dataset") -> Iterator[Block]:
        """The runs of a result that has this layout, a few at a time."""
        first = 0
        for slab in slabs([*self.grid.values(), len(self.seeds)], self.run_bytes):
            parts = {name: result.variables[name][slab].values for name in self.columns}
            count = parts["mean_reward"].size
            place = self.block(np.arange(first, first + count))
            first += count
            variables = {name: x.reshape(count, *x.shape[len(slab) :]) for name, x in parts.items()}
            yield Block(place.cells, place.seeds, variables)

    def frame(self) -> "xr.Dataset":
        """The coordinates and attributes."""
        import xarray as xr  # here, because it takes half a second

        grid = {name: c for name, c in self.coordinates.items() if c[0] in self.grid}
        coordinates = grid | {"seed": self._index.to_numpy(np.int64)} | self.coordinates
        return xr.Dataset({}, coordinates | as_coordinates(self.arrays), self.attributes)

    def to_json(self) -> str:
        """All but its `arrays`."""
        seeds = self.seeds
        plain = {
            "grid": self.grid,
            "seeds": {"range": [seeds.start, seeds.stop, seeds.step]} if isinstance(seeds, range) else seeds,
            "columns": {name: [c.sizes, np.dtype(c.dtype).name, c.attributes] for name, c in self.columns.items()},
            "coordinates": self.coordinates,
            "attributes": self.attributes,
        }
        return json.dumps(plain, default=lambda array: array.tolist())

    @classmethod
    def from_json(cls, text: str) -> "Layout":
        plain = json.loads(text)
        seeds = range(*plain["seeds"]["range"]) if isinstance(plain["seeds"], dict) else np.array(plain["seeds"])
        columns = {name: Column(*column) for name, column in plain["columns"].items()}
        coordinates = {
            name: (dim, np.array(values, object if isinstance(values[0], str) else None), *more)
            for name, (dim, values, *more) in plain["coordinates"].items()
        }
        return cls(plain["grid"], seeds, columns, coordinates, plain["attributes"])
