"""Bringing a result that batchq 0.2.0 or earlier stored up to date, as it is opened. The file stays as it is."""

import contextlib
import json
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from batchq.core.divergence import is_blown, peaks
from batchq.core.errors import BatchqError
from batchq.core.scoring import STANDARD, Scoring
from batchq.exact.masks import forbidden
from batchq.store.cells import place, select
from batchq.store.labels import labels
from batchq.store.layout import seed_parts
from batchq.worlds.drawings import rows_of

if TYPE_CHECKING:
    import xarray as xr

_MOST_WORLDS = 1000
_MOST_MARKED = 2**28  # bytes of tables, which marking reads into memory


def migrate(result: "xr.Dataset") -> None:
    """Such a result does not say how its variables are scored, and calls a table diverged only if it is not finite.

    It lacks the names of states and actions, and does not mark forbidden ones.
    """
    if "mean_reward" not in result or "better" in result["mean_reward"].attrs:
        return
    for name, variable in result.data_vars.items():
        variable.attrs.update(_scoring(str(name), variable).attributes)
    if {"steps_run", "diverged"} <= result.keys() and "experiment" in result.attrs:
        for name in {"q", "v"} & result.keys():
            result["diverged"] = result["diverged"].copy(data=result["diverged"].values | _blown(result, name))
        result.attrs["experiment"] = json.dumps(json.loads(result.attrs["experiment"], object_hook=_as_it_was_drawn))
        _describe_tables(result)


def _as_it_was_drawn(described: dict[str, Any]) -> dict[str, Any]:
    """Blanks in a map were left out. Where they would now be cells, the stored map loses them."""
    if described.get("class") == "batchq.worlds.grid:Map":
        drawing = described["fields"]["drawing"]
        rows = ["".join(line.split()) for line in drawing.splitlines() if line.strip()]
        with contextlib.suppress(BatchqError):
            if rows_of(drawing, legend=()) == rows:
                return described
        described["fields"]["drawing"] = "\n".join(rows)
    return described


def _describe_tables(result: "xr.Dataset") -> None:
    """Add a built-in world's names for its states and actions, and mark the actions that it forbids."""
    from batchq.store import stored  # here, because it loads xarray

    if "state" not in result.dims or "world" not in stored.experiment(result):
        return
    if any(
        not np.array_equal(result[dim], np.arange(result.sizes[dim])) for dim in {"state", "action"} & {*result.dims}
    ):
        return
    cells = stored.world_cells(result)
    if cells.size > _MOST_WORLDS:
        return
    places = [place(cells, index) for index in range(cells.size)]
    worlds = [stored.single_world(select(result, where), built_in_only=True) for where in places]
    if any(world is None or world.n_states > result.sizes["state"] for world in worlds):
        return
    named = labels(worlds, {str(dim): size for dim, size in result.sizes.items()})
    result.coords.update({name: c for name, c in named.items() if name not in result.variables})

    fits = all(world.n_actions <= result.sizes.get("action", 0) for world in worlds)
    if "q" in result and worlds[0].has_masks and result["q"].nbytes <= _MOST_MARKED and fits:
        marks = np.zeros((cells.size, result.sizes["state"], result.sizes["action"]), bool)
        for mark, world in zip(marks, worlds, strict=True):
            mark[: world.n_states, : world.n_actions] = forbidden(world)
        mask = cells.variable.set_dims({**cells.sizes, "state": marks.shape[1], "action": marks.shape[2]})
        q = result["q"]
        result["q"] = q.where(~mask.copy(data=marks.reshape(mask.shape)) | q.isnull(), -np.inf).transpose(*q.dims)


def _scoring(name: str, variable: "xr.DataArray") -> Scoring:
    """Of a user's recorder, only the name was stored. Only a `Sum` gives integers. Other kinds cannot be told apart."""
    if name in STANDARD:
        return STANDARD[name]
    if variable.dtype.kind == "i" and {"step", "episode"} & set(variable.dims):
        return Scoring(name, None, "sum")
    return Scoring()


def _blown(result: "xr.Dataset", name: str) -> np.ndarray:
    """The world cannot be run here, so the bound is looser: any number in its fields or any total may be a reward."""
    steps = result["steps_run"]
    peak = steps.copy(data=np.zeros(steps.shape))
    for part in seed_parts(result[name]):
        tables = result[name].isel(part).transpose(*steps.dims, ...).values
        runs = tables.shape[: steps.ndim]
        peak[part] = peaks(tables.reshape(math.prod(runs), -1), masked=True).reshape(runs)

    horizon = np.maximum(steps.values, 1)
    largest_total = float(abs(result["mean_reward"] * steps).fillna(0).max())
    blown = is_blown(peak.values, largest_total, 0, horizon)
    if blown.any():
        largest_field = max(map(_largest, (json.loads(result.attrs["experiment"])[x] for x in ("world", "learner"))))
        blown &= is_blown(peak.values, largest_field, 0, horizon)
    return blown


def _largest(described: Any) -> float:
    """The largest finite magnitude in some JSON."""
    if isinstance(described, dict | list):
        return max(map(_largest, described.values() if isinstance(described, dict) else described), default=0)
    return abs(described) if isinstance(described, int | float) and math.isfinite(described) else 0
