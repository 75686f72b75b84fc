"""Comparisons between cells: which is best, by how much, and how many seeds it takes to tell."""

import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from batchq.api.errors import BatchqError
from batchq.stats.intervals import MAX_RESAMPLED_SEEDS, Interval, bootstrap_interval, checked_level, resampling_weights
from batchq.stats.metrics import Metric, score_of
from batchq.stats.score import Score
from batchq.store import stored
from batchq.store.cells import format_value, params_at, select

Setting = Mapping[str, Any] | str
"""Values of some coordinates. A bare string is a learner's label."""


@dataclass(frozen=True)
class Best:
    """The best cell of a result, as `best` returns it.

    >>> result = bq.sweep(bq.worlds.Track(), bq.learners.QLearning(epsilon=[0.1, 1]), seeds=10, steps=2000)
    >>> winner = bq.stats.best(result)
    >>> winner.judged_by
    'reward per step (higher is better)'
    >>> result.sel(winner.params).mean_reward.shape
    (10,)

    Attributes:
        params: the settings of the cell with the best mean.
        metric: the variable that it was judged by.
        judged_by: the same in words, with which way is better.
        mean: that cell's own mean, as in `summary`. As the best of several, it is biased in the cell's favour.
        score: the unbiased score, which is what the choice is worth on seeds that had no part in it.
        interval: the confidence interval of the `score`.
        win_probability: for each cell, the share of resamples of the seeds in which it comes first.
        notes: warnings about the runs and about the choice.
    """

    params: dict[str, Any]
    metric: str
    judged_by: str
    mean: float
    score: float
    interval: Interval
    win_probability: xr.DataArray = field(repr=False)
    notes: list[str]


def best(result: xr.Dataset, metric: Metric = None, *, maximize: bool | None = None, confidence: float = 0.95) -> Best:
    """The best cell, with its own mean and with a score that is free of selection bias.

    The best of many means is too high. So each half of the seeds scores the cell that the other half chooses.

    >>> result = bq.sweep(bq.worlds.Track(), bq.learners.QLearning(epsilon=[0.1, 1]), seeds=10, steps=2000)
    >>> bq.stats.best(result).params
    {'epsilon': 0.1}

    Args:
        result: a sweep's result, with at least 2 seeds.
        metric, maximize: what runs are judged by, as in `scores`.
        confidence: the level of the score's interval.
    """
    score = score_of(result, metric, maximize)
    _check_several_seeds(score)
    score.check_one_scale()
    sign = score.sign
    failures = score.by_cell(score.failed).sum(axis=1)
    eligible = np.flatnonzero(failures == failures.min())
    merits = sign * score.by_cell(score.failures_as_worst())[eligible]

    winner = eligible[merits.sum(axis=1).argmax()]
    wins = np.zeros(score.cells.shape)
    wins.flat[eligible] = _win_shares(merits)

    held_out = sign * _cross_validated(merits)
    unbiased = float(held_out.mean())
    # Where the choice is in doubt, the halves' scores are correlated, so the interval is that of half the seeds.
    widening = 1 if wins.flat[winner] > 0.99 else 2**0.5
    ends = [float(unbiased + widening * (end - unbiased)) for end in bootstrap_interval(held_out, confidence)]

    with np.errstate(invalid="ignore"):
        mean = float(score.by_cell(score.values)[winner].mean())
    params = params_at(score.cells, winner)
    return Best(
        params=params,
        metric=score.name,
        judged_by=score.title,
        mean=mean,
        score=unbiased,
        interval=Interval(*ends),
        win_probability=score.cells.copy(data=wins).rename("win_probability"),
        notes=_notes_on_the_choice(score, params) + score.notes,
    )


def _cross_validated(merits: np.ndarray) -> np.ndarray:
    """From (cell, seed) to (seed,): each seed's merit in the cell that the other half of the seeds chooses."""
    totals = merits.sum(axis=1)
    held_out = np.empty(merits.shape[1])
    for half in (slice(0, None, 2), slice(1, None, 2)):
        chosen = np.argmax(totals - merits[:, half].sum(axis=1))
        held_out[half] = merits[chosen, half]
    return held_out


def _win_shares(merits: np.ndarray) -> np.ndarray:
    """From (cell, seed) to (cell,): the share of resamples in which a cell comes first. Ties share a win."""
    n_cells, n_seeds = merits.shape
    if n_seeds > MAX_RESAMPLED_SEEDS:  # batches of seeds stand in for seeds
        starts = np.linspace(0, n_seeds, MAX_RESAMPLED_SEEDS // 5, endpoint=False).astype(int)
        merits = np.add.reduceat(merits - merits.mean(), starts, axis=1)
    weights = resampling_weights(merits.shape[1])
    wins = np.zeros(n_cells)
    for part in np.array_split(weights, min(len(weights), 1 + n_cells // 5000)):
        means = part @ merits.T
        top = means.max(axis=1, keepdims=True)
        is_first = means >= top - 1e-12 * abs(top)
        wins += (is_first / is_first.sum(axis=1, keepdims=True)).sum(axis=0)
    return wins / len(weights)


def _notes_on_the_choice(score: Score, params: dict[str, Any]) -> list[str]:
    notes = []
    world_settings = stored.world_settings(score.result)
    if edges := _settings_on_an_edge(score.cells, params, world_settings):
        notes.append(f"It lies on the grid's edge ({', '.join(edges)}), so a better setting may lie beyond.")
    if world_settings:
        notes.append(f"The cells differ in the world's {' and '.join(world_settings)}, so it may just have it easiest.")
    if score.failed.any():
        notes.append(
            "A run that diverged or lacks a score counts as the worst, and only cells with the fewest such could win."
        )
    if score.name in ("mean_reward", "reward") and "episode_return" in score.result:
        notes.append("Reward per step ignores how long episodes last and how they end. The default score does not.")
    return notes


def _settings_on_an_edge(cells: xr.DataArray, params: dict[str, Any], world_settings: list[str]) -> list[str]:
    """The learner's settings that are the lowest or the highest that it tried, where one could go further."""
    if "learner" in params:
        cells = select(cells, {"learner": params["learner"]})
    edges = []
    for name, value in params.items():
        tried = cells[name].values
        is_at_a_bound = name in ("alpha", "epsilon", "gamma") and value in (0, 1)
        if name in world_settings or tried.dtype.kind not in "if" or is_at_a_bound:
            continue
        lowest, highest = np.nanmin(tried), np.nanmax(tried)
        if lowest < highest and value in (lowest, highest):
            edges.append(f"{name}={format_value(value)}")
    return edges


def compare(
    result: xr.Dataset,
    a: Setting,
    b: Setting | None = None,
    metric: Metric = None,
    *,
    maximize: bool | None = None,
    confidence: float = 0.95,
) -> xr.Dataset:
    """The paired t-test of setting `a` against setting `b`.

    The Dataset has the mean `difference` a - b, its interval from `low` to `high`, the `p_value`, and the
    `probability_of_improvement`, which is that of a run of `a` beating an unrelated run of `b`. Dimensions that
    `a` and `b` leave open make many comparisons, and then the intervals are Bonferroni's and the p-values Holm's.

    >>> result = bq.sweep(bq.worlds.Track(), bq.learners.QLearning(epsilon=[0.1, 1]), seeds=10, steps=2000)
    >>> test = bq.stats.compare(result, {"epsilon": 0.1}, {"epsilon": 1})
    >>> bool(test.difference > 0), bool(test.p_value < 0.05)
    (True, True)

    Args:
        result: a sweep's result, with at least 2 seeds.
        a, b: values of some coordinates, or a learner's label. Without `b`, `a` is compared with every cell.
        metric, maximize: what runs are judged by, as in `scores`.
        confidence: the level at which all the intervals hold together.
    """
    from scipy import special  # here, because it is slow to import, and a summary does without it

    score = score_of(result, metric, maximize)
    _check_several_seeds(score)
    runs_a, runs_b = _paired(score, a, b)
    differences = runs_a - runs_b
    n = differences.sizes["seed"]
    mean = differences.mean("seed")
    standard_error = differences.std("seed", ddof=1) / n**0.5

    with_itself = int((differences == 0).all("seed").sum()) if b is None else 0
    comparisons = max(1, mean.size - with_itself)
    tail = (1 - checked_level("confidence", confidence)) / (2 * comparisons)
    half_width = special.stdtrit(n - 1, 1 - tail) * standard_error
    with np.errstate(all="ignore"):
        t = mean.values / standard_error.values
        p_values = np.nan_to_num(2 * special.stdtr(n - 1, -abs(t)), nan=1)

    improvement = xr.apply_ufunc(
        _probability_of_exceeding,
        score.sign * runs_a,
        score.sign * runs_b,
        input_core_dims=[["seed"], ["seed"]],
        vectorize=True,
    )
    statistics = {
        "difference": mean,
        "low": mean - half_width,
        "high": mean + half_width,
        "p_value": mean.copy(data=_holm(p_values.ravel(), comparisons).reshape(mean.shape)),
        "probability_of_improvement": improvement,
    }
    return score.dataset(statistics, comparisons=comparisons)


def _holm(p_values: np.ndarray, comparisons: int) -> np.ndarray:
    """Adjusted for multiple comparisons (Holm, 1979)."""
    order = np.argsort(p_values)
    factors = np.maximum(comparisons - np.arange(p_values.size), 1)
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(p_values[order] * factors).clip(max=1)
    return adjusted


def _probability_of_exceeding(x: np.ndarray, y: np.ndarray) -> float:
    """P(X > Y) + P(X = Y) / 2, over all pairs: the Mann-Whitney statistic."""
    y = np.sort(y)
    below = np.searchsorted(y, x, "left").mean()
    at_or_below = np.searchsorted(y, x, "right").mean()
    return (below + at_or_below) / (2 * y.size)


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
    """How many seeds `compare` would need to detect a true difference, going by the spread in a pilot sweep.

    >>> result = bq.sweep(bq.worlds.Track(), bq.learners.QLearning(epsilon=[0.1, 1]), seeds=10, steps=2000)
    >>> bq.stats.seeds_needed(result, 0.01) > bq.stats.seeds_needed(result, 0.05)
    True

    Args:
        result: the pilot sweep's result, with at least 2 seeds.
        difference: the smallest difference in the mean score that matters.
        a, b: two settings, as in `compare`, whose pairing then counts. Without them, it assumes two independent
            cells, each with the largest spread of any.
        metric, maximize: what runs are judged by, as in `scores`.
        power: the probability of detecting the difference.
        confidence: 1 minus the test's significance level.
    """
    from scipy import special

    if not 0 < abs(difference) < np.inf:
        raise BatchqError(f"difference must be a number other than 0, got {difference}")
    score = score_of(result, metric, maximize)
    _check_several_seeds(score)
    if a is None:
        score.check_one_scale()
        largest_sd = score.failures_as_worst().values.std(axis=-1, ddof=1).max()
        sd_of_differences = 2**0.5 * largest_sd
    else:
        runs_a, runs_b = _paired(score, a, b)
        sd_of_differences = float((runs_a - runs_b).std("seed", ddof=1).max())
    quantile = (1 + checked_level("confidence", confidence)) / 2
    power = checked_level("power", power)
    if not sd_of_differences:
        return 2

    def has_the_power(n: int) -> bool:
        noncentrality = abs(difference) / sd_of_differences * n**0.5
        critical = special.stdtrit(n - 1, quantile)
        return noncentrality > 100 or 1 - np.nan_to_num(special.nctdtr(n - 1, noncentrality, critical)) >= power

    return bisect.bisect_left(range(2**50), True, lo=2, key=has_the_power)


def _paired(score: Score, a: Setting, b: Setting | None) -> tuple[xr.DataArray, xr.DataArray]:
    """The scores of two settings, which broadcast against each other."""
    if score.scoring.scale:
        scales = score.scales().broadcast_like(score.values)
        scales_a, scales_b = xr.broadcast(*_select_both(scales, a, b))
        differ = (scales_a != scales_b).values
        score.check_one_scale(np.array([scales_a.values[differ], scales_b.values[differ]]))
    return _select_both(score.failures_as_worst(), a, b)


def _select_both(values: xr.DataArray, a: Setting, b: Setting | None) -> tuple[xr.DataArray, xr.DataArray]:
    of_a = select(values, _as_params(a))
    of_b = select(values, _as_params(b))
    if any(not np.array_equal(of_a[dim], of_b[dim]) for dim in set(of_a.dims) & set(of_b.dims)):
        raise BatchqError("the two settings hold different cells, which cannot be paired: name one cell in `a`")
    scalars = [name for name, coordinate in of_b.coords.items() if not coordinate.ndim]
    return of_a.reset_coords(drop=True), of_b.drop_vars(scalars)


def _as_params(setting: Setting | None) -> Mapping[str, Any]:
    return {"learner": setting} if isinstance(setting, str) else setting or {}


def _check_several_seeds(score: Score) -> None:
    if score.n_seeds < 2:
        raise BatchqError("one seed says nothing of how runs differ: this takes at least 2")
