"""One run, step by step, as Radford Neal draws it."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy.signal import lfilter

from batchq.api.errors import BatchqError
from batchq.plot.style import plain

_STEPS_AT_EACH_END = 200
_THINNED_STEPS = 1000
_SMOOTHING = 0.1  # the weight of the newest reward in a moving average
_MEMORY_LEGENDS = {"state": "orange: bit set", "action": "orange: flip"}


def run(trace: xr.Dataset, *, ax: np.ndarray | None = None) -> np.ndarray:
    """State, action and reward of a replay: its first 200 steps, all of it thinned, and its last 200.

    The grey line is the reward, smoothed. In a world with a bit of memory, the second colour marks where the bit is
    set, and the actions that flip it.

    >>> result = bq.sweep(bq.worlds.Track(), bq.learners.QLearning(), seeds=1, steps=500)
    >>> bq.plot.run(bq.replay(result)).shape
    (3, 3)

    Args:
        trace: what `bq.replay` returns.
        ax: a 3 x 3 array of axes to draw on. The default is a new figure.
    """
    if "time" not in trace.dims:
        raise BatchqError("this plot is of one run's steps: pass what bq.replay returns")
    if ax is None:
        from matplotlib import pyplot

        _, panels = pyplot.subplots(3, 3, figsize=(11, 7), sharex="col", sharey="row", layout="constrained")
    else:
        panels = ax

    time, reward = trace.time.values, trace.reward.values
    smoothed = lfilter([_SMOOTHING], [1, _SMOOTHING - 1], reward)
    thinned = np.random.default_rng(0).choice(time.size, min(time.size, _THINNED_STEPS), replace=False)
    columns = {
        "the first steps": time[:_STEPS_AT_EACH_END],
        "the whole run, thinned": np.sort(thinned),
        "the last steps": time[-_STEPS_AT_EACH_END:],
    }
    has_memory = bool(trace.attrs.get("has_memory"))

    for column, (title, steps) in enumerate(columns.items()):
        state_ax, action_ax, reward_ax = panels[:3, column]
        state_ax.set_title(title, fontsize="medium")
        _draw_indices(state_ax, trace, "state", steps, has_memory)
        _draw_indices(action_ax, trace, "action", steps, has_memory)
        reward_ax.plot(steps, smoothed[steps], color="0.6", linewidth=0.8)
        reward_ax.scatter(steps, reward[steps], s=5, linewidths=0, zorder=3)
        reward_ax.set_xlabel("step")
        reward_ax.locator_params(axis="x", nbins=4)
        reward_ax.xaxis.set_major_formatter("{x:,.0f}")

    for row, name in enumerate(("state", "action")):
        panels[row, 0].set_ylabel(f"{name} ({_MEMORY_LEGENDS[name]})" if has_memory else name)
    panels[2, 0].set_ylabel("reward")
    panels[0, 0].figure.suptitle(plain(f"{trace.attrs.get('title', '')}; mean reward {reward.mean():.4g}", 110))
    return panels


def _draw_indices(ax: Axes, trace: xr.Dataset, name: str, steps: np.ndarray, has_memory: bool) -> None:
    """The "state" or the "action" at some steps. A bit of memory doubles their number, and is shown by colour."""
    labels = trace[f"table_{name}"].values
    count = labels.size // 2 if has_memory else labels.size
    bit, index = np.divmod(trace[name].values[steps], count)
    ax.scatter(steps, index, c=np.where(bit, "C1", "C0"), s=5, linewidths=0)
    if count <= 12:
        ax.set_yticks(range(count), [plain(label) for label in labels[:count]])
