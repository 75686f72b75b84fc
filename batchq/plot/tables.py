"""What has been learned."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from batchq.analysis import stored
from batchq.core.errors import BatchqError
from batchq.core.world import World
from batchq.plot.style import axes, plain
from batchq.stats.describing import greedy_actions
from batchq.worlds.grid import GridWorld

_ARROWS = "↑→↓←"
_READABLE = 30  # states


def _one_table(source: Any, world: World | None) -> tuple[xr.Dataset, Any]:
    """A Dataset whose `q` is (state, action): a run's, the mean of one cell's, a solution's, or an array."""
    if isinstance(source, xr.Dataset) and "state" in source.dims:
        if "q" not in source:
            raise BatchqError("the result has no Q tables: it needs keep_q=True, and a learner of Q")
        world = world or stored.built_in_world(source)
        source = source.q.mean("seed", skipna=False) if "seed" in source.dims else source.q
        if extra := [dim for dim in source.dims if dim not in ("state", "action") and source.sizes[dim] > 1]:
            raise BatchqError(f"select one cell first, as in result.isel({extra[0]}=0)")
        source = source.values.reshape(source.shape[-2:])
    table = np.asarray(getattr(source, "q", source), float)
    if table.ndim != 2:
        raise BatchqError(f"a Q table is (state, action), got shape {table.shape}")
    table = table[: world.n_states, : world.n_actions] if world and np.isnan(table[world.n_states :]).all() else table
    return xr.Dataset({"q": (("state", "action"), table)}), world if world and world.n_states == len(table) else None


def q_table(source: Any, world: World | None = None, *, ax: Axes | None = None) -> Axes:
    """A Q table, with each state's best action framed. Of one run, one cell's mean, a `Solution` or an array."""
    ax, (data, world) = axes(ax), _one_table(source, world)
    q, best = np.where(np.isfinite(data.q), data.q, np.nan), greedy_actions(data, world).values
    image = ax.imshow(q, aspect="auto", interpolation="nearest")
    ax.set_xticks(
        range(q.shape[1]),
        [plain(x, 9) for x in (world.action_labels if world else range(q.shape[1]))],
        fontsize="small",
    )
    ax.set(xlabel="action", ylabel="state")
    if len(q) > _READABLE or q.shape[1] > 10:
        ax.plot(best[best >= 0], np.flatnonzero(best >= 0), "r.", markersize=3)
        ax.figure.colorbar(image, ax=ax, label="Q (dots: the best action)")
        return ax
    ax.set_yticks(
        range(len(q)), [plain(x, 20) for x in (world.state_labels if world else range(len(q)))], fontsize="small"
    )
    for state, action in np.argwhere(np.isfinite(q)):
        colour = "k" if np.mean(image.to_rgba(q[state, action])[:2]) > 0.45 else "w"
        frame = {"boxstyle": "round,pad=0.15", "fill": False, "edgecolor": colour} if action == best[state] else None
        ax.text(
            action,
            state,
            f"{q[state, action]:.2f}",
            ha="center",
            va="center",
            fontsize="small" if len(q) < 16 else "x-small",
            color=colour,
            bbox=frame,
        )
    return ax


def policy(source: Any, world: World | None = None, *, ax: Axes | None = None) -> Axes:
    """The greedy policy: on a grid world as arrows over the states' values, and elsewhere as a `q_table`."""
    data, world = _one_table(source, world)
    if not isinstance(world, GridWorld):
        return q_table(data.q.values, world, ax=ax)
    ax, best = axes(ax), greedy_actions(data, world).values
    values = np.where(best >= 0, data.q.values[np.arange(best.size), best], np.nan)
    image = ax.imshow(values.reshape(world.layout.shape))
    for state in np.flatnonzero(best >= 0) if best.size <= 2500 else ():
        colour = "k" if np.mean(image.to_rgba(values[state])[:2]) > 0.45 else "w"
        ax.text(
            *divmod(int(state), world.layout.shape[1])[::-1],
            _ARROWS[best[state]],
            ha="center",
            va="center",
            color=colour,
        )
    ax.figure.colorbar(image, ax=ax, orientation="horizontal", label="max Q (blank: no one best action)")
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(True)
    return ax
