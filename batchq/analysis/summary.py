"""A result in words and in one table. The command line and the report both say this."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from batchq import stats
from batchq.api.errors import BatchqError
from batchq.stats.metrics import common_return
from batchq.stats.score import Score
from batchq.store import stored
from batchq.store.cells import broadcast_flat, format_params, format_value, params_at, select, settings

_MAX_WORLDS = 6  # that get a conclusion each


def conclusion(score: Score) -> list[str]:
    """A few sentences: which setting is best, by what, how sure that is, and what went wrong."""
    notes = _reason_for_the_metric(score) + score.notes
    worlds = stored.world_cells(score.result)
    if not worlds.dims or worlds.size > _MAX_WORLDS or set(worlds.dims) == set(score.cells.dims):
        return list(dict.fromkeys(_about_the_best(score) + notes))

    # An easier world is no better a setting, so each world gets a conclusion of its own.
    conclusions = []
    for index in range(worlds.size):
        params = params_at(worlds, index)
        in_world = score.at(params)
        sentences = [sentence for sentence in _about_the_best(in_world) if sentence not in in_world.notes]
        conclusions.append(f"With {format_params(params)}: {' '.join(sentences)}")
    return conclusions + notes


def _reason_for_the_metric(score: Score) -> list[str]:
    """Empty for the usual ones."""
    if score.name == "episode_length" and (common := common_return(score.result)):
        return [
            f"Every episode that ended by itself returned {format_value(common)}, "
            "so runs differ only in when that came."
        ]
    return []


def _about_the_best(score: Score) -> list[str]:
    try:
        best = stats.best(score.result, score)
    except BatchqError as error:
        return [f"Nothing can be concluded: {error}."]
    low, high = (_formatted(end, best.score, best.interval) for end in best.interval)
    interval = f"(95% interval {low} to {high})"
    unbiased = _formatted(best.score, best.score, best.interval)
    mean = _formatted(best.mean, best.score, best.interval)
    runs = select(score.values, best.params)

    if score.cells.size == 1 and mean == unbiased:
        sentences = [f"The mean {score.caption} is {mean} {interval}."]
    elif score.cells.size == 1:
        sentences = [f"The mean {score.caption} is {mean}. With failed runs as the worst, it is {unbiased} {interval}."]
    elif (score.values.values == score.by_cell(runs)[0]).all() and not score.failed.any():
        return [f"By {score.title}, every setting scores the same: {mean}.", *score.notes]
    else:
        win_probability = float(select(best.win_probability, best.params).sum())
        mean_in_table = _formatted(best.mean, _magnitude(score))
        sentences = [
            f"By {score.title}, the best setting {_how_surely(win_probability)} {format_params(best.params)}.",
            f"Its own mean is {mean_in_table}. Its unbiased score, on seeds that had no part in the choice, "
            f"is {unbiased} {interval}.",
            f"It comes first in {win_probability:.0%} of resamples of the seeds.",
        ]
    return sentences + _about_the_spread(runs) + best.notes


def _how_surely(win_probability: float) -> str:
    if win_probability >= 0.95:
        return "is"
    return "is probably" if win_probability >= 0.5 else "is unclear. It may be"


def _about_the_spread(runs: xr.DataArray) -> list[str]:
    """Empty unless they are one cell's runs, and give a tolerance interval."""
    if runs.ndim != 1 or runs.size < stats.seeds_for_tolerance() or not np.isfinite(runs).all():
        return []
    ends = tuple(float(end) for end in stats.tolerance_interval(runs))
    low, high = (_formatted(end, max(map(abs, ends)), ends) for end in ends)
    return [f"Nine in ten of its runs lie between {low} and {high}."]


class Table(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


def table(score: Score, max_cells: int, best_cells: int) -> Table:
    """A row for every cell if there are at most `max_cells`, and otherwise for the `best_cells`."""
    summary = stats.summary(score.result, score)
    cells = score.cells
    title = f"The {score.title} of a run, across {score.n_seeds:,} seeds"
    shown = np.arange(cells.size)
    if cells.size > max_cells:
        ranking = score.ranking()
        shown = (shown if ranking is None else ranking)[:best_cells]
        title += f", in the {'first' if ranking is None else 'best'} {shown.size} of {cells.size:,} cells"

    magnitude = _magnitude(score)

    def column(name: str) -> list[str]:
        return [_formatted(value, magnitude) for value in summary[name].values.ravel()[shown]]

    statistics = {
        "mean": column("mean"),
        "95% interval": [f"{low} to {high}" for low, high in zip(column("low"), column("high"), strict=True)],
        "sd": column("sd"),
        "min": column("min"),
        "max": column("max"),
    }
    for name in ("diverged", "unfinished", "missing"):
        if summary[name].any():
            statistics[name] = [str(count) for count in summary[name].values.ravel()[shown]]

    columns = {}
    for name in settings(cells):
        heading = f"{name} (setting)" if name in statistics else name
        columns[heading] = [format_value(value) for value in broadcast_flat(cells[name], cells)[shown]]
    columns |= statistics
    return Table(title, list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def _formatted(value: float, magnitude: float, interval: tuple[float, ...] = (0, 0)) -> str:
    """A number to four significant digits of `magnitude`, or as many as tell an interval's ends apart."""
    if not np.isfinite(value):
        return format_value(value)
    if abs(value) >= 1e15:
        return f"{value:.3e}"
    widths = (abs(magnitude) / 1000, interval[1] - interval[0])
    resolution = min((width for width in widths if 1e-12 * abs(magnitude) < width < np.inf), default=0.01)
    decimals = int(np.clip(-np.floor(np.log10(resolution)), 0, 10))
    return f"{value:,.{decimals}f}"


def _magnitude(score: Score) -> float:
    """What sets the table's digits: the best cell's mean, which a much larger one must not round away."""
    with np.errstate(invalid="ignore"):
        means = score.values.values.mean(axis=-1)
    means = means[np.isfinite(means)]
    if not means.size:
        return 0
    best = means.min() if score.scoring.better == "lower" else means.max()
    return float(max(abs(best), abs(means).max() / 100))
