"""A result in words and in one table. The command line and the report both say this."""

from typing import NamedTuple

import numpy as np

from batchq import stats
from batchq.api.errors import BatchqError
from batchq.stats.default import the_one_return
from batchq.stats.score import Score
from batchq.store import stored
from batchq.store.cells import flat, place, select, settings, text, words

_WORLDS_NAMED = 6


def conclusion(score: Score) -> list[str]:
    """A few sentences: which setting is best, by what, how sure that is, and what went wrong."""
    troubles, worlds = _why(score) + score.notes, stored.world_cells(score.result)
    if not worlds.dims or worlds.size > _WORLDS_NAMED or set(worlds.dims) == set(score.values.dims[:-1]):
        return list(dict.fromkeys(_judged(score) + troubles))
    # An easier world is no better a setting, so each world gets a verdict of its own.
    verdicts = []
    for where in (place(worlds, index) for index in range(worlds.size)):
        part = score.at(where)
        verdicts.append(f"With {words(where)}: " + " ".join(x for x in _judged(part) if x not in part.notes))
    return verdicts + troubles


def _why(score: Score) -> list[str]:
    """The reason for a score that is not the usual one."""
    if score.name == "episode_length" and (prize := the_one_return(score.result)):
        return [f"Every episode that ended by itself returned {text(prize)}, so runs differ only in when that came."]
    return []


def _judged(score: Score) -> list[str]:
    try:
        best = stats.best(score.result, score)
    except BatchqError as error:
        return [f"Nothing can be concluded: {error}."]
    low, high, unbiased, mean = (figure(x, best.score, best.interval) for x in (*best.interval, best.score, best.mean))
    interval = f"(95% interval {low} to {high})"
    runs = select(score.values, best.params)

    if best.win_probability.size == 1 and mean == unbiased:
        sentences = [f"The mean {score.caption} is {mean} {interval}."]
    elif best.win_probability.size == 1:
        sentences = [f"The mean {score.caption} is {mean}. With failed runs as the worst, it is {unbiased} {interval}."]
    elif (score.values.values == runs.values.reshape(-1, runs.sizes["seed"])[0]).all() and not score.failed.any():
        return [f"By {score.title}, every setting scores the same: {mean}.", *score.notes]
    else:
        chance = float(select(best.win_probability, best.params).sum())
        verdict = "is" if chance >= 0.95 else "is probably" if chance >= 0.5 else "is unclear. It may be"
        own_mean = figure(best.mean, _size(score))  # as in its row of the table
        sentences = [
            f"By {score.title}, the best setting {verdict} {words(best.params)}.",
            f"Its own mean is {own_mean}. Its unbiased score, on seeds that had no part in the choice, is {unbiased} "
            f"{interval}.",
            f"It comes first in {chance:.0%} of resamples of the seeds.",
        ]
    if runs.ndim == 1 and runs.size >= stats.seeds_for_tolerance() and np.isfinite(runs).all():
        band = tuple(map(float, stats.tolerance_interval(runs)))
        least, most = (figure(x, max(map(abs, band)), band) for x in band)
        sentences.append(f"Nine in ten of its runs lie between {least} and {most}.")
    return sentences + best.notes


def figure(value: float, size: float, interval: tuple[float, ...] = (0, 0)) -> str:
    """A number to four significant digits of `size`, or as many as tell an interval's ends apart."""
    if not np.isfinite(value):
        return text(value)
    if abs(value) >= 1e15:
        return f"{value:.3e}"
    widths = [x for x in (abs(size) / 1000, interval[1] - interval[0]) if 1e-12 * abs(size) < x < np.inf]
    return f"{value:,.{int(np.clip(-np.floor(np.log10(min(widths, default=0.01))), 0, 10))}f}"


def _size(score: Score) -> float:
    """The magnitude that sets the table's digits: that of the best cell, which a runaway cell must not round away."""
    with np.errstate(invalid="ignore"):
        means = score.values.values.mean(axis=-1)
    means = means[np.isfinite(means)]
    if not means.size:
        return 0
    best = means.min() if score.scoring.better == "lower" else means.max()
    return float(max(abs(best), abs(means).max() / 100))


class Table(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


def table(score: Score, most: int, then: int) -> Table:
    """Every cell if there are at most `most`, and otherwise the best `then`."""
    summary, cells = stats.summary(score.result, score), score.values.isel(seed=0, drop=True)
    order, which = np.arange(cells.size), ""
    if cells.size > most:
        ranked = score.ranking()
        order = (order if ranked is None else ranked)[:then]
        which = f", in the {'first' if ranked is None else 'best'} {order.size} of {cells.size:,} cells"

    names, size = settings(cells), _size(score)
    counts = [name for name in ("diverged", "unfinished", "missing") if summary[name].any()]
    labels = [flat(cells[name], cells) for name in names]
    column = {name: variable.values.ravel() for name, variable in summary.data_vars.items()}

    def row(i: int) -> list[str]:
        mean, low, high, *spread = (figure(column[x][i], size) for x in ("mean", "low", "high", "sd", "min", "max"))
        return [*(text(x[i]) for x in labels), mean, f"{low} to {high}", *spread, *(str(column[x][i]) for x in counts)]

    figures = ["mean", "95% interval", "sd", "min", "max", *counts]
    headings = [f"{name} (setting)" if name in figures else name for name in names] + figures
    title = f"The {score.title} of a run, across {score.values.sizes['seed']:,} seeds{which}"
    return Table(title, headings, list(map(row, order.tolist())))
