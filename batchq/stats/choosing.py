"""Which setting is better, and how sure that is."""

import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from batchq.api.errors import BatchqError
from batchq.stats.intervals import MOST_SEEDS, Interval, bootstrap_interval, level, resampling_weights
from batchq.stats.metrics import Metric, score_of
from batchq.stats.output import dataset
from batchq.stats.score import Score
from batchq.store import stored
from batchq.store.cells import place, select, text

Setting = Mapping[str, Any] | str
"""Values of some coordinates. A bare string is a learner's label."""


@dataclass(frozen=True)
class Best:
    params: dict[str, Any]
    """The cell with the best mean."""
    metric: str
    """The variable that it was judged by."""
    judged_by: str
    """The same in words, with which way is better."""
    mean: float
    """That cell's own mean, as in `summary`. Being the best of several, it flatters the cell."""
    score: float
    """The unbiased score: what the choice is worth on seeds that had no part in it."""
    interval: Interval
    """Of the `score`."""
    win_probability: xr.DataArray = field(repr=False)
    """For each cell, the share of resamples of the seeds in which it comes first."""
    notes: list[str]


def best(result: xr.Dataset, metric: Metric = None, *, maximize: bool | None = None, confidence: float = 0.95) -> Best:
    """The best cell, with its own mean and with a score that is free of the winner's luck.

    The best of many means is too high. So each half of the seeds scores the cell that the other half chooses.
    """
    judged = _enough(score_of(result, metric, maximize))
    judged.check_one_scale()
    cells, n, direction = judged.values.isel(seed=0, drop=True), judged.values.sizes["seed"], judged.sign
    failed = judged.failed.values.reshape(-1, n).sum(axis=1)
    eligible = np.flatnonzero(failed == failed.min())
    rows = direction * judged.with_worst().values.reshape(-1, n)[eligible]

    totals, held_out = rows.sum(axis=1), np.empty(n)
    for fold in (slice(0, None, 2), slice(1, None, 2)):
        held_out[fold] = direction * rows[np.argmax(totals - rows[:, fold].sum(axis=1)), fold]
    wins = np.zeros(cells.size)
    wins[eligible] = _win_shares(rows)
    winner, score = eligible[totals.argmax()], float(held_out.mean())
    # Where the choice is in doubt, the halves' scores are correlated, so the interval is that of half the seeds.
    widen = 1 if wins[winner] > 0.99 else 2**0.5
    interval = Interval(*(float(score + widen * (end - score)) for end in bootstrap_interval(held_out, confidence)))

    params = place(cells, winner)
    notes = _edges(cells, params, worlds=stored.world_settings(judged.result))
    if failed.any():
        notes.append(
            "A run that diverged or lacks a score counts as the worst, and only cells with the fewest such could win."
        )
    if judged.name in ("mean_reward", "reward") and "episode_return" in judged.result:
        notes.append("Reward per step ignores how episodes end, and can favour dawdling. The default score does not.")
    with np.errstate(invalid="ignore"):
        mean = float(judged.values.values.reshape(-1, n)[winner].mean())
    return Best(
        params=params,
        metric=judged.name,
        judged_by=judged.title,
        mean=mean,
        score=score,
        interval=interval,
        win_probability=cells.copy(data=wins.reshape(cells.shape)).rename("win_probability"),
        notes=notes + judged.notes,
    )


def _win_shares(rows: np.ndarray) -> np.ndarray:
    if rows.shape[1] > MOST_SEEDS:  # batches of seeds stand in for seeds
        starts = np.linspace(0, rows.shape[1], MOST_SEEDS // 5, endpoint=False).astype(int)
        rows = np.add.reduceat(rows - rows.mean(), starts, axis=1)
    wins, weights = np.zeros(len(rows)), resampling_weights(rows.shape[1])
    for some in np.array_split(weights, min(len(weights), 1 + len(rows) // 5000)):
        means = some @ rows.T
        top = means.max(axis=1, keepdims=True)
        first = means >= top - 1e-12 * abs(top)
        wins += (first / first.sum(axis=1, keepdims=True)).sum(axis=0)
    return wins / len(weights)


def _edges(cells: xr.DataArray, params: dict[str, Any], worlds: list[str]) -> list[str]:
    rivals, edges = select(cells, {name: params[name] for name in params.keys() & {"learner"}}), []
    for name, value in params.items():
        tried = rivals[name].values
        at_a_bound = name in ("alpha", "epsilon", "gamma") and value in (0, 1)
        if name not in worlds and tried.dtype.kind in "if" and np.nanmin(tried) < np.nanmax(tried) and not at_a_bound:
            edges += [f"{name}={text(value)}"] * (value in (np.nanmin(tried), np.nanmax(tried)))
    notes = [f"It lies on the grid's edge ({', '.join(edges)}), so a better setting may lie beyond."] * bool(edges)
    return notes + [f"The cells differ in the world's {' and '.join(worlds)}, so it may just have it easiest."] * bool(
        worlds
    )


def compare(
    result: xr.Dataset,
    a: Setting,
    b: Setting | None = None,
    metric: Metric = None,
    *,
    maximize: bool | None = None,
    confidence: float = 0.95,
) -> xr.Dataset:
    """Setting `a` less setting `b`, seed by seed. Without `b`, against every cell.

    Dimensions that `a` and `b` leave open make many comparisons, and then the intervals are Bonferroni's and
    the p-values Holm's. `probability_of_improvement` is that of a run of `a` beating an unrelated run of `b`.
    """
    score = _enough(score_of(result, metric, maximize))
    ours, theirs = _paired(score, a, b)
    differences, n = ours - theirs, ours.sizes["seed"]
    mean, error = differences.mean("seed"), differences.std("seed", ddof=1) / n**0.5
    count = max(1, mean.size - (b is None) * int((differences == 0).all("seed").sum()))
    reach = special.stdtrit(n - 1, 1 - (1 - level("confidence", confidence)) / (2 * count)) * error

    with np.errstate(all="ignore"):
        p = np.nan_to_num(2 * special.stdtr(n - 1, -abs(mean.values / error.values)), nan=1).ravel()
    order = np.argsort(p)
    p[order] = np.maximum.accumulate(p[order] * np.maximum(count - np.arange(p.size), 1)).clip(max=1)

    def beats(x: np.ndarray, y: np.ndarray) -> float:
        return sum(np.searchsorted(np.sort(y), x, side).mean() for side in ("left", "right")) / (2 * n)  # type: ignore[call-overload]

    better = (score.sign * runs for runs in (ours, theirs))
    improvement = xr.apply_ufunc(beats, *better, input_core_dims=[["seed"]] * 2, vectorize=True)
    variables = {"difference": mean, "low": mean - reach, "high": mean + reach}
    variables |= {"p_value": mean.copy(data=p.reshape(mean.shape)), "probability_of_improvement": improvement}
    attributes = score.attributes | {"comparisons": count, "notes": " ".join(score.notes)}
    return dataset(variables, result, attributes)


def seeds_needed(
    result: xr.Dataset,
    difference: float,
    a: Setting | None = None,
    b: Setting | None = None,
    metric: Metric = None,
    *,
    maximize: bool | None = None,
    power: float = 0.8,
    confidence: float = 0.95,
) -> int:
    """How many seeds would show a true `difference` with that `power`, going by this result's spread.

    Name two settings to count on their pairing. Without them, it takes two unpaired cells of the widest spread.
    """
    if not 0 < abs(difference) < np.inf:
        raise BatchqError(f"difference must be a number other than 0, got {difference}")
    score = _enough(score_of(result, metric, maximize))
    if a is None:
        score.check_one_scale()
        spread = 2**0.5 * score.with_worst().values.std(axis=-1, ddof=1).max()
    else:
        ours, theirs = _paired(score, a, b)
        spread = float((ours - theirs).std("seed", ddof=1).max())
    tail, power = (1 + level("confidence", confidence)) / 2, level("power", power)

    def suffices(n: int) -> bool:
        shift, critical = abs(difference) / spread * n**0.5, special.stdtrit(n - 1, tail)
        return shift > 100 or 1 - np.nan_to_num(special.nctdtr(n - 1, shift, critical)) >= power

    return bisect.bisect_left(range(2**50), True, lo=2, key=suffices) if spread else 2


def _paired(score: Score, a: Setting, b: Setting | None) -> tuple[xr.DataArray, xr.DataArray]:
    def sides(values: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
        ours, theirs = (select(values, {"learner": x} if isinstance(x, str) else x or {}) for x in (a, b))
        if any(not np.array_equal(ours[dim], theirs[dim]) for dim in set(ours.dims) & set(theirs.dims)):
            raise BatchqError("the two settings hold different cells, which cannot be paired: name one cell in `a`")
        return ours.reset_coords(drop=True), theirs.drop_vars([name for name, c in theirs.coords.items() if not c.ndim])

    if score.scoring.scale:
        scales = xr.broadcast(*sides(score.scales().broadcast_like(score.values)))
        score.check_one_scale(np.array([side.values[(scales[0] != scales[1]).values] for side in scales]))
    return sides(score.with_worst())


def _enough(score: Score) -> Score:
    if score.values.sizes["seed"] < 2:
        raise BatchqError("one seed says nothing of how runs differ: this takes at least 2")
    return score
