"""A result as a tidy table, for R or a spreadsheet."""

import os

import xarray as xr

from batchq.stats.curves import UNITS
from batchq.stats.metrics import scores
from batchq.store import netcdf
from batchq.store.files import Destination
from batchq.store.loading import unfinished


def to_csv(result: xr.Dataset, out: str | os.PathLike, *, curves: bool = False, overwrite: bool = False) -> None:
    """Write a CSV file with one row for each run. Q tables and other tables are left out.

    In an episodic world, a run's row has its `episode_return` and `episode_length`, as `stats.scores` gives them.

    >>> result = bq.sweep(bq.worlds.Track(), bq.learners.QLearning(epsilon=[0.1, 1]), seeds=10, steps=2000)
    >>> bq.to_csv(result, "runs.csv")
    >>> with open("runs.csv") as file:
    ...     print(file.readline())
    epsilon,seed,mean_reward,steps_run,diverged

    Args:
        result: a sweep's result.
        out: the file to write.
        curves: whether to write a row for each window of each run instead.
        overwrite: whether `out` may replace a file.
    """
    destination = Destination(out, overwrite, netcdf.check_replaceable_by_an_export)
    dims = list(result.mean_reward.dims)
    if curves:
        dims += [unit for unit in UNITS if unit in result.dims]
    data = result[[name for name, variable in result.items() if set(variable.dims) == set(dims)]]
    if not curves and "episode_return" in result and not unfinished(result):
        for name in ("episode_return", "episode_length"):
            values = scores(result, name)
            data[name] = values if "seed" in dims else values.squeeze("seed")

    frame = data.to_dataframe(dims).reset_index() if dims else data.expand_dims("row").to_dataframe()
    coordinates = [name for name in frame if name not in data.data_vars]
    frame = frame[[*coordinates, *data.data_vars]].copy()
    for name in frame:
        if frame[name].dtype.kind not in "biuf":
            frame[name] = frame[name].map(_escaped)
    destination.write(frame.rename(columns=_escaped).to_csv(index=False).encode("utf-8"))


def _escaped(label: object) -> str:
    """A spreadsheet would run an entry that starts like a formula."""
    text = str(label)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
