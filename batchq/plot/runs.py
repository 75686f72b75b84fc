"""How runs learn, and how they differ."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from batchq import stats
from batchq.api.errors import BatchqError, unknown
from batchq.api.scoring import scoring_of
from batchq.api.world import World
from batchq.plot.style import axes, is_geometric, legend, plain
from batchq.stats.default import default_metric
from batchq.stats.episodes import filled
from batchq.stats.metrics import Metric, score_of
from batchq.stats.windows import UNITS, Windows
from batchq.store import stored
from batchq.store.cells import place, select, words
from batchq.store.experiment import Experiment
from batchq.store.loading import unfinished

_BANDS = {"mean": "bands: 95% bootstrap interval of the mean", "runs": "bands: 90% of runs (95% tolerance interval)"}
_QUICK = 2000  # states: a larger world is not solved just to draw a line


def curves(
    result: xr.Dataset,
    variable: str | None = None,
    *,
    metric: Metric = None,
    maximize: bool | None = None,
    band: str | None = "mean",
    most: int = 6,
    world: World | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean learning curve of each cell. Of more than `most` cells, it shows the best, the worst and some between.

    `metric` ranks the cells, and its curve is the default `variable`. `band` is "mean" for how sure the mean is,
    "runs" for how far runs spread, or None. The exact optimum and the random policy are drawn for a small built-in
    world with nothing hidden, or for the `world` that you give.
    """
    variable, known = variable or curve_of(result, metric), _curves_in(result)
    if variable not in known:
        raise unknown("curve", variable, known)
    if band not in (*_BANDS, None):
        raise unknown("band", band, _BANDS)
    chosen, which = _some_cells(result, metric, maximize, most)
    ax, unit = axes(ax), result[variable].dims[-1]
    x, handles, labels = result[unit].values, [], []
    for params in chosen:
        runs = _runs(select(result, params), variable)
        usable = runs.where(np.isfinite(runs))
        gaps = float(usable.isnull().mean())
        # The mean of the runs that remain would mislead, so a value that is missing leaves a gap.
        mean = usable.mean("seed", skipna=bool(unfinished(result)))
        (line,) = ax.plot(x, mean, marker="o" * (x.size < 8))
        if band == "runs" or (band and runs.sizes["seed"] > 1):
            interval = (stats.bootstrap_interval if band == "mean" else stats.tolerance_interval)(usable)
            ax.fill_between(x, *interval, color=line.get_color(), alpha=0.2, linewidth=0)
        handles.append(line)
        remark = f" ({100 * gaps:.2g}% not finite)" if 0 < gaps < 0.99 else " (not finite)" if gaps else ""
        labels.append(plain(words(params) or "mean of the seeds", 70) + remark)

    low, high = ax.get_ylim()
    for name, value in _baselines(result, variable, world).items():
        near = name == "optimum" or low - (high - low) / 2 < value
        style: Any = {"color": "0.25", "linestyle": "--" if name == "optimum" else ":", "linewidth": 1}
        handles.append(ax.axhline(value, **style) if near else ax.plot([], [], linestyle="")[0])
        labels.append(f"{name}: {value:,.5g}" + " (off the scale)" * (not near))
    legend(ax, handles, labels, _BANDS[band] if band and result.seed.size > 1 else None)
    caption = scoring_of(result[variable]).long_name or variable
    ax.set(xlabel=unit, ylabel=plain(caption, 36), xscale="log" if is_geometric(x) else "linear")
    ax.set_title(which, fontsize="small", loc="left")
    if variable == "q_error" and all((np.nan_to_num(line.get_ydata(), nan=1) > 0).all() for line in handles):
        ax.set_yscale("log")
    return ax


def curve_of(result: xr.Dataset, metric: Metric) -> str:
    """The learning curve that goes with a metric. One that has none, being a total, gets the default score's."""
    name = metric if isinstance(metric, str | None) else str(metric.name)
    if name != "mean_reward" and name not in _curves_in(result):
        name, _ = default_metric(result)
    return "reward" if name == "mean_reward" else str(name)


def _curves_in(result: xr.Dataset) -> list[str]:
    return [str(name) for name, variable in result.items() if variable.dims and variable.dims[-1] in UNITS]


def _runs(cell: xr.Dataset, variable: str) -> xr.DataArray:
    """(seed, window)"""
    runs = cell[variable]
    if scoring_of(runs).over_windows == "mean by episode":
        runs = runs.copy(data=filled(Windows(cell), variable).reshape(runs.shape))
    return runs if "seed" in runs.dims else runs.expand_dims("seed")


def _baselines(result: xr.Dataset, variable: str, world: Any) -> dict[str, float]:
    """What the best policy and the random one get, exactly, where that is known."""
    from batchq.exact.solve import best_reward_rate, solve
    from batchq.learners import FixedPolicy
    from batchq.stats.evaluate import evaluate

    if world is None:
        world = stored.single_world(result, built_in_only=True)
        if world is None or world.n_states > _QUICK or type(world).observe is not World.observe:
            return {}
    experiment = Experiment.of(result.attrs)
    limit = experiment.max_episode_steps or world.max_episode_steps
    if "gamma" in result.coords and result.gamma.size == 1:
        gammas = [result.gamma.item()]
    else:
        gammas = [experiment.learner_fields(label).get("gamma") for label in experiment.learners] or [None]
    try:
        if variable == "reward" and not limit:
            return {"optimum": best_reward_rate(world), "random": evaluate(world, FixedPolicy()).reward_rate}
        if variable == "episode_return" or (
            variable == "policy_value" and isinstance(gammas[0], float) and gammas.count(gammas[0]) == len(gammas)
        ):
            gamma, horizon = (1, limit) if variable == "episode_return" else (gammas[0], None)
            optimum, random = (
                solve(world, gamma, horizon=horizon),
                evaluate(world, FixedPolicy(), gamma, horizon=horizon),
            )
            return {"optimum": optimum.start_value, "random": random.start_value}
    except BatchqError:  # it has no exact answer
        pass
    return {}


def distribution(
    result: xr.Dataset, metric: Metric = None, *, maximize: bool | None = None, most: int = 10, ax: Axes | None = None
) -> Axes:
    """Each cell's runs as dots, with a box from quartile to quartile and a mark at the mean."""
    score = score_of(result, metric, maximize)
    chosen, which = _some_cells(result, score, None, most)
    ax, values = axes(ax), score.values
    random, labels = np.random.default_rng(0), []
    for row, params in enumerate(chosen):
        runs = select(values, params).values.ravel()
        finite = np.sort(runs[np.isfinite(runs)])
        labels.append(
            plain(words(params), 28) + f"\n({runs.size - finite.size:,} not finite)" * (finite.size < runs.size)
        )
        if finite.size:
            dots = finite[np.unique(np.linspace(0, finite.size - 1, 1000).astype(int))]  # the extremes among them
            ax.scatter(dots, row + random.uniform(-0.3, 0.3, dots.size), s=7, alpha=0.35, linewidths=0, color="C0")
            low, high = np.quantile(finite, [0.25, 0.75])
            ax.barh(row, high - low, 0.7, low, fill=False, edgecolor="0.25").patches[0].sticky_edges.x.clear()
            ax.plot(finite.mean(), row, "|", color="C3", markersize=14, markeredgewidth=2)
    ax.set_yticks(range(len(labels)), labels, fontsize="small")
    ax.set(xlabel=plain(score.title) + "\nbox: quartiles, red: mean", ylim=(len(labels) - 0.4, -0.6))
    ax.set_title(which, fontsize="small", loc="left")
    return ax


def _some_cells(
    result: xr.Dataset, metric: Metric, maximize: bool | None, most: int
) -> tuple[list[dict[str, Any]], str]:
    """All cells in the grid's order or, if they are too many, some at evenly spaced ranks. Also words for which."""
    if unfinished(result):  # there is nothing to rank them by
        cells = result["steps_run"].isel(seed=0, drop=True, missing_dims="ignore")
        which = f"unfinished; the first {most} of {cells.size:,} cells" if cells.size > most else "unfinished"
        return [place(cells, index) for index in range(min(most, cells.size))], which
    score = score_of(result, metric, maximize)
    cells = score.values.isel(seed=0, drop=True)
    if cells.size <= most:
        return [place(cells, index) for index in range(cells.size)], ""
    chosen, ranking = np.linspace(0, cells.size - 1, most).round().astype(int), score.ranking()
    which = f"{most} of {cells.size:,} cells"
    if ranking is not None:
        chosen, which = ranking[chosen], plain(f"{which}, from best to worst by {score.caption}")
    return [place(cells, index) for index in chosen], which
