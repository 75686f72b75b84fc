"""Two kinds of interval: how sure a mean is, and how far single runs spread."""

import bisect
import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from batchq.api.errors import BatchqError
from batchq.api.fields import probability

RESAMPLES = 999
MAX_RESAMPLED_SEEDS = 10_000  # with more, the bootstrap would only reproduce the normal distribution, slowly
_ROWS_AT_ONCE = 2000


class Interval(NamedTuple):
    """The two ends of an interval, or of many.

    >>> low, high = tolerance_interval(range(46))
    >>> float(low), float(high)
    (0.0, 45.0)

    Attributes:
        low, high: floats, arrays or DataArrays, shaped as the values were without their seeds.
    """

    low: Any
    high: Any


def bootstrap_interval(
    values: xr.DataArray | ArrayLike, confidence: float = 0.95, statistic: Callable | None = None
) -> Interval:
    """A confidence interval for the mean over seeds, by the studentised bootstrap. A NaN among the runs gives NaN.

    >>> low, high = bootstrap_interval(range(100))
    >>> bool(40 < low < 49.5 < high < 60)
    True

    Args:
        values: a DataArray with a `seed` dimension, or an array with the seeds along its last axis.
        confidence: the interval's level.
        statistic: a function `statistic(array, axis)`, such as `np.median`, in place of the mean. It gets a
            percentile bootstrap.
    """
    levels = np.array([1 + checked_level("confidence", confidence), 1 - confidence]) / 2
    if statistic:
        bounds = partial(_percentile_bounds, levels=levels[::-1], statistic=statistic)
    else:
        bounds = partial(_studentised_bounds, levels=levels)
    return _over_seeds(bounds, values, min_seeds=2, what="a bootstrap interval")


def _studentised_bounds(rows: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """mean - t * sd, where t is the resamples' (shift of the mean) / sd at the upper, then the lower, of `levels`."""
    n = rows.shape[1]
    mean, sd = rows.mean(axis=1), rows.std(axis=1)
    if n > MAX_RESAMPLED_SEEDS:
        from scipy import special  # here, because it is slow to import, and most summaries do without it

        return mean - special.ndtri(levels)[:, None] * sd / n**0.5

    weights = resampling_weights(n).T
    ranks = np.round(levels * (RESAMPLES + 1) - 1).astype(int).clip(0, RESAMPLES - 1)
    quantiles = []
    for centred in np.array_split(rows - mean[:, None], math.ceil(len(rows) / _ROWS_AT_ONCE)):
        shifts = centred @ weights
        variances = np.maximum(centred**2 @ weights - shifts**2, 0)
        t = np.nan_to_num(shifts / np.sqrt(variances))
        quantiles.append(np.sort(t, axis=1)[:, ranks].T)
    bounds = np.clip(mean - np.hstack(quantiles) * sd, rows.min(axis=1), rows.max(axis=1))
    if n >= 10:
        return bounds

    from scipy import special

    # With a handful of seeds, resamples are too alike to trust, so the interval is at least Student's.
    student = mean - special.stdtrit(n - 1, levels)[:, None] * sd / (n - 1) ** 0.5
    return np.array([np.minimum(bounds[0], student[0]), np.maximum(bounds[1], student[1])])


def _percentile_bounds(rows: np.ndarray, levels: np.ndarray, statistic: Callable) -> np.ndarray:
    n = rows.shape[1]
    random = np.random.default_rng(0)
    resampled = [statistic(rows[:, random.integers(n, size=n)], axis=1) for _ in range(RESAMPLES)]
    return np.quantile(resampled, levels, axis=0)


@lru_cache(maxsize=2)  # a report asks for the same ones a dozen times
def resampling_weights(seeds: int) -> np.ndarray:
    """(resample, seed): each seed's share of each resample. They are the same on every call."""
    weights = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), RESAMPLES) / seeds
    weights.flags.writeable = False
    return weights


def tolerance_interval(values: xr.DataArray | ArrayLike, coverage: float = 0.9, confidence: float = 0.95) -> Interval:
    """Bounds that hold most of all possible runs, whatever their distribution.

    They are two of the runs' own values (Wilks, 1941). A NaN among the runs gives NaN.

    >>> low, high = tolerance_interval(range(100))
    >>> float(low), float(high)
    (1.0, 98.0)

    Args:
        values: a DataArray with a `seed` dimension, or an array with the seeds along its last axis.
        coverage: the share of runs that the interval holds, at least.
        confidence: the probability that it does.
    """

    def bounds(rows: np.ndarray) -> np.ndarray:
        """The k-th lowest and the k-th highest value, for the largest k that has the confidence."""
        n = rows.shape[1]
        k = np.count_nonzero(_confidences_of_covering(coverage, n, n // 2) >= confidence)
        ranks = [k - 1, n - k]
        ends = np.partition(rows, ranks, axis=1)[:, ranks].T
        return np.where(np.isnan(rows).any(axis=1), np.nan, ends)

    what = f"covering {coverage:.4g} of runs with confidence {confidence:.4g}"
    return _over_seeds(bounds, values, seeds_for_tolerance(coverage, confidence), what)


def seeds_for_tolerance(coverage: float = 0.9, confidence: float = 0.95) -> int:
    """The fewest seeds that give a tolerance interval.

    >>> seeds_for_tolerance(0.9, 0.95)
    46

    Args:
        coverage, confidence: as in `tolerance_interval`.
    """
    checked_level("coverage", coverage)
    checked_level("confidence", confidence)

    def is_enough(n: int) -> bool:
        return bool(_confidences_of_covering(coverage, n, 1)[0] >= confidence)

    return bisect.bisect_left(range(2**31 - 1), True, lo=2, key=is_enough)


def _confidences_of_covering(coverage: float, n: int, largest_k: int) -> np.ndarray:
    """For k from 1: the probability that the k-th lowest and highest of n draws enclose that share of the distribution.

    It is that of 2k or more misses in n trials, each of which is a hit with probability `coverage`.
    """
    misses = np.arange(1, 2 * largest_k)
    ratios = (n + 1 - misses) / misses * (1 - coverage) / coverage  # of each binomial probability to the one before
    log_probabilities = np.append(n * np.log(coverage), np.log(ratios)).cumsum()
    at_most = np.exp(log_probabilities).cumsum()
    return (1 - at_most[1::2]).round(12)  # so that a confidence which is met exactly counts


def checked_level(name: str, value: float) -> float:
    if not 0 < probability(name, value) < 1:
        raise BatchqError(f"{name} must lie strictly between 0 and 1, got {value}")
    return value


def _over_seeds(
    bounds: Callable[[np.ndarray], np.ndarray], values: xr.DataArray | ArrayLike, min_seeds: int, what: str
) -> Interval:
    """Apply `bounds`, which maps (row, seed) to (2, row), to values of any shape."""
    if isinstance(values, xr.Dataset):
        raise BatchqError("pass one variable of the result, such as result.mean_reward")
    if isinstance(values, xr.DataArray):
        if "seed" not in values.dims:
            raise BatchqError(f"the values have no seed dimension, only {values.dims}")
        low, high = _over_seeds(bounds, values.transpose(..., "seed").values, min_seeds, what)
        cells = values.isel(seed=0, drop=True)
        return Interval(cells.copy(data=low), cells.copy(data=high))

    *shape, n_seeds = np.atleast_1d(values).shape
    if n_seeds < min_seeds:
        raise BatchqError(f"{what} takes at least {min_seeds:,} seeds, and there are {n_seeds}")
    with np.errstate(all="ignore"):
        low, high = bounds(np.asarray(values, float).reshape(-1, n_seeds)).reshape(2, *shape)
    return Interval(low, high)
