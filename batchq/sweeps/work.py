"""The runs that a sweep has yet to do, cut into blocks."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from batchq.store import netcdf
from batchq.store.identity import joined_attributes
from batchq.store.resume import OnDisk
from batchq.store.room import check_disk, check_memory
from batchq.sweeps.executor import Executor, Task
from batchq.sweeps.job import Job
from batchq.sweeps.plan import Plan

BYTES_A_RUN = 64  # of memory, with `out`: which runs are done, their seeds, and what a summary takes
REMOTE_STEPS, REMOTE_RUNS = 10**9, 256  # on a cluster of CPUs, a block that has both is large enough


def check_room(runs: int, nbytes: int, out: Path | None, working: int = 0) -> None:
    """`nbytes` are to be held in memory or, with `out`, on disk."""
    if out:
        check_disk(runs, nbytes, out)
        check_memory(runs, BYTES_A_RUN * runs + working)
    else:
        check_memory(runs, nbytes + working, "write it to a file with out, ")


class Work:
    def __init__(self, plan: Plan, executor: Executor, saved: OnDisk | None) -> None:
        self._plan, self._saved, seeds = plan, saved, len(plan.seeds)
        missing = seeds - saved.done.reshape(-1, seeds).sum(axis=1) if saved else np.full(plan.grid.size, seeds)
        self.runs = {job: n for job in plan.jobs if (n := int(missing[job.variant.cells].sum(dtype=object)))}
        """How many of each job's are unfinished."""
        if self.runs:
            executor.open(list(self.runs))
        self._placements = {job: executor.place(job, runs) for job, runs in self.runs.items()}
        self._executor, self._slots = executor, executor.slots
        self.attributes = joined_attributes(placement.attributes for placement in self._placements.values())

    def block_size(self, job: Job, runs: int) -> int:
        """As large as suits the engine, and such that every thread gets as many blocks."""
        attributes, largest, multiple = self._placements[job]
        if self._executor.remote and job.budget.steps and attributes["device"] == "cpu":  # more workers may join
            largest = min(largest, max(REMOTE_RUNS, REMOTE_STEPS // job.budget.steps))
        size = math.ceil(runs / (self._slots * math.ceil(runs / (self._slots * largest))))
        return math.ceil(size / multiple) * multiple

    @property
    def working_bytes(self) -> int:
        """Of the blocks that are under way at one time."""
        return max(
            (j.run_bytes * min(n, 2 * self._slots * self.block_size(j, n)) for j, n in self.runs.items()), default=0
        )

    @property
    def disk_bytes(self) -> int:
        """The most that will be added: the saved blocks, and beside them the result."""
        layout = self._plan.layout
        blocks = sum(self.runs.values()) * (layout.run_bytes + 16) + self.working_bytes
        return blocks + layout.nbytes + 2 * netcdf.header_bytes(layout)

    def check_room(self, out: Path | None) -> None:
        check_room(self._plan.runs, self.disk_bytes if out else self._plan.layout.nbytes, out, self.working_bytes)

    def tasks(self) -> Iterator[Task]:
        """Made as they are needed, so that memory does not grow with the sweep."""
        taken = self._saved.taken if self._saved else np.zeros(self._plan.runs, bool)
        for job, runs in self.runs.items():
            for task in self._resumed(job, self._saved) if self._saved else ():
                runs -= len(task.block)
                yield task
            if runs:
                size = self.block_size(job, runs)
                yield from (Task(job, self._plan.layout.block(rows), size) for rows in self._rows(job, taken, size))

    def _resumed(self, job: Job, saved: OnDisk) -> Iterator[Task]:
        """Saved blocks are split if that keeps more threads busy. They cannot be joined, being at different steps."""
        seeds, (_, largest, multiple) = len(self._plan.seeds), self._placements[job]
        if sizes := {file: rows.size for file, rows in saved.part_way.items() if rows[0] // seeds in job.variant.cells}:
            widest = max(sizes.values())
            parts = max(math.ceil(widest / largest), round(self._slots * widest / self.runs[job]))
            size = math.ceil(widest / parts / multiple) * multiple
            for block in map(saved.resumed, sizes):
                yield from (Task(job, block[at : at + size], size) for at in range(0, len(block), size))

    def _rows(self, job: Job, taken: np.ndarray, size: int) -> Iterator[np.ndarray]:
        """A job's rows that are not taken, `size` at a time."""
        seeds, cells, held = len(self._plan.seeds), job.variant.cells, np.zeros(0, int)
        for start in range(0, cells.size * seeds, size):
            cell, position = np.divmod(np.arange(start, min(start + size, cells.size * seeds)), seeds)
            rows = cells[cell] * seeds + position
            held = np.concatenate([held, rows[~taken[rows]]])
            if held.size >= size:
                yield held[:size]
                held = held[size:]
        if held.size:
            yield held
