"""A result as a tidy table, for R or a spreadsheet."""

import os
from typing import Any

import xarray as xr

from batchq.stats.metrics import scores
from batchq.store import netcdf
from batchq.store.files import Destination
from batchq.store.loading import unfinished


def to_csv(result: xr.Dataset, out: str | os.PathLike, *, curves: bool = False, overwrite: bool = False) -> None:
    """Write one row for each run or, with `curves`, for each window of each run. Tables are left out.

    In an episodic world, a run's row has its `episode_return` and `episode_length`, as `stats.scores` gives them.
    """
    destination, dims = Destination(out, overwrite, netcdf.check_replaceable_by_a_view), list(result.mean_reward.dims)
    dims += [dim for dim in ("step", "episode") if curves and dim in result.dims]
    data = result[[name for name, variable in result.items() if set(variable.dims) == set(dims)]]
    if not curves and "episode_return" in result and not unfinished(result):
        for name in ("episode_return", "episode_length"):
            data[name] = scores(result, name).squeeze([] if "seed" in dims else "seed")
    frame = (data.to_dataframe(dims).reset_index() if dims else data.expand_dims("row").to_dataframe()).copy()
    frame = frame[[*(name for name in frame if name not in data.data_vars), *data.data_vars]]
    for name in frame:
        if frame[name].dtype.kind not in "biuf":
            frame[name] = frame[name].map(_as_text)
    destination.write(frame.rename(columns=_as_text).to_csv(index=False).encode("utf-8"))


def _as_text(label: Any) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" * str(label).lstrip().startswith(("=", "+", "-", "@")) + str(label)
