"""Keeping an executor busy, and taking each block as it comes back."""

import functools
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from tqdm import tqdm

from batchq.store.block import Block
from batchq.sweeps.executor import Executor, Task
from batchq.sweeps.plan import Plan
from batchq.sweeps.runner import RunFailed, Status
from batchq.sweeps.station import Stretch
from batchq.sweeps.stuck import PATIENCE, Stuck


class Bar:
    """How much of all runs' budgets is used, with the rate and the time left."""

    def __init__(self, plan: Plan, used: int, wanted: bool) -> None:
        self._total, self._lock = plan.budget.total, threading.Lock()
        self._heard: dict[tuple[int, int], int] = {}
        self.display = tqdm(
            total=plan.runs * plan.budget.total,
            initial=used,
            unit=f" {plan.budget.unit}s",
            unit_scale=True,
            dynamic_ncols=True,
            smoothing=0.05,
            leave=False,
            disable=not (wanted and (sys.stderr.isatty() or "ipykernel" in sys.modules)),
        )

    def hear(self, block: Block, used: np.ndarray) -> None:
        """`block` is as it was when this stretch began."""
        key, total = block.key, int(used.sum())
        with self._lock:
            self.display.update(total - self._heard.get(key, int(np.sum(block.state.get("used", 0)))))
            self._heard[key] = total

    def returned(self, before: Block, after: Block) -> None:
        self.hear(before, after.state.get("used", np.full(len(after), self._total)))
        del self._heard[before.key]


def drive(
    plan: Plan,
    executor: Executor,
    tasks: Iterator[Task],
    keep: Callable[[Block], None],
    bar: Bar,
    seconds: float,
    heed: Callable[[], None] = lambda: None,
    is_done: Callable[[Block], bool] = lambda block: block.finished,
) -> None:
    """Run tasks until they are done. `keep` gets each block after every `seconds`, and if the program is stopped."""
    pending: dict[Any, Task] = {}
    ended: queue.SimpleQueue = queue.SimpleQueue()
    stuck = Stuck(plan)

    def hear(block: Block, status: Status) -> None:
        bar.hear(block, status.used)
        stuck.hear(block, status)

    def submit(task: Task) -> None:
        # A remote block is heard of only when it comes back, so one that may get stuck comes back soon.
        is_unproven = executor.remote and task.job.can_get_stuck and not task.block.state
        limit = min(seconds, PATIENCE) if is_unproven else seconds
        future = executor.submit(task, limit, functools.partial(hear, task.block))
        pending[future] = task
        future.add_done_callback(ended.put)

    try:
        while True:
            heed()
            stuck.tell()
            while len(pending) < 2 * executor.slots and (task := next(tasks, None)):
                submit(task)
            if not pending:
                return
            try:
                future = ended.get(timeout=1)
            except queue.Empty:  # workers may have joined
                continue
            block, _, status = outcome(plan, executor, pending[future], future)
            keep(block)
            task = pending.pop(future)
            stuck.hear(block, status)
            bar.returned(task.block, block)
            if not is_done(block):
                submit(task._replace(block=block))
    except (KeyboardInterrupt, SystemExit):
        for stretch in executor.pause(pending):
            keep(stretch.block)
        raise


def outcome(plan: Plan, executor: Executor, task: Task, future: Any) -> Stretch:
    """A future's result, or the fault in one of its runs."""
    try:
        return executor.result(future)
    except RunFailed as failure:
        seed, cell = int(task.block.seeds[failure.index]), plan.grid.label(task.block.cells[failure.index])
        raise task.job.program.explain(failure.fault, seed, cell) from None
