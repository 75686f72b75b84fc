"""The greedy policies of a result's final tables."""

import numpy as np
import xarray as xr

from batchq.api.errors import BatchqError
from batchq.api.world import World
from batchq.stats.output import renames
from batchq.store import stored
from batchq.store.cells import flat, place, select


def greedy_actions(result: xr.Dataset, world: World | None = None) -> xr.DataArray:
    """Each run's best action in each state, or -1 where several tie or the table is NaN.

    A table does not say which actions are forbidden, so a world of your own that forbids some must be defined by
    this program, or be given.
    """
    if "q" not in result:
        raise BatchqError("the result has no Q tables: it needs keep_q=True, and a learner of Q")
    q, worlds = result["q"].transpose(..., "state", "action"), stored.world_cells(result)
    runs, shape = q.isel(state=0, action=0, drop=True), q.shape[-2:]
    masks = []
    for index in range(worlds.size):
        cell = select(result, place(worlds, index))
        masks.append(allowed(stored.in_cell(world, "world", cell) if world else stored.single_world(cell), shape))
    world_of_run = flat(worlds.copy(data=np.arange(worlds.size).reshape(worlds.shape)), runs)

    tables = np.nan_to_num(q.values, nan=-np.inf, neginf=-np.inf)
    tables[~np.array(masks)[world_of_run].reshape(q.shape)] = -np.inf
    top = tables.max(axis=-1, keepdims=True)
    alone = ((tables == top) & (top > -np.inf)).sum(axis=-1) == 1
    return q.isel(action=0, drop=True).copy(data=np.where(alone, tables.argmax(axis=-1), -1)).rename("action")


def allowed(world: World | None, shape: tuple[int, ...]) -> np.ndarray:
    """(state, action): what a world does not forbid, as far as that is known."""
    if world is None or not world.has_masks:
        return np.ones(shape, bool)
    from batchq.exact.enumerator import NotEnumerable
    from batchq.exact.search import model

    try:
        met = model(world).met
    except NotEnumerable:
        return np.ones(shape, bool)
    return np.pad(met, [(0, size - own) for size, own in zip(shape, met.shape, strict=True)])


def policies(result: xr.Dataset, world: World | None = None, most: int = 20) -> xr.Dataset:
    """The share of each cell's seeds that end in each greedy policy, commonest first.

    `action` is (policy, state), as `greedy_actions` has it. `other` is the share beyond the `most` commonest.
    """
    actions = greedy_actions(result, world)
    actions = actions.rename(renames(actions, result, ["share", "other", "policy"]))
    actions = actions if "seed" in actions.dims else actions.expand_dims("seed")
    runs = actions.isel(state=0, drop=True)
    rows = np.ascontiguousarray(actions.values.reshape(runs.size, -1).astype(np.int32))
    _, first, which, counts = np.unique(rows.view(f"V{rows[0].nbytes}"), True, True, True)
    top = np.argsort(-counts, kind="stable")[:most]
    share = (runs.copy(data=which.reshape(runs.shape)) == xr.DataArray(top, dims="policy")).mean("seed")
    variables = {"share": share, "other": 1 - share.sum("policy"), "action": (("policy", "state"), rows[first[top]])}
    return xr.Dataset(variables, {"policy": np.arange(top.size), "state": actions.state})
