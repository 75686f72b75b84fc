"""Telling the user, while a sweep runs, that its time is going to episodes that do not end."""

import logging
import sys
import threading
import time
from collections import Counter

import numpy as np
from tqdm import tqdm

from batchq.store.block import Block
from batchq.store.cells import listed
from batchq.sweeps.plan import Plan
from batchq.sweeps.runner import Status

PATIENCE = 2.0  # seconds before the first message. Each later one waits four times as long, and has news
_NOTABLE = 0.25  # of all steps
log = logging.getLogger("batchq")


class Stuck:
    """The steps that each cell has spent in episodes that do not end."""

    def __init__(self, plan: Plan) -> None:
        self._grid, self._lock = plan.grid, threading.Lock()
        self._blocks: dict[tuple[int, int], tuple[int, np.ndarray, np.ndarray]] = {}
        """For each block: its steps, and the cell and the wasted steps of each run that is stuck."""
        self._wait, self._told_at, self._told_of = PATIENCE, time.monotonic(), 0

    def hear(self, block: Block, status: Status) -> None:
        stuck = np.flatnonzero(status.stuck_steps)
        with self._lock:
            self._blocks[block.key] = int(status.steps.sum()), block.cells[stuck], status.stuck_steps[stuck]

    def tell(self) -> None:
        """Log the `message`, if it is time and more cells are stuck than were last time."""
        if time.monotonic() - self._told_at < self._wait:
            return
        _, wasted = self._totals()
        if len(wasted) > self._told_of and (message := self.message("so far")):
            with tqdm.external_write_mode(file=sys.stderr):
                log.warning(message)
            self._wait, self._told_of = 4 * self._wait, len(wasted)
        self._told_at = time.monotonic()

    def message(self, when: str) -> str | None:
        steps, wasted = self._totals()
        if wasted.total() <= _NOTABLE * steps:
            return None
        labels = (self._grid.label(cell) for cell, _ in wasted.most_common())
        where = f", with {listed(labels, len(wasted))}" if self._grid.size > 1 else ""
        return (
            f"{100 * wasted.total() // steps}% of the steps {when} went to runs that are stuck in episodes that do not "
            f"end{where}. To cap them, set max_episode_steps (--max-episode-steps 1000), or give steps (--steps) "
            "beside episodes."
        )

    def _totals(self) -> tuple[int, Counter[int]]:
        with self._lock:
            blocks = list(self._blocks.values())
        wasted: Counter[int] = Counter()
        for _, cells, steps in blocks:
            for cell, count in zip(cells.tolist(), steps.tolist(), strict=True):
                wasted[cell] += count
        return sum(steps for steps, *_ in blocks), wasted
