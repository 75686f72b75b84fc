"""How a metric depends on the settings."""

import math
from dataclasses import dataclass

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from batchq import stats
from batchq.api.errors import unknown
from batchq.plot.style import legend, plain, prepared_axes, set_up_axis, text_colour_on
from batchq.stats.metrics import Metric, score_of
from batchq.stats.score import Score
from batchq.store.cells import broadcast_flat, settings

_MAX_JOINED_VALUES = 24  # of a setting that was drawn at random: more are shown as scattered points


@dataclass(frozen=True)
class _Setting:
    name: str
    values: np.ndarray
    """The distinct ones, in order."""
    index: np.ndarray
    """(cell,): which of them each cell has."""
    is_a_dimension: bool


class _Cells:
    """A result's cells in one row. A cell with a failed run has no mean, and never comes first."""

    def __init__(self, score: Score) -> None:
        score.check_one_scale()
        self.score = score
        self.names = settings(score.cells)
        self.means = score.means()
        self.merits = np.nan_to_num(score.sign * self.means, nan=-np.inf)

    def setting(self, name: str) -> _Setting:
        if name not in self.names:
            raise unknown("setting", name, self.names)
        grid = self.score.cells
        of_each_cell = broadcast_flat(grid[name], grid)
        if of_each_cell.dtype.kind in "if":
            values, index = np.unique(of_each_cell, return_inverse=True)
        else:
            labels = list(dict.fromkeys(of_each_cell.tolist()))
            values = np.array(labels, object)
            index = np.array([labels.index(label) for label in of_each_cell.tolist()])
        return _Setting(name, values, index, name in grid.dims)

    def best_of_each(self, groups: np.ndarray) -> np.ndarray:
        """The best cell in each group, given the group of each cell."""
        order = np.argsort(-self.merits, kind="stable")
        _, first_of_each = np.unique(groups[order], return_index=True)
        return order[first_of_each]

    def like_the_best(self, but_for: str) -> np.ndarray:
        """The cells that differ from the best one in at most one setting."""
        best = self.merits.argmax()
        is_alike = np.ones(self.merits.size, bool)
        for name in set(self.names) - {but_for}:
            index = self.setting(name).index
            is_alike &= index == index[best]
        return np.flatnonzero(is_alike)


def heatmap(
    result: xr.Dataset, x: str, y: str, metric: Metric = None, *, maximize: bool | None = None, ax: Axes | None = None
) -> Axes:
    """The mean score over two settings, with any others at their best. A random search is drawn as points.

    >>> learner = bq.learners.QLearning(alpha=[0.1, 0.5], epsilon=[0.1, 1])
    >>> result = bq.sweep(bq.worlds.Track(), learner, seeds=5, steps=2000)
    >>> ax = bq.plot.heatmap(result, "alpha", "epsilon")

    Args:
        result: a sweep's result.
        x, y: the names of two swept settings.
        metric, maximize: what runs are judged by, as in `bq.stats.scores`.
        ax: the axes to draw on. The default is a new figure.
    """
    score = score_of(result, metric, maximize)
    cells = _Cells(score)
    ax = prepared_axes(ax)
    across, up = cells.setting(x), cells.setting(y)
    colours = "viridis" if score.sign > 0 else "viridis_r"
    is_random_search = not across.is_a_dimension and not up.is_a_dimension
    if is_random_search and max(across.values.size, up.values.size) > _MAX_JOINED_VALUES:
        drawn = _draw_points(ax, cells, across, up, colours)
    else:
        drawn = _draw_tiles(ax, cells, across, up, colours)
    ax.figure.colorbar(drawn, ax=ax, label=_mean_label(score))
    return ax


def _draw_points(ax: Axes, cells: _Cells, across: _Setting, up: _Setting, colours: str) -> ScalarMappable:
    x = set_up_axis(ax, "x", across.name, across.values)[across.index]
    y = set_up_axis(ax, "y", up.name, up.values)[up.index]
    best_last = np.argsort(cells.merits)
    return ax.scatter(x[best_last], y[best_last], c=cells.means[best_last], s=14, cmap=colours)


def _draw_tiles(ax: Axes, cells: _Cells, across: _Setting, up: _Setting, colours: str) -> ScalarMappable:
    n_rows, n_columns = up.values.size, across.values.size
    best = cells.best_of_each(up.index * n_columns + across.index)
    means = np.full((n_rows, n_columns), np.nan)
    means[up.index[best], across.index[best]] = cells.means[best]
    image = ax.imshow(means, origin="lower", aspect="auto", cmap=colours)

    for axis, setting in ((ax.xaxis, across), (ax.yaxis, up)):
        ticks = np.arange(0, setting.values.size, math.ceil(setting.values.size / 9))
        axis.set_ticks(ticks, [_tick_label(value) for value in setting.values[ticks]], fontsize="small")
        axis.set_label_text(plain(setting.name))
    if n_columns <= 9 and n_rows <= 14:
        font = "small" if n_columns < 7 else "x-small"
        for row, column in np.argwhere(np.isfinite(means)):
            mean = means[row, column]
            colour = text_colour_on(image.to_rgba(mean))
            ax.text(column, row, f"{mean:.4g}", ha="center", va="center", fontsize=font, color=colour)
    return image


def _tick_label(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) and not math.isnan(value) else plain(value, 14)


def sensitivity(
    result: xr.Dataset, name: str, metric: Metric = None, *, maximize: bool | None = None, ax: Axes | None = None
) -> Axes:
    """The mean score against one setting: with the others at their best for each value, and as in the best cell.

    >>> learner = bq.learners.QLearning(alpha=[0.1, 0.5], epsilon=[0.1, 1])
    >>> result = bq.sweep(bq.worlds.Track(), learner, seeds=5, steps=2000)
    >>> ax = bq.plot.sensitivity(result, "alpha")

    Args:
        result: a sweep's result.
        name: a swept setting.
        metric, maximize: what runs are judged by, as in `bq.stats.scores`.
        ax: the axes to draw on. The default is a new figure.
    """
    score = score_of(result, metric, maximize)
    cells = _Cells(score)
    ax = prepared_axes(ax)
    setting = cells.setting(name)
    x = set_up_axis(ax, "x", name, setting.values)[setting.index]
    ax.set_ylabel(_mean_label(score))

    if not setting.is_a_dimension and setting.values.size > _MAX_JOINED_VALUES:
        best = cells.best_of_each(setting.index * 12 // setting.values.size)
        points = ax.scatter(x, cells.means, s=7, color="0.6")
        (line,) = ax.plot(x[best], cells.means[best], "o-")
        legend(ax, [points, line], ["a cell", "the best in each twelfth of the draws"])
        return ax

    best = cells.best_of_each(setting.index)
    if len(cells.names) > 1:
        lines = {"the others at their best": best, "the others as in the best cell": cells.like_the_best(but_for=name)}
    else:
        lines = {"mean of the seeds": best}
    are_labels = setting.values.dtype.kind == "O"
    styles = ("o", "x") if are_labels else ("o-", "x--")
    runs = score.by_cell(score.values)
    handles = []
    for chosen, style in zip(lines.values(), styles, strict=False):
        chosen = chosen[np.argsort(setting.index[chosen])]
        means = cells.means[chosen]
        ends = stats.bootstrap_interval(runs[chosen]) if score.n_seeds > 1 else (means, means)
        handles.append(ax.errorbar(x[chosen], means, abs(np.array(ends) - means), fmt=style, capsize=2))
    legend(ax, handles, list(lines), "bars: 95% bootstrap interval of the mean")
    return ax


def variance(
    result: xr.Dataset, metric: Metric = None, *, maximize: bool | None = None, ax: Axes | None = None
) -> Axes:
    """The twelve largest shares of `bq.stats.variance`, as bars.

    >>> learner = bq.learners.QLearning(alpha=[0.1, 0.5], epsilon=[0.1, 1])
    >>> result = bq.sweep(bq.worlds.Track(), learner, seeds=5, steps=2000)
    >>> ax = bq.plot.variance(result)

    Args:
        result: a sweep's result.
        metric, maximize: what runs are judged by, as in `bq.stats.scores`.
        ax: the axes to draw on. The default is a new figure.
    """
    score = score_of(result, metric, maximize)
    shares = stats.variance(result, score)
    shares = shares.sortby(shares)[-12:]
    ax = prepared_axes(ax)
    bars = ax.barh(range(shares.size), 100 * shares.values)
    ax.bar_label(bars, fmt="%.1f%%", padding=3, fontsize="small")
    ax.set_yticks(range(shares.size), [plain(name, 30) for name in shares.source.values], fontsize="small")
    ax.set_xlabel(plain(f"share of the variance in {score.caption}, %"))
    ax.set_xlim(0, max(1, 115 * float(shares.max())))
    return ax


def _mean_label(score: Score) -> str:
    return plain(f"mean {score.caption}", 40) + f"\n({score.scoring.better} is better)"
