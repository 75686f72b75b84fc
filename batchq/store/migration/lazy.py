"""A variable that is computed from others when it is read, so that a result may stay larger than memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from batchq.store.layout import seed_parts

Compute = Callable[[xr.Dataset], np.ndarray]
"""Gives the variable for some runs of a result, with their dimensions in place."""


def computed(result: xr.Dataset, like: str, dtype: Any, compute: Compute, lazily: bool) -> xr.Variable:
    """A variable with the dimensions of the one called `like`."""
    data: Any = _Computed(result.copy(), like, dtype, compute)
    variable = xr.Variable(result[like].dims, indexing.MemoryCachedArray(indexing.LazilyIndexedArray(data)))
    return variable if lazily else variable.load()


class _Computed(xr.backends.BackendArray):
    def __init__(self, result: xr.Dataset, like: str, dtype: Any, compute: Compute) -> None:
        self._result, self._like, self._compute = result, like, compute
        self.shape, self.dtype = result[like].shape, np.dtype(dtype)

    def __getitem__(self, key: Any) -> np.ndarray:
        return np.asarray(indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._at))

    def _at(self, key: tuple[int | slice, ...]) -> np.ndarray:
        places = dict(zip(self._result[self._like].dims, key, strict=True))
        of_runs = [dim for dim in places if dim in self._result["mean_reward"].dims]
        runs = self._result.isel({dim: _keeping_its_dimension(places[dim]) for dim in of_runs})

        values = xr.Variable(runs[self._like].dims, np.zeros(runs[self._like].shape, self.dtype))
        for part in seed_parts(runs[self._like]) if values.size else ():
            values[part] = self._compute(runs.isel(part))
        chosen = {dim: 0 if isinstance(places[dim], int) else slice(None) for dim in of_runs}
        return values.isel(places | chosen).values


def _keeping_its_dimension(index: int | slice) -> slice:
    return slice(index, index + 1) if isinstance(index, int) else index
