"""What has been learned."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from batchq.api.errors import BatchqError
from batchq.api.world import World
from batchq.plot import maps
from batchq.plot.style import axes, ink_on, plain
from batchq.stats.greedy import allowed
from batchq.store import stored
from batchq.store.layout import LABELS
from batchq.worlds.grid import GridWorld

_READABLE = 30  # states
_SOLVER_PRECISION = 1e-9  # of a solution's largest value: closer than that, its actions tie


class _Table(NamedTuple):
    q: np.ndarray
    """(state, action), with NaN where an action is forbidden or has no finite value."""
    best: np.ndarray
    """Whether each action is among its state's best."""
    world: World | None
    labels: dict[str, Any]
    """Of the "state" and the "action"."""


def _one_table(source: Any, world: World | None) -> _Table:
    """A run's, the mean of one cell's, a solution's, or an array."""
    is_solution = hasattr(source, "start_value")
    labels: dict[str, Any] = {}
    if isinstance(source, xr.Dataset) and "state" in source.dims:
        if "q" not in source:
            raise BatchqError("the result has no Q tables: it needs keep_q=True, and a learner of Q")
        q = source["q"].mean("seed", skipna=False) if "seed" in source.dims else source["q"]
        if extra := [dim for dim in q.dims if dim not in ("state", "action") and q.sizes[dim] > 1]:
            raise BatchqError(f"select one cell first, as in result.isel({extra[0]}=0)")
        labels = {dim: source[name].values for name, dim in LABELS.items() if name in source.coords}
        world = stored.in_cell(world, "world", source) if world else stored.single_world(source)
        source = q.transpose(..., "state", "action").values.reshape(q.sizes["state"], q.sizes["action"])
    elif is_solution:
        world = world or getattr(source, "world", None)
    table = np.asarray(getattr(source, "q", source), float)
    if table.ndim != 2:
        raise BatchqError(f"a Q table is (state, action), got shape {table.shape}")
    if world and np.isnan(table[world.n_states :]).all():  # the padding of a sweep over sizes
        table = table[: world.n_states, : world.n_actions]
    world = world if world and (world.n_states, world.n_actions) == table.shape else None

    table = np.where(np.isfinite(table) & allowed(world, table.shape), table, np.nan)
    slack = _SOLVER_PRECISION * np.nanmax(abs(table), initial=0) if is_solution else 0
    if world:
        labels = {"state": world.state_labels, "action": world.action_labels}
    return _Table(table, table >= np.fmax.reduce(table, axis=1, keepdims=True) - slack, world, labels)


def q_table(source: Any, world: World | None = None, *, ax: Axes | None = None) -> Axes:
    """A Q table, with each state's best actions framed. Of one run, one cell's mean, a `Solution` or an array."""
    return _draw_table(axes(ax), _one_table(source, world))


def policy(source: Any, world: World | None = None, *, ax: Axes | None = None) -> Axes:
    """The greedy policy. On a grid world, that is a map: each value, an arrow for each best action, the start, the
    goals and the hazards. Elsewhere it is a `q_table`."""
    table, ax = _one_table(source, world), axes(ax)
    if not isinstance(table.world, GridWorld):
        return _draw_table(ax, table)
    maps.draw(ax, table.world, np.fmax.reduce(table.q, axis=1), table.best)
    return ax


def _draw_table(ax: Axes, table: _Table) -> Axes:
    q, best, _, labels = table
    n_states, n_actions = q.shape
    image = ax.imshow(q, aspect="auto", interpolation="nearest")
    actions = labels.get("action", range(n_actions))
    ax.set_xticks(range(n_actions), [plain(x, 9) for x in actions], fontsize="small")
    ax.set(xlabel="action", ylabel="state")
    if n_states > _READABLE or n_actions > 10:
        ax.plot(*np.nonzero(best)[::-1], "r.", markersize=3 if n_states <= 100 else 1)
        ax.figure.colorbar(image, ax=ax, label="Q (dots: the best actions)")
        return ax

    states = labels.get("state", range(n_states))
    ax.set_yticks(range(n_states), [plain(x, 20) for x in states], fontsize="small")
    font = "small" if n_states < 16 and n_actions < 7 else "x-small"
    for state, action in np.argwhere(np.isfinite(q)):
        value = q[state, action]
        ink = ink_on(image.to_rgba(value))
        frame = {"boxstyle": "round,pad=0.15", "fill": False, "edgecolor": ink} if best[state, action] else None
        number = f"{value:.2f}" if abs(value) < 1e6 else f"{value:.1e}"
        ax.text(action, state, number, ha="center", va="center", fontsize=font, color=ink, bbox=frame)
    return ax
