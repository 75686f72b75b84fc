"""How runs learn, and how they differ."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from batchq import stats
from batchq.api.errors import BatchqError, unknown
from batchq.api.scoring import scoring_of
from batchq.api.world import World
from batchq.plot.style import is_geometric, legend, plain, prepared_axes
from batchq.stats.curves import UNITS, Windows, fill_gaps
from batchq.stats.metrics import Metric, default_metric, score_of
from batchq.store import stored
from batchq.store.cells import format_params, params_at, select
from batchq.store.experiment import Experiment
from batchq.store.loading import unfinished

_BANDS = {"mean": "bands: 95% bootstrap interval of the mean", "runs": "bands: 90% of runs (95% tolerance interval)"}
_MAX_SOLVED_STATES = 2000  # a larger world is not solved just to draw a line
_MAX_DOTS = 1000  # for one cell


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
    """The mean learning curve of each cell, with what the best policy and the random one get.

    >>> learner = bq.learners.QLearning(alpha=[0.1, 0.5], epsilon=[0.1, 1])
    >>> result = bq.sweep(bq.worlds.Track(), learner, seeds=5, steps=2000)
    >>> bq.plot.curves(result).get_ylabel()
    'reward per step'

    Args:
        result: a sweep's result, which may be unfinished.
        variable: the curve to draw. The default is the metric's.
        metric, maximize: what ranks the cells, as in `bq.stats.scores`.
        band: "mean" for a confidence interval of the mean, "runs" for a tolerance interval, or None.
        most: how many cells to draw. Of more, it shows the best, the worst and some between.
        world: the world to solve for the optimum and the random policy. The default is the result's own, if that is
            built in, small, and has nothing hidden.
        ax: the axes to draw on. The default is a new figure.
    """
    variable = variable or curve_of(result, metric)
    if variable not in _curves_in(result):
        raise unknown("curve", variable, _curves_in(result))
    if band not in (*_BANDS, None):
        raise unknown("band", band, _BANDS)
    cells, title = _cells_to_draw(result, metric, maximize, most)
    ax = prepared_axes(ax)
    unit = result[variable].dims[-1]
    x = result[unit].values
    is_unfinished = bool(unfinished(result))

    lines, labels = [], []
    for params in cells:
        runs = _finite_curves(select(result, params), variable)
        # The mean of the runs that remain would mislead, so a value that is missing leaves a gap.
        mean = runs.mean("seed", skipna=is_unfinished)
        (line,) = ax.plot(x, mean, marker="o" if x.size < 8 else "")
        if band == "runs" or (band == "mean" and runs.sizes["seed"] > 1):
            low, high = stats.tolerance_interval(runs) if band == "runs" else stats.bootstrap_interval(runs)
            ax.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        lines.append(line)
        labels.append(plain(format_params(params) or "mean of the seeds", 70) + _remark_on_gaps(runs))
    baselines = _draw_baselines(ax, _baselines(result, variable, world))
    lines += baselines.values()
    labels += baselines.keys()

    legend(ax, lines, labels, _BANDS[band] if band and result.seed.size > 1 else None)
    caption = scoring_of(result[variable]).long_name or variable
    ax.set(xlabel=unit, ylabel=plain(caption, 36), xscale="log" if is_geometric(x) else "linear")
    ax.set_title(title, fontsize="small", loc="left")
    if variable == "q_error" and all((np.nan_to_num(line.get_ydata(), nan=1) > 0).all() for line in lines):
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


def _finite_curves(cell: xr.Dataset, variable: str) -> xr.DataArray:
    """(seed, window), with NaN in place of infinity."""
    runs = cell[variable]
    if scoring_of(runs).over_windows == "mean by episode":
        runs = runs.copy(data=fill_gaps(Windows(cell), variable).reshape(runs.shape))
    if "seed" not in runs.dims:
        runs = runs.expand_dims("seed")
    return runs.where(np.isfinite(runs))


def _remark_on_gaps(runs: xr.DataArray) -> str:
    share = float(runs.isnull().mean())
    if not share:
        return ""
    return f" ({100 * share:.2g}% not finite)" if share < 0.99 else " (not finite)"


def _draw_baselines(ax: Axes, baselines: dict[str, float]) -> dict[str, Line2D]:
    """Gives their lines, by label. A random policy far below the curves would squash them, so it is only named."""
    low, high = ax.get_ylim()
    lines = {}
    for name, value in baselines.items():
        label = f"{name}: {value:,.5g}"
        if name == "optimum" or value > low - (high - low) / 2:
            lines[label] = ax.axhline(value, color="0.25", linestyle="--" if name == "optimum" else ":", linewidth=1)
        else:
            (invisible,) = ax.plot([], [], linestyle="")
            lines[f"{label} (off the scale)"] = invisible
    return lines


def _baselines(result: xr.Dataset, variable: str, world: World | None) -> dict[str, float]:
    """What the best policy and the random one get, exactly, where that is known."""
    from batchq.exact.solve import best_reward_rate, solve
    from batchq.learners import FixedPolicy
    from batchq.stats.evaluate import evaluate

    if world is None:
        world = stored.single_world(result, built_in_only=True)
        if world is None or world.n_states > _MAX_SOLVED_STATES or type(world).observe is not World.observe:
            return {}
    step_limit = Experiment.of(result.attrs).max_episode_steps or world.max_episode_steps

    def start_values(gamma: float, horizon: int | None) -> dict[str, float]:
        return {
            "optimum": solve(world, gamma, horizon=horizon).start_value,
            "random": evaluate(world, FixedPolicy(), gamma, horizon=horizon).start_value,
        }

    try:
        if variable == "reward" and not step_limit:
            return {"optimum": best_reward_rate(world), "random": evaluate(world, FixedPolicy()).reward_rate}
        if variable == "episode_return":
            return start_values(1, step_limit)
        if variable == "policy_value" and (gamma := _common_gamma(result)) is not None:
            return start_values(gamma, None)
    except BatchqError:  # it has no exact answer
        pass
    return {}


def _common_gamma(result: xr.Dataset) -> float | None:
    """The discount, if all cells have the same."""
    if "gamma" in result.coords and result.gamma.size == 1:
        gammas = [result.gamma.item()]
    else:
        experiment = Experiment.of(result.attrs)
        gammas = [experiment.learner_fields(label).get("gamma") for label in experiment.learners]
    if gammas and isinstance(gammas[0], float) and all(gamma == gammas[0] for gamma in gammas):
        return gammas[0]
    return None


def distribution(
    result: xr.Dataset, metric: Metric = None, *, maximize: bool | None = None, most: int = 10, ax: Axes | None = None
) -> Axes:
    """Each cell's runs as dots, with a box from quartile to quartile and a mark at the mean.

    >>> learner = bq.learners.QLearning(alpha=[0.1, 0.5], epsilon=[0.1, 1])
    >>> result = bq.sweep(bq.worlds.Track(), learner, seeds=5, steps=2000)
    >>> ax = bq.plot.distribution(result)

    Args:
        result: a sweep's result.
        metric, maximize: what runs are judged by, as in `bq.stats.scores`.
        most: how many cells to draw. Of more, it shows the best, the worst and some between.
        ax: the axes to draw on. The default is a new figure.
    """
    score = score_of(result, metric, maximize)
    cells, title = _cells_to_draw(result, score, None, most)
    ax = prepared_axes(ax)
    random = np.random.default_rng(0)
    labels = []
    for row, params in enumerate(cells):
        runs = select(score.values, params).values.ravel()
        finite = np.sort(runs[np.isfinite(runs)])
        if finite.size:
            _draw_spread(ax, row, finite, random)
        label = plain(format_params(params), 28)
        if finite.size < runs.size:
            label += f"\n({runs.size - finite.size:,} not finite)"
        labels.append(label)
    ax.set_yticks(range(len(labels)), labels, fontsize="small")
    ax.set(xlabel=plain(score.title) + "\nbox: quartiles, red: mean", ylim=(len(labels) - 0.4, -0.6))
    ax.set_title(title, fontsize="small", loc="left")
    return ax


def _draw_spread(ax: Axes, row: int, rising: np.ndarray, random: np.random.Generator) -> None:
    dots = rising[np.unique(np.linspace(0, rising.size - 1, _MAX_DOTS).astype(int))]  # the extremes among them
    jitter = random.uniform(-0.3, 0.3, dots.size)
    ax.scatter(dots, row + jitter, s=7, alpha=0.35, linewidths=0, color="C0")
    low, high = np.quantile(rising, [0.25, 0.75])
    (box,) = ax.barh(row, high - low, height=0.7, left=low, fill=False, edgecolor="0.25").patches
    box.sticky_edges.x.clear()  # or the axis might start at the box, with no margin
    ax.plot(rising.mean(), row, "|", color="C3", markersize=14, markeredgewidth=2)


def _cells_to_draw(
    result: xr.Dataset, metric: Metric, maximize: bool | None, most: int
) -> tuple[list[dict[str, Any]], str]:
    """All cells in the grid's order or, if they are too many, some at evenly spaced ranks. Also a title for that."""
    if unfinished(result):  # there is nothing to rank them by
        cells = result["steps_run"].isel(seed=0, drop=True, missing_dims="ignore")
        title = f"unfinished; the first {most} of {cells.size:,} cells" if cells.size > most else "unfinished"
        return [params_at(cells, index) for index in range(min(most, cells.size))], title

    score = score_of(result, metric, maximize)
    cells = score.cells
    if cells.size <= most:
        return [params_at(cells, index) for index in range(cells.size)], ""
    chosen = np.linspace(0, cells.size - 1, most).round().astype(int)
    title = f"{most} of {cells.size:,} cells"
    if (ranking := score.ranking()) is not None:
        chosen = ranking[chosen]
        title = plain(f"{title}, from best to worst by {score.caption}")
    return [params_at(cells, index) for index in chosen], title
