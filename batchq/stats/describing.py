"""What the runs of a result are like."""

import itertools
from typing import Any

import numpy as np
import xarray as xr

from batchq.analysis import stored
from batchq.core.errors import BatchqError
from batchq.core.world import World
from batchq.stats.intervals import bootstrap_interval
from batchq.stats.scores import Metric, failures, scores, sign, troubles, with_worst
from batchq.sweeps.cells import flat, place, settings

_BINS, _CELLS_A_BIN = 8, 25  # for a setting that was drawn at random


def summary(result: xr.Dataset, metric: Metric = "mean_reward", confidence: float = 0.95) -> xr.Dataset:
    """For each cell: the mean with its bootstrap interval, the spread, and how many runs went wrong.

    `iqm` is the mean of the middle half. A run that has no score makes its cell's figures NaN: see `missing`.
    """
    values = scores(result, metric)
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
    counts = {name: runs.sum("seed") for name, runs in failures(result, metric).items()}
    return xr.Dataset({name: cell.copy(data=x) for name, x in figures.items()} | counts, attrs={"seeds": n})


def worst(result: xr.Dataset, metric: Metric = "mean_reward", *, best: bool = False) -> dict[str, Any]:
    """The settings and seed of the worst run, as `bq.replay` takes them. One with no score is the worst of all."""
    values = scores(result, metric)
    merit = np.nan_to_num(sign(metric) * values.values, nan=-np.inf)
    index = merit.argmax() if best else merit.argmin()
    return place(values, index) | {"seed": values.seed.values[index % values.sizes["seed"]].item()}


def variance(result: xr.Dataset, metric: Metric = "mean_reward") -> xr.DataArray:
    """The share of the variance among runs that comes from each setting, from their interactions, and from the seed.

    In a random search, a setting's values are put into up to eight bins, and what those miss counts as interaction.
    Fewer than 50 draws cannot tell settings apart, and give one joint share.
    """
    values = scores(result, metric)
    runs = with_worst(values.values, sign(metric)).reshape(-1, values.sizes["seed"])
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
    return xr.DataArray(
        shares, {"source": list(parts)}, name="share", attrs={"notes": " ".join(troubles(result, metric))}
    )


def _groups(values: np.ndarray, crossed: bool) -> np.ndarray:
    """With few cells to a group, any setting would seem to explain them all. Then there is just one group."""
    distinct, group = np.unique(values.astype(str) if values.dtype.kind == "O" else values, return_inverse=True)
    if crossed or distinct.size <= min(2 * _BINS, values.size // 2):
        return group
    return group * min(_BINS, values.size // _CELLS_A_BIN) // distinct.size


def greedy_actions(result: xr.Dataset, world: World | None = None) -> xr.DataArray:
    """Each run's best action in each state, or -1 where several tie or the table is NaN.

    A table does not say which actions are forbidden, so a world of your own that forbids some must be given.
    """
    if "q" not in result:
        raise BatchqError("the result has no Q tables: it needs keep_q=True, and a learner of Q")
    q, world = result.q.transpose(..., "state", "action"), world or stored.built_in_world(result)
    tables = np.nan_to_num(q.values, nan=-np.inf)
    if world and world.has_masks:
        tables = np.where(_allowed(world, q.shape[-2:]), tables, -np.inf)
    alone = (tables == tables.max(axis=-1, keepdims=True)).sum(axis=-1) == 1
    return q.isel(action=0, drop=True).copy(data=np.where(alone, tables.argmax(axis=-1), -1)).rename("action")


def _allowed(world: World, shape: tuple[int, ...]) -> np.ndarray:
    from batchq.exact.enumerator import NotEnumerable
    from batchq.exact.search import model

    try:
        met = model(world).met
    except NotEnumerable:
        return np.ones(shape, bool)
    return np.pad(met, [(0, size - own) for size, own in zip(shape, met.shape, strict=True)])


def policies(result: xr.Dataset, world: World | None = None, most: int = 20) -> xr.Dataset:
    """The share of each cell's seeds that end in each greedy policy, commonest first.

    `action` is (policy, state), as `greedy_actions` has it. `other` is the share beyond the `most` commonest.
    """
    actions = greedy_actions(result, world)
    actions = actions if "seed" in actions.dims else actions.expand_dims("seed")
    runs = actions.isel(state=0, drop=True)
    rows = np.ascontiguousarray(actions.values.reshape(runs.size, -1).astype(np.int32))
    _, first, which, counts = np.unique(rows.view(f"V{rows[0].nbytes}"), True, True, True)
    top = np.argsort(-counts, kind="stable")[:most]
    share = (runs.copy(data=which.reshape(runs.shape)) == xr.DataArray(top, dims="policy")).mean("seed")
    variables = {"share": share, "other": 1 - share.sum("policy"), "action": (("policy", "state"), rows[first[top]])}
    return xr.Dataset(variables, {"policy": np.arange(top.size), "state": actions.state})
