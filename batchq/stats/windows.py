"""The windows of a result, or those that are selected: their widths, and the steps and episodes in each."""

import numpy as np
import xarray as xr

from batchq.api.errors import BatchqError
from batchq.store import stored
from batchq.store.experiment import Experiment
from batchq.store.migration import window_counts

UNITS = ("step", "episode")


def unit_of(data: xr.Dataset | xr.DataArray) -> str | None:
    """The name of the windows' coordinate, if there is one."""
    return next((unit for unit in UNITS if unit in data.coords), None)


def some_windows(result: xr.Dataset) -> bool:
    """Whether a result has been narrowed to a part of its windows."""
    return unit_of(result) is not None and not Windows(result).all_selected


class Windows:
    """Arrays are (run, window), with the runs in the order of `result.mean_reward`."""

    def __init__(self, result: xr.Dataset) -> None:
        self.result, self.unit = result, unit_of(result)
        if self.unit is None:
            raise BatchqError("the result has lost its windows: select them without drop=True")
        experiment = Experiment.of(result.attrs)
        self.starts, self.ends, self.all_selected = stored.window_bounds(result, self.unit)
        if not self.ends.size:
            raise BatchqError(
                f"no window is selected. The last one ends at {self.unit} {max(experiment.windows, default=0):,}"
            )
        if self.unit in result.get("mean_reward", xr.DataArray()).dims:
            raise BatchqError(
                f"`where` has repeated the totals for each window: select windows with .sel({self.unit}=...)"
            )
        self.widths = self.ends - self.starts
        self.budget_of_episodes = experiment.episodes
        self.reach_the_end = self.ends[-1] == (self.budget_of_episodes or experiment.steps or self.ends[-1])
        """Whether the last of them ends where the budget does."""

    def rows(self, variable: str | xr.DataArray) -> np.ndarray:
        """A variable, or an array made from one, with a row for each run."""
        values = self.result[variable] if isinstance(variable, str) else variable
        runs = self.result["mean_reward"]
        return values.transpose(*runs.dims, ...).values.reshape(runs.size, -1)

    def episodes(self) -> np.ndarray:
        """How many ended in each window."""
        if self.unit == "episode":  # only a run that met its cap on steps has fewer than the windows' widths
            return np.asarray(np.clip(self.rows("episodes_run") - self.starts, 0, self.widths))
        return self._counts("window_episodes")

    def steps(self) -> np.ndarray:
        """How many each window took."""
        if self.unit == "step":
            return np.broadcast_to(self.widths, (self.result["mean_reward"].size, self.widths.size))
        return self._counts("window_steps")

    def _counts(self, name: str) -> np.ndarray:
        return self.rows(name) if name in self.result else window_counts.estimated(self.result)

    def reached(self) -> np.ndarray:
        """For each run: whether it got to the end of the last window before its cap on steps."""
        if self.unit == "step":
            return np.ones(self.result["mean_reward"].size, bool)
        return np.asarray(self.rows("episodes_run")[:, 0] >= self.ends.max())
