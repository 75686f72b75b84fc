"""Learning curves, filled in as windows close."""

import numpy as np

from batchq.core.step import Run
from batchq.store.block import Block
from batchq.store.layout import Column


class Curves:
    """The learning curves of a block. Under an episode budget, each run is in a window of its own."""

    def __init__(self, columns: dict[str, Column], block: Block) -> None:
        """Empty, or as far as the block has come."""
        size, curves = len(block), {name: c for name, c in columns.items() if {"step", "episode"} & c.sizes.keys()}
        self.arrays = {name: column.fitted(block.variables.get(name), size) for name, column in curves.items()}
        self.window = block.state.get("window", np.zeros(size, int))
        self._counts = block.state.get("counts", np.zeros((size, 3), int)).T

    @property
    def state(self) -> dict[str, np.ndarray]:
        return {"window": self.window, "counts": self._counts.T}

    def close(self, runs: np.ndarray, seen: Run, snapshots: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """End the windows of some runs, and give the sums with which the block goes on."""
        row = {name: values[runs] for name, values in seen.sums.items()} | snapshots
        counts = [seen.time]
        if seen.episodes:
            counts += [seen.episodes.finished, seen.time - seen.episodes.length]
        now = np.stack(counts)[:, runs]
        steps, *ended = now - self._counts[: len(counts), runs]
        self._counts[: len(counts), runs] = now

        with np.errstate(invalid="ignore"):  # a window in which no episode ends has no mean
            row["reward"] = row["reward"] / steps
            if ended:
                row |= {"episode_return": row["episode_return"] / ended[0], "episode_length": ended[1] / ended[0]}
                in_window = {"window_episodes": ended[0], "window_steps": steps}
                row |= {name: count for name, count in in_window.items() if name in self.arrays}
        spoilt = runs[seen.fault.code[runs] != 0]
        for name, values in row.items():
            self.arrays[name][runs, self.window[runs]] = values
            if values.dtype.kind == "f":  # what a run earns by breaking the rules means nothing
                self.arrays[name][spoilt, self.window[spoilt]] = np.nan
        self.window[runs] += 1
        restarted = {name: total.copy() for name, total in seen.sums.items()}
        for total in restarted.values():
            total[runs] = 0
        return restarted
