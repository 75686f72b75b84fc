"""Two kinds of band: how sure a mean is, and how far single runs spread."""

import bisect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import special

from batchq.api.errors import BatchqError
from batchq.api.fields import probability

RESAMPLES = 999
MOST_SEEDS = 10_000  # with more, the bootstrap would only reproduce the normal distribution, slowly


class Interval(NamedTuple):
    low: Any
    high: Any


def level(name: str, value: float) -> float:
    if not 0 < probability(name, value) < 1:
        raise BatchqError(f"{name} must lie strictly between 0 and 1, got {value}")
    return value


def resampling_weights(seeds: int) -> np.ndarray:
    """(resample, seed): each seed's share of each resample. They are the same on every call."""
    return np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), RESAMPLES) / seeds


def bootstrap_interval(values: Any, confidence: float = 0.95, statistic: Callable | None = None) -> Interval:
    """Where the mean over `seed` lies, by the studentised bootstrap. A NaN among the runs gives NaN.

    `statistic(array, axis)`, such as `np.median`, takes the mean's place, with a percentile bootstrap.
    """
    tails = np.array([1 + level("confidence", confidence), 1 - confidence]) / 2

    def of_the_mean(rows: np.ndarray) -> np.ndarray:
        n, mean = rows.shape[1], rows.mean(axis=1)
        centred, error = rows - mean[:, None], rows.std(axis=1)
        if n > MOST_SEEDS:
            return mean - special.ndtri(tails)[:, None] * error / n**0.5
        weights, quantiles = resampling_weights(n).T, []
        for part in np.array_split(centred, -(-len(rows) // 2000)):
            shift = part @ weights
            t = np.nan_to_num(shift / np.sqrt(np.maximum(part**2 @ weights - shift**2, 0)))
            quantiles.append(
                np.sort(t, axis=1)[:, np.round(tails * (RESAMPLES + 1) - 1).astype(int).clip(0, RESAMPLES - 1)].T
            )
        found = np.clip(mean - np.hstack(quantiles) * error, rows.min(axis=1), rows.max(axis=1))
        # With a handful of seeds, resamples are too alike to trust. Student's interval is the least we claim.
        student = mean - special.stdtrit(n - 1, tails)[:, None] * error / (n - 1) ** 0.5
        return found if n >= 10 else np.array([np.minimum(found[0], student[0]), np.maximum(found[1], student[1])])

    def of_a_statistic(rows: np.ndarray) -> np.ndarray:
        random, n = np.random.default_rng(0), rows.shape[1]
        resampled = [statistic(rows[:, random.integers(n, size=n)], axis=1) for _ in range(RESAMPLES)]  # type: ignore[misc]
        return np.quantile(resampled, tails[::-1], axis=0)

    return _over_seeds(of_a_statistic if statistic else of_the_mean, values, 2, "a bootstrap interval")


def seeds_for_tolerance(coverage: float = 0.9, confidence: float = 0.95) -> int:
    """The fewest seeds that give a tolerance interval.

    >>> seeds_for_tolerance(0.9, 0.95)
    46
    """
    level("coverage", coverage), level("confidence", confidence)
    return bisect.bisect_left(
        range(2**31 - 1), True, lo=2, key=lambda n: special.bdtr(n - 2, n, coverage) >= confidence
    )


def tolerance_interval(values: Any, coverage: float = 0.9, confidence: float = 0.95) -> Interval:
    """Bounds that hold a share `coverage` of all runs, with that `confidence`, whatever their distribution.

    They are two of the runs' own values, over `seed` (Wilks, 1941). A NaN among the runs gives NaN.
    """

    def bounds(rows: np.ndarray) -> np.ndarray:
        n = rows.shape[1]
        k = np.count_nonzero(special.bdtr(n - 2 * np.arange(1, n // 2 + 1), n, coverage) >= confidence)
        return np.where(
            np.isnan(rows).any(axis=1), np.nan, np.partition(rows, [k - 1, n - k], axis=1)[:, [k - 1, n - k]].T
        )

    what = f"covering {coverage:.4g} of runs with confidence {confidence:.4g}"
    return _over_seeds(bounds, values, seeds_for_tolerance(coverage, confidence), what)


def _over_seeds(bounds: Callable[[np.ndarray], np.ndarray], values: Any, fewest: int, what: str) -> Interval:
    """`values` is a DataArray with a `seed` dimension, or an array with the seeds along its last axis."""
    if isinstance(values, xr.Dataset):
        raise BatchqError("pass one variable of the result, such as result.mean_reward")
    labelled = isinstance(values, xr.DataArray)
    if labelled and "seed" not in values.dims:
        raise BatchqError(f"the values have no seed dimension, only {values.dims}")
    values = values.transpose(..., "seed") if labelled else np.atleast_1d(values)
    if values.shape[-1] < fewest:
        raise BatchqError(f"{what} takes at least {fewest:,} seeds, and there are {values.shape[-1]}")
    with np.errstate(all="ignore"):
        ends = bounds(np.asarray(values, float).reshape(-1, values.shape[-1])).reshape(2, *values.shape[:-1])
    return Interval(*(values.isel(seed=0, drop=True).copy(data=end) if labelled else end[()] for end in ends))
