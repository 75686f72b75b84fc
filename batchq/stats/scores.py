"""One number for each run, and a count of the runs that went wrong."""

import numpy as np
import xarray as xr

from batchq.analysis import stored
from batchq.core.errors import BatchqError, unknown
from batchq.store.loading import check_finished

Metric = str | xr.DataArray
_AT_THE_END = ("q_error", "policy_value", "regret")
_LOWER_IS_BETTER = ("q_error", "regret", "episode_length", "steps_run")
_CAPTIONS = {
    "mean_reward": "reward per step",
    "reward": "reward per step",
    "episode_return": "return per episode",
    "episode_length": "length of an episode",
    "q_error": "largest error in the table",
    "policy_value": "value of the greedy policy",
    "regret": "regret of the greedy policy",
}


def scores(result: xr.Dataset, metric: Metric = "mean_reward") -> xr.DataArray:
    """A metric for each run, with `seed` last.

    `reward`, `episode_return` and `episode_length` are taken over the whole run, or the windows that are selected.
    The exact curves are read at the last window.
    """
    check_finished(result)
    if isinstance(metric, str) and metric not in result.data_vars:
        raise unknown("metric", metric, map(str, result.data_vars))
    if not isinstance(metric, str):
        values = metric
    elif metric in ("reward", "episode_return", "episode_length") and _some_windows(result):
        values = result[metric].mean([dim for dim in ("step", "episode") if dim in result[metric].dims])
    elif metric in ("episode_return", "episode_length"):
        total = result.steps_run * (result.mean_reward if metric == "episode_return" else 1)
        values = (total / result.episodes_run.clip(1)).rename(metric)
    elif metric in _AT_THE_END:
        values = result[metric].isel({dim: -1 for dim in ("step", "episode") if dim in result[metric].dims}, drop=True)
    else:
        values = result["mean_reward" if metric == "reward" else metric]
    if extra := [str(dim) for dim in values.dims if dim in ("step", "episode", "state", "action")]:
        raise BatchqError(f"a metric is one number a run: reduce {values.name} first, as in .mean({extra[0]!r})")
    if "seed" not in values.coords and "seed" not in values.dims:
        raise BatchqError("the metric has no seed dimension: pass the runs themselves, not their mean")
    return (values if "seed" in values.dims else values.expand_dims("seed")).transpose(..., "seed").astype(float)


def _some_windows(result: xr.Dataset) -> bool:
    """Whether the result has been narrowed to part of its curves."""
    all_of_them = len(stored.experiment(result).get("windows", ()))
    return any(result[unit].size < all_of_them for unit in ("step", "episode") if unit in result.coords)


def headline(result: xr.Dataset) -> str:
    """The metric to judge by. Where episodes are the budget, reward per step would favour dawdling."""
    return "episode_return" if "episode" in result.coords else "mean_reward"


def caption(metric: Metric) -> str:
    name = metric if isinstance(metric, str) else str(metric.name or "score")
    return _CAPTIONS.get(name, name)


def sign(metric: Metric, maximize: bool | None = None) -> int:
    """1 if more is better, and -1 if less is."""
    name = metric if isinstance(metric, str) else metric.name
    return 1 if (name not in _LOWER_IS_BETTER if maximize is None else maximize) else -1


def with_worst(values: np.ndarray, direction: int) -> np.ndarray:
    """A run with no finite score is given the worst that any run got, so that failing never pays."""
    finite = np.isfinite(values)
    if not finite.any():
        raise BatchqError("no run has a finite score")
    return np.where(finite, values, direction * np.min(direction * values[finite]))


def failures(result: xr.Dataset, metric: Metric) -> dict[str, xr.DataArray]:
    """Which runs diverged, which met their cap on steps before their last episode, and which have no finite score."""
    values = scores(result, metric)
    never = xr.zeros_like(values, bool)
    episodes = stored.experiment(result).get("episodes")
    return {
        "diverged": never | result.get("diverged", False),
        "unfinished": never | (result.episodes_run < episodes if episodes and "episodes_run" in result else False),
        "missing": never | ~np.isfinite(values),
    }


def troubles(result: xr.Dataset, metric: Metric = "mean_reward") -> list[str]:
    """What went wrong, in sentences."""
    texts = {
        "diverged": "runs diverged",
        "unfinished": "runs used up their steps before their episodes",
        "missing": f"runs have no finite {caption(metric)}",
    }
    found = [
        f"{int(x.sum()):,} of {x.size:,} {texts[name]}." for name, x in failures(result, metric).items() if x.any()
    ]
    cut = int(result.truncations.sum()) if "truncations" in result else 0
    return found + [f"{cut:,} episodes were cut off at the step limit."] * (cut > 0)
