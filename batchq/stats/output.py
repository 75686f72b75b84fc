"""The Dataset that a statistic returns."""

from collections.abc import Collection
from typing import Any

import xarray as xr

from batchq.store.experiment import Experiment


def dataset(variables: dict[str, xr.DataArray], result: xr.Dataset, attributes: dict[str, Any]) -> xr.Dataset:
    """A statistic keeps its name, even where a swept field has the same one."""
    renamed = {name: x.rename(renames(x, result, variables)) for name, x in variables.items()}
    return xr.Dataset(renamed, attrs=attributes)


def renames(data: xr.DataArray, result: xr.Dataset, taken: Collection[str]) -> dict[str, str]:
    """New names for the coordinates whose own are `taken`: a world's `mean` becomes `world_mean`."""
    of_world = Experiment.of(result.attrs).swept_world_fields
    found = {}
    for name in set(taken) & data.coords.keys():
        found[name] = f"{'world' if name in of_world else 'learner'}_{name}"
        while found[name] in data.coords:
            found[name] += "_"
    return found
