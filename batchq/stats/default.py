"""The score by which a result is judged when none is asked for. Every statistic, plot and summary comes here."""

import numpy as np
import xarray as xr

from batchq.api.errors import BatchqError
from batchq.stats.windows import some_windows
from batchq.store.layout import seed_parts
from batchq.store.loading import unfinished


def default_metric(result: xr.Dataset) -> tuple[str, bool]:
    """The name of a variable, and whether more of it is better.

    That is reward per step where there are no episodes, and otherwise return per episode. Where all episodes that
    end return the same, a learner can only change when that comes: a prize sooner, or a penalty later.
    """
    if "mean_reward" not in result:
        raise BatchqError(
            "the default score needs all of a result's variables: pass the whole result, or name a metric"
        )
    has_episodes = {"episode_return", "episode_length", "episodes_run"} <= result.keys()
    if not has_episodes or not (result["episodes_run"].any() or unfinished(result)):
        return "reward" if "reward" in result and some_windows(result) else "mean_reward", True
    prize = the_one_return(result)
    if prize and not _same(*_extremes(result["episode_length"])):
        return "episode_length", prize < 0
    return "episode_return", True


def the_one_return(result: xr.Dataset) -> float | None:
    """What every episode returns, if they are all alike but for those that were cut off with nothing."""
    low, high = _extremes(result["episode_return"])
    if _same(low, high):
        return high
    if "truncations" not in result or not result["truncations"].any():
        return None
    terminated = (result["episodes_run"] - result["truncations"]).values
    earned = (result["mean_reward"] * result["steps_run"]).values
    prize = float(np.nansum(earned) / max(terminated.sum(), 1))
    alike = np.isclose(earned, prize * terminated, rtol=1e-9, atol=0) | np.isnan(earned)
    between = all(0 <= end / prize <= 1 + 1e-9 for end in (low, high)) if prize else False
    return prize if alike.all() and between else None


def _extremes(curve: xr.DataArray) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for part in seed_parts(curve):
        values = curve.isel(part).values
        low = np.fmin.reduce(values, axis=None, initial=low)
        high = np.fmax.reduce(values, axis=None, initial=high)
    return float(low), float(high)


def _same(low: float, high: float) -> bool:
    return bool(np.isclose(low, high, rtol=1e-9, atol=0))
