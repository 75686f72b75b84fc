"""From a `metric`, which is a name, an array or None, to the `Score` that it means."""

from dataclasses import replace
from typing import TypeAlias

import numpy as np
import xarray as xr

from batchq.api.errors import BatchqError, unknown
from batchq.api.scoring import STANDARD, Scoring, scoring_of
from batchq.stats import derived
from batchq.stats.default import default_metric
from batchq.stats.reducing import reduced
from batchq.stats.score import Score
from batchq.stats.windows import UNITS, Windows, some_windows, unit_of
from batchq.store.loading import check_finished

Metric: TypeAlias = str | xr.DataArray | Score | None
"""The name of a variable, an array made from the result, or None for the default score."""


def scores(result: xr.Dataset, metric: Metric = None, *, maximize: bool | None = None) -> xr.DataArray:
    """The score of each run, with `seed` last. Its `long_name` and `better` attributes say what it is.

    A curve is reduced over the whole run or, if some windows are selected, over those.
    """
    score = score_of(result, metric, maximize)
    named = score.scoring._replace(long_name=score.caption, over_windows=None)
    return score.values.drop_attrs(deep=False).assign_attrs(named.attributes)


def score_of(result: xr.Dataset, metric: Metric = None, maximize: bool | None = None) -> Score:
    if not isinstance(result, xr.Dataset):
        raise BatchqError(f"pass the whole result first, and then the metric; got a {type(result).__name__}")
    if not isinstance(maximize, bool | np.bool_ | None):
        raise BatchqError(f"maximize must be true or false, got {maximize!r}")
    if metric is None:
        metric, by_default = default_metric(result)
        maximize = by_default if maximize is None else maximize

    if isinstance(metric, Score):
        score = metric
    elif isinstance(metric, str):
        score = _of_a_variable(result, metric, maximize)
    elif isinstance(metric, xr.DataArray):
        score = _of_an_array(result, metric, maximize)
    else:
        raise BatchqError(f"a metric is the name of a variable, or a DataArray; got a {type(metric).__name__}")
    if maximize is None:
        return score
    return replace(score, scoring=score.scoring._replace(better="higher" if maximize else "lower"))


def _of_a_variable(result: xr.Dataset, name: str, maximize: bool | None) -> Score:
    check_finished(result)
    if name not in result.data_vars:
        raise unknown("metric", name, [str(x) for x in result.data_vars if not _extra_dimensions(result[x], result)])
    values = result[name]
    if (source := derived.source_of(result, values)) is not None and source.name != name:
        return _of_an_array(result, values, maximize)
    scoring = scoring_of(values)
    _check_dimensions(values, result)
    if unit_of(values) in values.dims and scoring.over_windows is None:
        if maximize is None:
            raise BatchqError(
                f"the result does not say how {name} is scored. To read it at the last window, pass maximize=True or "
                "maximize=False (--maximize or --minimize on the command line)"
            )
        scoring = scoring._replace(long_name=f"{name} at the last window", over_windows="last")
    elif scoring.better is None and unit_of(result) not in values.coords:  # the user's own addition
        scoring = scoring._replace(better="higher")

    if (how := scoring.over_windows) and unit_of(values):
        scoring = scoring._replace(long_name=_with_windows(scoring, name, result))
        values = reduced(result, values, how, own=True)
    elif name in STANDARD and some_windows(result) and not scoring.over_windows:
        scoring = scoring._replace(long_name=f"{scoring.long_name} of the whole run")
    return Score(_per_run(values.rename(name)), scoring, result)


def _with_windows(scoring: Scoring, name: str, result: xr.Dataset) -> str:
    """A caption that says which windows count, unless all do."""
    windows = Windows(result)
    caption = f"total {scoring.long_name}" if scoring.over_windows == "sum" else scoring.long_name or name
    if windows.all_selected:
        return caption
    if scoring.over_windows == "last":
        return f"{caption} at {windows.unit} {windows.ends.max():,}"
    return f"{caption} in {windows.unit}s {windows.starts.min() + 1:,} to {windows.ends.max():,}"


def _of_an_array(result: xr.Dataset, metric: xr.DataArray, maximize: bool | None) -> Score:
    """More is better, unless the array rises with a variable of which less is."""
    check_finished(result := derived.matching(result, metric))
    source = derived.source_of(result, metric)
    if source is not None and metric.name == source.name and metric.equals(source):
        score = _of_a_variable(result, str(metric.name), maximize)
        return replace(score, scoring=score.scoring._replace(better=metric.attrs.get("better", score.scoring.better)))

    scoring = Scoring.of(metric.attrs) if source is None else scoring_of(source)
    _check_dimensions(metric, result)
    if (unit := unit_of(metric)) in metric.dims:
        if source is None or scoring.over_windows is None:
            raise BatchqError(f"a metric is one number a run: reduce it first, as in .isel({unit}=-1)")
        metric = reduced(result, metric, scoring.over_windows, own=False).rename(metric.name)

    caption = "given score" if metric.name is None else str(metric.name)
    if source is None:
        return Score(_per_run(metric.rename(caption)), Scoring(caption, derived.direction(result, metric)), result)

    own = None
    if scoring.over_windows and unit_of(source) and not _extra_dimensions(source, result):
        own = reduced(result, source, scoring.over_windows, own=True)
    if own is not None and own.variable.equals(metric.variable):
        caption = _with_windows(scoring, caption, result)
    else:
        caption = f"score computed from {source.name}" if metric.name in (None, source.name) else caption
    better = metric.attrs.get("better", scoring.better)
    if better == "lower" and maximize is None:
        better = {1: "lower", -1: "higher", 0: None}[derived.agreement(metric, source, own)]
    scale = scoring.scale if metric.name == source.name else None  # one that other arrays went into has no name
    return Score(_per_run(metric.rename(metric.name or "score")), Scoring(caption, better, None, scale), result)


def _extra_dimensions(values: xr.DataArray, result: xr.Dataset) -> list[str]:
    """Those of a table, or of a recorder that gives several numbers."""
    of_runs = result["mean_reward"].dims if "mean_reward" in result else values.dims
    of_variables = [dim for dim in values.dims if dim in result.dims or dim in ("state", "action")]
    return [str(dim) for dim in of_variables if dim not in (*of_runs, *UNITS)]


def _check_dimensions(values: xr.DataArray, result: xr.Dataset) -> None:
    if extra := _extra_dimensions(values, result):
        raise BatchqError(f"a metric is one number a run: reduce {values.name} first, as in .mean({extra[0]!r})")


def _per_run(values: xr.DataArray) -> xr.DataArray:
    if "seed" not in values.coords and "seed" not in values.dims:
        raise BatchqError("the metric has no seed dimension: pass the runs themselves, not their mean")
    if values.size == 0:
        raise BatchqError("the result holds no runs")
    values = values if "seed" in values.dims else values.expand_dims("seed")
    return values.drop_vars(UNITS, errors="ignore").transpose(..., "seed").astype(float).drop_attrs(deep=False)
