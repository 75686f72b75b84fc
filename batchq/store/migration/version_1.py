"""Bringing a result of format version 1 up to version 2, as it is opened. The file stays as it is."""

import contextlib
import json
import math
import re
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
import xarray as xr

from batchq.api.errors import BatchqError
from batchq.api.scoring import STANDARD, WINDOW_COUNTS, Scoring
from batchq.exact.masks import forbidden
from batchq.step.divergence import exceeds_bound, peaks
from batchq.store import stored
from batchq.store.arrays import Arrays, as_coordinates
from batchq.store.cells import params_at, select
from batchq.store.experiment import PARTS, Code, Experiment
from batchq.store.layout import labels, seed_parts
from batchq.store.migration import window_counts
from batchq.store.migration.lazy import computed
from batchq.tracing.fingerprints import digest
from batchq.worlds.drawings import rows_of

_MOST_WORLDS = 1000


def to_version_2(result: xr.Dataset, lazily: bool) -> None:
    """Add what version 2 has, in place. It may be a part of a result, that a user cut out and saved."""
    result.attrs["format_version"] = 2
    if "mean_reward" not in result or "experiment" not in result.attrs:
        return
    _add_scoring(result)
    if {"steps_run", "diverged"} <= result.keys():
        for name in {"q", "v"} & result.keys():
            result["diverged"] = result["diverged"].copy(data=result["diverged"].values | _blown(result, name))
    _update_attributes(result)
    _add_window_counts(result, lazily)
    _describe_tables(result, lazily)


def _add_scoring(result: xr.Dataset) -> None:
    """Of a user's recorder, only the name was stored. Only a `Sum` gives integers. Other kinds cannot be told apart."""
    for taken in {*WINDOW_COUNTS.values()} & result.keys():  # a recorder had a name that is now ours
        result[f"{taken}_"] = result[taken]
        del result[taken]
    for name, variable in result.data_vars.items():
        if name in STANDARD:
            variable.attrs = STANDARD[str(name)].attributes | variable.attrs
        elif variable.dtype.kind == "i" and WINDOW_COUNTS.keys() & variable.dims:
            variable.attrs = Scoring(str(name), None, "sum").attributes | variable.attrs


def _update_attributes(result: xr.Dataset) -> None:
    """Large arrays leave the JSON, and the user's folders are dropped."""
    reason = result.attrs.get("engine_reason", "")
    result.attrs["engine_reason"] = re.sub(r" at [^;]*?([^/\\;]+:\d+:\d+)", r" at \1", reason)

    # The fingerprint was of our step too, so it can equal only another of version 1. Without one, nothing does.
    of_all_code = result.attrs.get("fingerprint") or digest(result["mean_reward"].values)
    callbacks = list(PARTS) if "_callback" in reason else []
    code = Code(dict.fromkeys(PARTS, of_all_code), revisions={}, callbacks=callbacks, traced_with=None)

    arrays = Arrays()
    arguments = json.loads(result.attrs["experiment"], object_hook=_updated_world)
    arguments |= {name: arrays.taken_from(arguments[name], name) for name in ("world", "learner")}
    attributes = Experiment(**arguments, code=code).attributes()
    result.attrs.update(experiment=attributes["experiment"], code=attributes["code"])
    result.coords.update(as_coordinates(arrays.by_name))


def _updated_world(described: dict[str, Any]) -> dict[str, Any]:
    match described:
        case {"class": "batchq.worlds.grid:Map", "fields": fields}:
            fields["drawing"] = _as_it_was_read(fields["drawing"])
        case {"class": "batchq.worlds.tabular:Tabular", "fields": fields} if not _names_no_file(fields["origin"]):
            fields["origin"] = PureWindowsPath(fields["origin"]).name
    return described


def _names_no_file(origin: str) -> bool:
    return origin.startswith("gymnasium:") or " with {" in origin


def _as_it_was_read(drawing: str) -> str:
    """Blanks in a map were left out. Where they would now be squares, the stored map loses them."""
    rows = ["".join(line.split()) for line in drawing.splitlines() if line.strip()]
    with contextlib.suppress(BatchqError):
        if rows_of(drawing, legend=()) == rows:
            return drawing
    return "\n".join(rows)


def _add_window_counts(result: xr.Dataset, lazily: bool) -> None:
    if not {"episode_length", "episodes_run", "steps_run"} <= result.keys():
        return
    for unit, name in WINDOW_COUNTS.items():
        if unit in result.coords and result["episode_length"].dims == (*result["mean_reward"].dims, unit):
            counts = computed(result, "episode_length", int, _estimated_counts, lazily)
            result[name] = counts
            result[name].attrs = STANDARD[name].attributes


def _estimated_counts(runs: xr.Dataset) -> np.ndarray:
    return window_counts.estimated(runs).reshape(runs["episode_length"].shape)


def _describe_tables(result: xr.Dataset, lazily: bool) -> None:
    """Add a built-in world's names for its states and actions, and mark the actions that it forbids."""
    dims = {"state", "action"} & {*result.dims}
    if "state" not in dims or any(not np.array_equal(result[dim], np.arange(result.sizes[dim])) for dim in dims):
        return
    cells = stored.world_cells(result)
    if cells.size > _MOST_WORLDS:
        return
    places = [params_at(cells, index) for index in range(cells.size)]
    worlds = [stored.single_world(select(result, where), built_in_only=True) for where in places]
    if any(world is None or world.n_states > result.sizes["state"] for world in worlds):
        return
    named = labels(worlds, {str(dim): size for dim, size in result.sizes.items()})
    result.coords.update({name: c for name, c in named.items() if name not in result.variables})

    fits = all(world.n_actions <= result.sizes.get("action", 0) for world in worlds)
    if "q" in result and any(world.has_masks for world in worlds) and fits:
        marks = np.zeros((cells.size, result.sizes["state"], result.sizes["action"]), bool)
        for mark, world in zip(marks, worlds, strict=True):
            if world.has_masks:
                mark[: world.n_states, : world.n_actions] = forbidden(world)
        by_world = xr.Variable((*cells.dims, "state", "action"), marks.reshape(*cells.shape, *marks.shape[1:]))
        q = result["q"]
        result["q"] = computed(result.assign(_forbidden=by_world), "q", q.dtype, _marked, lazily)
        result["q"].attrs = q.attrs


def _marked(runs: xr.Dataset) -> np.ndarray:
    q = runs["q"]
    return q.where(~runs["_forbidden"] | q.isnull(), -np.inf).transpose(*q.dims).values


def _blown(result: xr.Dataset, name: str) -> np.ndarray:
    """The world cannot be run here, so the bound is looser: any number in its fields or any total may be a reward."""
    steps = result["steps_run"]
    peak = steps.copy(data=np.zeros(steps.shape))
    for part in seed_parts(result[name]):
        tables = result[name].isel(part).transpose(*steps.dims, ...).values
        runs = tables.shape[: steps.ndim]
        peak[part] = peaks(tables.reshape(math.prod(runs), -1), masked=True).reshape(runs)

    horizon = np.maximum(steps.values, 1)
    largest_total = float(abs(result["mean_reward"] * steps).fillna(0).max())
    blown = exceeds_bound(peak.values, largest_total, 0, horizon)
    if blown.any():
        experiment = Experiment.of(result.attrs)
        largest_field = _largest([experiment.world, experiment.learner])
        blown &= exceeds_bound(peak.values, largest_field, 0, horizon)
    return blown


def _largest(described: Any) -> float:
    """The largest finite magnitude in some JSON."""
    if isinstance(described, dict | list):
        return max(map(_largest, described.values() if isinstance(described, dict) else described), default=0)
    return abs(described) if isinstance(described, int | float) and math.isfinite(described) else 0
