"""Learning curves, filled in as windows close."""

from typing import Any

import numpy as np

from batchq.step.step import Run
from batchq.store.block import Block
from batchq.store.layout import Column


class Curves:
    """The learning curves of a block. Under an episode budget, each run is in a window of its own."""

    def __init__(self, columns: dict[str, Column], size: int, paused: Block) -> None:
        """For `size` runs, of which the first go on from those that are `paused`."""
        curves = {name: column for name, column in columns.items() if column.is_curve}
        self.arrays = {name: column.blank(size) for name, column in curves.items()}
        self.window = np.zeros(size, int)
        self._counts = np.zeros((size, 3), int)
        """When each run's last window closed: its steps, its episodes, and the steps in those episodes."""
        if paused:
            for name, values in self.arrays.items():
                values[: len(paused)] = paused.variables[name]
            self.window[: len(paused)] = paused.state["window"]
            self._counts[: len(paused)] = paused.state["counts"]

    @property
    def state(self) -> dict[str, np.ndarray]:
        return {"window": self.window, "counts": self._counts}

    def close(self, rows: np.ndarray, run: Run, readings: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """End the windows of some runs, and give the sums with which the block goes on."""
        points = {name: total[rows] for name, total in run.sums.items()} | readings
        steps = self._counted_since(0, rows, run.time)
        with np.errstate(invalid="ignore"):  # a window in which no episode ends has no mean
            points["reward"] = points["reward"] / steps
            if run.episodes:
                episodes = self._counted_since(1, rows, run.episodes.finished)
                their_steps = self._counted_since(2, rows, run.time - run.episodes.length)
                points["episode_return"] = points["episode_return"] / episodes
                points["episode_length"] = their_steps / episodes
                counts = {"window_episodes": episodes, "window_steps": steps}
                points |= {name: count for name, count in counts.items() if name in self.arrays}

        windows = self.window[rows]
        has_fault = run.fault.code[rows] != 0
        for name, values in points.items():
            self.arrays[name][rows, windows] = values
            if values.dtype.kind == "f":  # what a run earns by breaking the rules means nothing
                self.arrays[name][rows[has_fault], windows[has_fault]] = np.nan
        self.window[rows] += 1

        restarted = {name: total.copy() for name, total in run.sums.items()}
        for total in restarted.values():
            total[rows] = 0
        return restarted

    def _counted_since(self, column: int, rows: np.ndarray, totals: Any) -> np.ndarray:
        """How much one of the counts has grown since the last window closed."""
        now = totals[rows]
        grown: np.ndarray = now - self._counts[rows, column]
        self._counts[rows, column] = now
        return grown
