"""From a curve to one number for each run."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from batchq.api.errors import BatchqError
from batchq.api.scoring import Reduction
from batchq.stats.episodes import Episodes
from batchq.stats.windows import Windows, some_windows, unit_of
from batchq.store.layout import seed_parts


def reduced(result: xr.Dataset, curve: xr.DataArray, how: Reduction, own: bool) -> xr.DataArray:
    """`curve` has the result's runs and windows. It is the result's `own` variable, or else made from one."""
    unit = unit_of(curve)
    if how == "last":
        return curve.isel({unit: curve[unit].values.argmax()}, drop=True) if unit in curve.dims else curve
    if own and curve.name == "reward" and not some_windows(result):
        return result["mean_reward"]
    if own and curve.name in ("episode_return", "episode_length"):
        mean = Episodes.mean_return if curve.name == "episode_return" else Episodes.mean_length
        return _by_parts(result, curve, lambda windows, _: mean(Episodes.of(windows)))

    def weighted(windows: Windows, values: np.ndarray) -> np.ndarray:
        if how == "sum":
            return np.where(windows.reached(), values.sum(axis=1), np.nan)
        weights = windows.steps() if how == "mean by step" else windows.episodes()
        with np.errstate(invalid="ignore"):
            mean = np.where(weights > 0, weights * values, 0).sum(axis=1) / weights.sum(axis=1)
        return np.where(windows.reached(), mean, np.nan)

    return _by_parts(result, curve, lambda windows, part: weighted(windows, windows.rows(part)))


def _by_parts(
    result: xr.Dataset, curve: xr.DataArray, reduce: Callable[[Windows, xr.DataArray], np.ndarray]
) -> xr.DataArray:
    """A few seeds at a time, since the curves may be larger than memory."""
    if "mean_reward" not in result:
        raise BatchqError(f"{curve.name} is scored together with the result's other variables: pass the whole result")
    runs = result["mean_reward"]
    scores = runs.copy(data=np.empty(runs.shape))
    for part in seed_parts(curve):
        scores[part] = reduce(Windows(result.isel(part)), curve.isel(part)).reshape(scores[part].shape)
    return scores
