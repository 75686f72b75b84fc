"""The counts of each window, for a result that lacks them, as format version 1 does. They follow from its means."""

import numpy as np
import xarray as xr

from batchq.store import stored
from batchq.store.experiment import Experiment

_EXACT = 1e13  # a mean's numerator times its denominator, up to which float64 tells the fraction from all others


def estimated(result: xr.Dataset) -> np.ndarray:
    """(run, window): the steps under an episode budget, which are exact, or else the episodes, which may not be."""
    unit, runs = "episode" if "episode" in result.coords else "step", result["mean_reward"]
    starts, ends, are_all = stored.window_bounds(result, unit)
    lengths, episodes_run, steps_run = (
        result[name].transpose(*runs.dims, ...).values.reshape(runs.size, -1)
        for name in ("episode_length", "episodes_run", "steps_run")
    )
    if unit == "step":
        covers_the_run = are_all and ends[-1] == (Experiment.of(result.attrs).steps or ends[-1])
        return _episodes(ends - starts, lengths, starts[0] == 0, episodes_run[:, 0] if covers_the_run else None)

    steps = np.rint(np.clip(episodes_run - starts, 0, ends - starts) * np.nan_to_num(lengths))
    met_its_cap = (starts <= episodes_run) & (episodes_run < ends) & runs.notnull().values.reshape(-1, 1)
    unfinished = steps_run - steps.sum(axis=1, keepdims=True)
    return np.asarray(steps + np.where(met_its_cap & are_all, unfinished, 0))


def _episodes(widths: np.ndarray, lengths: np.ndarray, from_the_start: bool, total: np.ndarray | None) -> np.ndarray:
    """(run, window), from the mean `lengths` of the episodes that ended in each window, which are NaN if none did.

    A count times its mean length is a whole number of steps. So the count is a multiple of the mean's denominator,
    and it is taken to be the largest that leaves room for the episodes of all later windows. That can be too many,
    where a long episode follows short ones. Each run's `total`, if it is known, corrects the last count.

    >>> _episodes(np.array([10, 10, 10]), np.array([[3.5, np.nan, 4.0]]), True, np.array([6]))
    array([[2., 0., 4.]])
    """
    ended, run = lengths > 0, np.arange(len(lengths))
    least = np.zeros(lengths.shape)
    least[ended] = _denominators(lengths[ended])
    least_steps = np.rint(least * np.where(ended, lengths, 0))

    spare = np.cumsum(widths - least_steps, axis=1)
    spare = np.minimum.accumulate(spare[:, ::-1], axis=1)[:, ::-1]
    if not from_the_start:  # the first episode began before the first window, by some part of its length
        first_length = np.nan_to_num(lengths[run, ended.argmax(axis=1)])
        head_start = np.clip(widths[0] / 20, first_length / 2, 5 * first_length)
        spare = spare + np.maximum(head_start, -spare[:, 0])[:, None]

    counts, steps_taken = least.T.copy(), np.zeros(len(lengths))
    for count, steps, room in zip(counts, least_steps.T.copy(), spare.T.copy(), strict=True):
        more = np.floor((room - steps_taken) / np.maximum(steps, 1)).clip(0)
        steps_taken += more * steps
        count += more * count

    if total is not None:
        last = widths.size - 1 - ended[:, ::-1].argmax(axis=1)
        excess = counts.sum(axis=0) - total
        explained = (excess > 0) & (excess < counts[last, run]) & (excess % np.maximum(least[run, last], 1) == 0)
        counts[last, run] -= np.where(explained, excess, 0)
    return counts.T


def _denominators(means: np.ndarray) -> np.ndarray:
    """The least whole number that makes each mean whole, by continued fractions. 1 if floats cannot tell."""
    found = np.ones(means.size)
    at: np.ndarray = np.flatnonzero(means != np.rint(means))
    means, rest = means[at], means[at] - np.floor(means[at])
    before: np.ndarray = np.zeros(at.size)
    denominator: np.ndarray = np.ones(at.size)
    while at.size:
        with np.errstate(divide="ignore", invalid="ignore"):
            inverse = 1 / rest
            term = np.floor(inverse)
            before, denominator, rest = denominator, term * denominator + before, inverse - term
            numerator = means * denominator
            telling = numerator * denominator < _EXACT
            whole = telling & (abs(numerator - np.rint(numerator)) <= 1e-15 * numerator)
        found[at[whole]] = denominator[whole]
        going = np.flatnonzero(telling & ~whole)
        at, means, rest = at[going], means[going], rest[going]
        before, denominator = before[going], denominator[going]
    return found
