"""How a metric depends on the settings."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from batchq import stats
from batchq.api.errors import unknown
from batchq.plot.style import axes, ink_on, legend, plain, scale
from batchq.stats.metrics import Metric, score_of
from batchq.stats.score import Score
from batchq.store.cells import flat, settings

_MANY = 24  # values of a setting, beyond which they are drawn as scattered points


class _Cells:
    """A result's cells in one row. A cell with a failed run has no mean, and never comes first."""

    def __init__(self, score: Score) -> None:
        score.check_one_scale()
        self.grid = score.values.isel(seed=0, drop=True)
        self.runs = score.values.values.reshape(self.grid.size, -1)
        self.means, self.names = score.means(), settings(self.grid)
        self.merit = np.nan_to_num(score.sign * self.means, nan=-np.inf)

    def setting(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Its distinct values in order, and which of them each cell has."""
        if name not in self.names:
            raise unknown("setting", name, self.names)
        values = flat(self.grid[name], self.grid)
        if values.dtype.kind in "if":
            return np.unique(values, return_inverse=True)
        distinct = list(dict.fromkeys(values.tolist()))
        return np.array(distinct, object), np.array([distinct.index(value) for value in values.tolist()])

    def best_of_each(self, groups: np.ndarray) -> np.ndarray:
        order = np.argsort(-self.merit, kind="stable")
        return order[np.unique(groups[order], return_index=True)[1]]


def _label(score: Score) -> str:
    return plain(f"mean {score.caption}", 40) + f"\n({score.scoring.better} is better)"


def _positions(ax: Axes, which: str, name: str, values: np.ndarray) -> np.ndarray:
    """Where values lie along an axis: numbers at their own places, and labels side by side."""
    if values.dtype.kind != "O":
        scale(ax, which, name, values)
        return values
    axis = getattr(ax, f"{which}axis")
    axis.set_ticks(range(values.size), [plain(value, 14) for value in values], fontsize="small")
    axis.set_label_text(plain(name))
    return np.arange(values.size)


def heatmap(
    result: xr.Dataset, x: str, y: str, metric: Metric = None, *, maximize: bool | None = None, ax: Axes | None = None
) -> Axes:
    """The mean over two settings, with any others at their best. A random search is drawn as points."""
    score = score_of(result, metric, maximize)
    cells, ax = _Cells(score), axes(ax)
    (xs, column), (ys, row) = cells.setting(x), cells.setting(y)
    colours = "viridis" if score.sign > 0 else "viridis_r"
    if x not in cells.grid.dims and y not in cells.grid.dims and max(xs.size, ys.size) > _MANY:
        order, (xs, ys) = np.argsort(cells.merit), (_positions(ax, "x", x, xs), _positions(ax, "y", y, ys))
        image: Any = ax.scatter(xs[column[order]], ys[row[order]], c=cells.means[order], s=14, cmap=colours)
    else:
        best, table = cells.best_of_each(row * xs.size + column), np.full((ys.size, xs.size), np.nan)
        table[row[best], column[best]] = cells.means[best]
        image = ax.imshow(table, origin="lower", aspect="auto", cmap=colours)
        for axis, name, values in ((ax.xaxis, x, xs), (ax.yaxis, y, ys)):
            ticks = np.arange(values.size)[:: -(-values.size // 9)]
            labels = [f"{v:.4g}" if isinstance(v, float) and v == v else plain(v, 14) for v in values[ticks]]
            axis.set_ticks(ticks, labels, fontsize="small")
            axis.set_label_text(plain(name))
        for i, j in np.argwhere(np.isfinite(table)) if xs.size <= 9 and ys.size <= 14 else ():
            ax.text(
                j,
                i,
                f"{table[i, j]:.4g}",
                ha="center",
                va="center",
                fontsize="small" if xs.size < 7 else "x-small",
                color=ink_on(image.to_rgba(table[i, j])),
            )
    ax.figure.colorbar(image, ax=ax, label=_label(score))
    return ax


def sensitivity(
    result: xr.Dataset, name: str, metric: Metric = None, *, maximize: bool | None = None, ax: Axes | None = None
) -> Axes:
    """The mean against one setting: with the others at their best for each value, and as in the best cell."""
    score = score_of(result, metric, maximize)
    cells, ax = _Cells(score), axes(ax)
    values, which = cells.setting(name)
    x, labels = _positions(ax, "x", name, values), []
    handles: list[Any] = []
    ax.set_ylabel(_label(score))
    if name not in cells.grid.dims and values.size > _MANY:
        best = cells.best_of_each(which * 12 // values.size)
        handles = [
            ax.scatter(x[which], cells.means, s=7, color="0.6"),
            *ax.plot(x[which[best]], cells.means[best], "o-"),
        ]
        legend(ax, handles, ["a cell", "the best in each twelfth of the draws"])
        return ax

    like_the_winner = np.ones(which.size, bool)
    for other in set(cells.names) - {name}:
        theirs = cells.setting(other)[1]
        like_the_winner &= theirs == theirs[cells.merit.argmax()]
    lines = {"the others as in the best cell": np.flatnonzero(like_the_winner)}
    lines = {"the others at their best": cells.best_of_each(which)} | (lines if len(cells.names) > 1 else {})
    for (label, chosen), style in zip(lines.items(), ("o-", "x--"), strict=False):
        chosen = chosen[np.argsort(which[chosen])]
        mean, style = cells.means[chosen], style[0] if values.dtype.kind == "O" else style
        ends = stats.bootstrap_interval(cells.runs[chosen]) if cells.runs.shape[1] > 1 else (mean, mean)
        handles.append(ax.errorbar(x[which[chosen]], mean, abs(np.array(ends) - mean), fmt=style, capsize=2))
        labels.append(label if len(cells.names) > 1 else "mean of the seeds")
    legend(ax, handles, labels, "bars: 95% bootstrap interval of the mean")
    return ax


def variance(
    result: xr.Dataset, metric: Metric = None, *, maximize: bool | None = None, ax: Axes | None = None
) -> Axes:
    """The largest shares of `stats.variance`."""
    score = score_of(result, metric, maximize)
    shares, ax = stats.variance(result, score), axes(ax)
    shares = shares.sortby(shares)[-12:]
    ax.bar_label(ax.barh(range(shares.size), 100 * shares.values), fmt="%.1f%%", padding=3, fontsize="small")
    ax.set_yticks(range(shares.size), [plain(name, 30) for name in shares.source.values], fontsize="small")
    ax.set(xlabel=plain(f"share of the variance in {score.caption}, %"), xlim=(0, max(1, 115 * float(shares.max()))))
    return ax
