"""What the runs of a result are like."""

import itertools
from typing import Any

import numpy as np
import xarray as xr

from batchq.stats.intervals import bootstrap_interval
from batchq.stats.metrics import Metric, score_of
from batchq.stats.output import dataset
from batchq.stats.score import Score
from batchq.store.cells import flat, place, settings
from batchq.sweeps.warnings import capped_runs

_BINS, _CELLS_A_BIN = 8, 25  # for a setting that was drawn at random


def summary(
    result: xr.Dataset, metric: Metric = None, confidence: float = 0.95, *, maximize: bool | None = None
) -> xr.Dataset:
    """For each cell: the mean with its bootstrap interval, the spread, and how many runs went wrong.

    `iqm` is the mean of the middle half. A run that has no score makes its cell's figures NaN: see `missing`.
    """
    score = score_of(result, metric, maximize)
    values = score.values
    cell, n = values.isel(seed=0, drop=True), values.sizes["seed"]
    ordered = np.where(np.isnan(values.values).any(axis=-1, keepdims=True), np.nan, np.sort(values.values))
    low, high = bootstrap_interval(values.values, confidence) if n > 1 else [np.full(cell.shape, np.nan)] * 2
    with np.errstate(invalid="ignore"):
        figures = {
            "mean": ordered.mean(axis=-1),
            "low": low,
            "high": high,
            "sd": ordered.std(axis=-1, ddof=1) if n > 1 else low,
            "min": ordered[..., 0],
            "median": ordered[..., [(n - 1) // 2, n // 2]].mean(axis=-1),
            "max": ordered[..., -1],
            "iqm": ordered[..., n // 4 : n - n // 4].mean(axis=-1),
        }
    counts = {name: runs.sum("seed") for name, runs in _failures(score).items()}
    variables = {name: cell.copy(data=x) for name, x in figures.items()} | counts
    return dataset(variables, result, score.attributes | {"seeds": n, "notes": " ".join(score.notes)})


def _failures(score: Score) -> dict[str, xr.DataArray]:
    """Which runs diverged, which met their cap on steps before their last episode, and which have no finite score."""
    return {
        "diverged": score.for_each_run(score.result.get("diverged")),
        "unfinished": score.for_each_run(capped_runs(score.result)),
        "missing": score.for_each_run(~np.isfinite(score.values)),  # type: ignore[arg-type]
    }


def troubles(result: xr.Dataset, metric: Metric = None, *, maximize: bool | None = None) -> list[str]:
    """What went wrong, in sentences that name the cells."""
    return list(score_of(result, metric, maximize).notes)


def worst(
    result: xr.Dataset, metric: Metric = None, *, maximize: bool | None = None, best: bool = False
) -> dict[str, Any]:
    """The settings and seed of the worst run, as `bq.replay` takes them. One that failed is the worst of all."""
    score = score_of(result, metric, maximize)
    score.check_one_scale()
    values = score.values
    merit = np.where(score.failed, -np.inf, score.sign * values.values)
    index = merit.argmax() if best else merit.argmin()
    return place(values, index) | {"seed": values.seed.values[index % values.sizes["seed"]].item()}


def variance(result: xr.Dataset, metric: Metric = None, *, maximize: bool | None = None) -> xr.DataArray:
    """The share of the variance among runs that comes from each setting, from their interactions, and from the seed.

    In a random search, a setting's values are put into up to eight bins, and what those miss counts as interaction.
    Fewer than 50 draws cannot tell settings apart, and give one joint share.
    """
    score = score_of(result, metric, maximize)
    score.check_one_scale()
    values = score.with_worst()
    runs = values.values.reshape(-1, values.sizes["seed"])
    cells, left = values.isel(seed=0, drop=True), runs.mean(axis=1) - runs.mean()
    groups = {name: _groups(flat(cells[name], cells), cells[name].name in cells.dims) for name in settings(cells)}
    groups = {name: group for name, group in groups.items() if group.any()}
    crossed = [name for name in groups if name in cells.dims]
    for x, y in itertools.combinations(crossed, 2):
        groups[f"{x} x {y}"] = groups[x] * (groups[y].max() + 1) + groups[y]

    parts = {}
    for name, group in groups.items():
        effect = (np.bincount(group, left) / np.bincount(group).clip(1))[group]
        parts[name], left = np.mean(effect**2), left - effect
    if len(crossed) > 2 or len(crossed) < len(settings(cells)):
        parts["other interactions" if all(name in groups for name in settings(cells)) else "settings, jointly"] = (
            np.mean(left**2)
        )
    parts["seed"] = runs.var(axis=1).mean()
    shares = np.array(list(parts.values())) / (runs.var() or 1)
    attributes = score.attributes | {"notes": " ".join(score.notes)}
    return xr.DataArray(shares, {"source": list(parts)}, name="share", attrs=attributes)


def _groups(values: np.ndarray, crossed: bool) -> np.ndarray:
    """With few cells to a group, any setting would seem to explain them all. Then there is just one group."""
    distinct, group = np.unique(values.astype(str) if values.dtype.kind == "O" else values, return_inverse=True)
    if crossed or distinct.size <= min(2 * _BINS, values.size // 2):
        return group
    return group * min(_BINS, values.size // _CELLS_A_BIN) // distinct.size
