"""A result in words and in one table. The command line and the report both say this."""

import numpy as np
import xarray as xr

from batchq import stats
from batchq.analysis import stored
from batchq.stats.scores import caption, headline
from batchq.sweeps.cells import flat, place, select, settings, text, words

_WORLDS_NAMED = 6


def conclusion(result: xr.Dataset) -> list[str]:
    """A few sentences: which setting is best, how sure that is, and what went wrong."""
    metric, worlds = headline(result), stored.world_settings(result)
    apart = xr.DataArray(0)
    for name in worlds:
        apart = apart + xr.zeros_like(result[name], int)
    if not worlds or apart.size > _WORLDS_NAMED or apart.dims == result.mean_reward.dims[:-1]:
        return list(dict.fromkeys(_judged(result, metric) + stats.troubles(result, metric)))
    # An easier world is no better a setting, so each world gets a verdict of its own.
    places = [place(apart, index) for index in range(apart.size)]
    verdicts = [f"With {words(where)}: " + " ".join(_judged(select(result, where), metric)) for where in places]
    return verdicts + stats.troubles(result, metric)


def _judged(result: xr.Dataset, metric: str) -> list[str]:
    scores, what = stats.scores(result, metric), caption(metric)
    if scores.sizes["seed"] < 2 or not np.isfinite(scores).any():
        return [f"With {scores.sizes['seed']} seed and no spread to judge by, nothing can be concluded."]
    best = stats.best(result, metric)
    low, high = (figure(x, best.score, best.interval) for x in best.interval)
    score = f"{figure(best.score, best.score, best.interval)} (95% interval {low} to {high})"
    if best.win_probability.size == 1:
        sentences = [f"The mean {what} is {score}."]
    else:
        chance = float(select(best.win_probability, best.params).sum())
        verdict = "is" if chance >= 0.95 else "is probably" if chance >= 0.5 else "is unclear. It may be"
        sentences = [
            f"The best setting {verdict} {words(best.params)}, with a mean {what} of {score}.",
            f"It comes first in {chance:.0%} of resamples of the seeds.",
        ]
    runs = select(scores, best.params)
    if runs.ndim == 1 and runs.size >= stats.seeds_for_tolerance() and np.isfinite(runs).all():
        band = tuple(map(float, stats.tolerance_interval(runs)))
        sentences.append(
            "Nine in ten of its runs lie between {} and {}.".format(
                *(figure(x, max(map(abs, band)), band) for x in band)
            )
        )
    return sentences + best.notes


def figure(value: float, size: float, interval: tuple[float, ...] = (0, 0)) -> str:
    """A number to four significant digits of `size`, or as many as tell an interval's ends apart."""
    if not np.isfinite(value):
        return text(value)
    widths = [x for x in (abs(size) / 1000, interval[1] - interval[0]) if 1e-12 * abs(size) < x < np.inf]
    return f"{value:,.{int(np.clip(-np.floor(np.log10(min(widths, default=0.01))), 0, 10))}f}"


def table(result: xr.Dataset, most: int, then: int) -> tuple[str, list[str], list[list[str]]]:
    """A title, headings and rows: every cell if there are at most `most`, and otherwise the best `then`."""
    metric = headline(result)
    summary = stats.summary(result, metric)
    means, names = summary["mean"], settings(summary["mean"])
    order = np.arange(means.size) if means.size <= most else np.argsort(-means.values.ravel(), kind="stable")[:then]
    counts = [name for name in ("diverged", "unfinished", "missing") if summary[name].any()]
    column = {name: flat(summary[name], means)[order] for name in (*names, *map(str, summary.data_vars))}
    size = np.nanmax(abs(np.where(np.isfinite(means), means, 0)))

    def row(i: int) -> list[str]:
        mean, low, high, *spread = (figure(column[x][i], size) for x in ("mean", "low", "high", "sd", "min", "max"))
        labels, troubles = (list(map(text, (column[name][i] for name in part))) for part in (names, counts))
        return [*labels, mean, f"{low} to {high}", *spread, *troubles]

    which = f", in the best {order.size} of {means.size:,} cells" if order.size < means.size else ""
    title = f"The {caption(metric)} of a run, across {result.seed.size:,} seeds{which}"
    return title, [*names, "mean", "95% interval", "sd", "min", "max", *counts], list(map(row, range(order.size)))
