"""One run, step by step, as Radford Neal draws it."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.signal import lfilter

from batchq.api.errors import BatchqError
from batchq.plot.style import plain

_ENDS, _THINNED, _SMOOTHING = 200, 1000, 0.1


def run(trace: xr.Dataset, *, ax: Any = None) -> np.ndarray:
    """State, action and reward of a replay: its first 200 steps, all of it thinned, and its last 200.

    `ax` is 3 x 3. The grey line is the reward, smoothed. In a world with a bit of memory, the second
    colour marks where the bit is set, and the actions that flip it.
    """
    if "time" not in trace.dims:
        raise BatchqError("this plot is of one run's steps: pass what bq.replay returns")
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(3, 3, figsize=(11, 7), sharex="col", sharey="row", layout="constrained")[1]
    time, reward = trace.time.values, trace.reward.values
    smooth = lfilter([_SMOOTHING], [1, _SMOOTHING - 1], reward)
    thinned = np.sort(np.random.default_rng(0).choice(time.size, min(time.size, _THINNED), replace=False))
    parts = {"the first steps": time[:_ENDS], "the whole run, thinned": thinned, "the last steps": time[-_ENDS:]}
    copies = 2 if trace.attrs.get("has_memory") else 1

    for column, (title, steps) in enumerate(parts.items()):
        for row, name in enumerate(("state", "action")):
            labels = trace[f"table_{name}"].values
            bit, value = np.divmod(trace[name].values[steps], labels.size // copies)
            ax[row, column].scatter(steps, value, c=np.where(bit, "C1", "C0"), s=5, linewidths=0)
            if labels.size // copies <= 12:
                ax[row, column].set_yticks(range(labels.size // copies), map(plain, labels[: labels.size // copies]))
            ax[row, 0].set_ylabel(
                name + {"state": " (orange: bit set)", "action": " (orange: flip)"}[name] * (copies - 1)
            )
        ax[2, column].plot(steps, smooth[steps], color="0.6", linewidth=0.8)
        ax[2, column].scatter(steps, reward[steps], s=5, linewidths=0, zorder=3)
        ax[0, column].set_title(title, fontsize="medium")
        ax[2, column].set_xlabel("step")
        ax[2, column].locator_params(axis="x", nbins=4)
        ax[2, column].xaxis.set_major_formatter("{x:,.0f}")
    ax[2, 0].set_ylabel("reward")
    ax[0, 0].figure.suptitle(plain(f"{trace.attrs.get('title', '')}; mean reward {reward.mean():.4g}", 110))
    return ax
