"""Running a sweep's blocks on this machine's cores or GPUs."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import Any

import numpy as np
from tqdm import tqdm

from batchq.sweeps.block import RunFailed
from batchq.sweeps.budget import Budget
from batchq.sweeps.grid import Grid
from batchq.sweeps.job import Job

Keep = Callable[[np.ndarray, np.ndarray, dict[str, np.ndarray]], None]
"""`keep(cells, seed positions, variables)` takes a finished block."""


def run_jobs(jobs: list[Job], grid: Grid, budget: Budget, workers: list[Any], progress: bool, keep: Keep) -> None:
    """Each thread calls the same compiled function on a block of its own: one big `vmap` leaves cores idle."""
    stop, lock, mine, unclaimed = threading.Event(), threading.Lock(), threading.local(), workers[::-1]
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    bar = tqdm(
        total=sum(job.runs for job in jobs) * budget.total,
        unit=f" {budget.unit}s",
        unit_scale=True,
        dynamic_ncols=True,
        smoothing=0.05,
        leave=False,
        disable=not (progress and watched),
    )

    def run_block(job: Job, start: int) -> None:
        runs, reported = np.arange(start, min(start + job.block_size, job.runs)), 0

        def report(used: np.ndarray) -> None:
            nonlocal reported
            if stop.is_set():
                raise CancelledError
            total = int(used[: runs.size].sum())
            with lock:
                bar.update(total - reported)
            reported = total

        cells, seeds = job.place(runs)
        try:
            variables = job.run(start, mine.device, report)
        except RunFailed as failure:
            seed, cell = int(job.seeds[seeds[failure.index]]), grid.label(cells[failure.index])
            raise job.program.explain(failure.fault, seed, cell) from None
        with lock:
            keep(cells, seeds, {name: values[: runs.size] for name, values in variables.items()})

    with bar, ThreadPoolExecutor(len(workers), "batchq", lambda: setattr(mine, "device", unclaimed.pop())) as pool:
        try:
            futures = []
            for job in jobs:
                job.compile()
                futures += [pool.submit(run_block, job, start) for start in range(0, job.runs, job.block_size)]
            for future in as_completed(futures):
                future.result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
