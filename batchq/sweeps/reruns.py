"""Running stored runs again, to learn whether the code at hand gives their bits."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from batchq.core.threefry import key_of
from batchq.store.block import Block
from batchq.store.comparing import closed_windows, disagreement
from batchq.store.identity import Code, Doubt
from batchq.store.resume import NoEvidence
from batchq.store.saved import SavedRuns
from batchq.sweeps.drive import Bar, drive
from batchq.sweeps.executor import Executor, Task
from batchq.sweeps.job import Job
from batchq.sweeps.plan import Plan
from batchq.sweeps.station import Placement

SAMPLE_SECONDS = 3.0  # after a block of each variant, a sample goes on for this long
SAMPLE_BLOCK, SAMPLE_RUNS, SAMPLE_BYTES = 16, 4096, 2**25
log = logging.getLogger("batchq")


class _Differs(Exception):
    """A run did not come out as it was stored."""


class Reruns:
    """`seconds` is the time for each sample. If not `thorough`, a sample will do even for code that was edited."""

    def __init__(
        self,
        plan: Plan,
        executor: Executor,
        heed: Callable[[], None] = lambda: None,
        progress: bool = False,
        thorough: bool = True,
        seconds: float | None = None,
    ) -> None:
        self._plan, self._executor, self._heed = plan, executor, heed
        self._progress, self._thorough = progress, thorough
        self._seconds = SAMPLE_SECONDS if seconds is None else seconds
        self._placements: dict[Job, Placement] = {}
        self._again: dict[str, list[Block]] = {}

    def difference(self, stored: SavedRuns, doubt: Doubt) -> str | None:
        """How a run differs, if one does."""
        try:
            count = self._check_a_sample(stored)
            if doubt.is_edited and self._thorough:
                count = self._check_all(stored, doubt, count)
        except _Differs as difference:
            cause = doubt.reason if doubt.is_edited else "a world, learner or recorder has been edited"
            return f"{cause}: {difference}"
        if not count:
            raise NoEvidence
        runs = "run was" if count == 1 else "runs were"
        log.warning(
            "%s: %s, so %s stored %s run again, and gave the same bits.", stored.place, doubt.reason, f"{count:,}", runs
        )
        return None

    def renewed(self, stored: SavedRuns) -> Iterator[Block]:
        """The finished runs. Format version 1 left things out, so those that were run again come first."""
        yield from self._again.get(stored.name, ())
        needs_marks = _is_of_version_1(stored) and any(job.variant.world.has_masks for job in self._plan.jobs)
        for block in _finished(stored):
            yield from (_marked(*part) for part in self._by_job(block)) if needs_marks else [block]

    def _check_a_sample(self, stored: SavedRuns) -> int:
        samples = self._samples(stored)
        again: list[Block] = []
        for finished in (True, False):
            if chosen := {job: sample for (job, kind), sample in samples.items() if kind == finished}:
                self._run_a_sample(stored, chosen, again.append)
        if _is_of_version_1(stored) and self._plan.layout.columns.keys() == stored.layout.columns.keys():
            self._again[stored.name] = [block for block in again if block.finished]
        return sum(map(len, again))

    def _samples(self, stored: SavedRuns) -> dict[tuple[Job, bool], Block]:
        """For each job, some finished runs and some paused ones, from all over its cells and seeds."""
        most = min(SAMPLE_RUNS, SAMPLE_BYTES // (stored.layout.run_bytes * len(self._plan.jobs)))
        samples: dict[tuple[Job, bool], Block] = {}
        for block in stored.blocks():
            if not block.finished:
                block = Block(block.cells, block.seeds, block.variables, {"used": block.state["used"]})
                block = block[np.flatnonzero(closed_windows(block).any(axis=1))]
            for job, part in self._by_job(block):
                part = _shuffled(part, most)
                earlier = samples.get((job, block.finished))
                samples[job, block.finished] = part if earlier is None else _shuffled(earlier.joined(part), most)
        return samples

    def _run_a_sample(self, stored: SavedRuns, samples: dict[Job, Block], keep: Callable[[Block], None]) -> None:
        """The jobs take turns, until the time is up."""
        sizes = {job: self._size(job, min(len(sample), SAMPLE_BLOCK)) for job, sample in samples.items()}
        deadline = math.inf

        def tasks() -> Iterator[Task]:
            for turn in itertools.count():
                parts = {job: x[turn * sizes[job] :][: sizes[job]] for job, x in samples.items()}
                if not any(map(len, parts.values())) or (turn and time.monotonic() > deadline):
                    return
                yield from (Task(job, part, sizes[job]) for job, part in parts.items() if len(part))

        def start_the_clock(block: Block) -> None:
            nonlocal deadline
            deadline = min(deadline, time.monotonic() + self._seconds)
            keep(block)

        self._compare(stored, tasks(), start_the_clock, show=False)

    def _check_all(self, stored: SavedRuns, doubt: Doubt, sampled: int) -> int:
        """An edit may change only a few runs. If it changes none, they are just what the new code would have stored."""
        sizes = [(len(block), block.finished) for block in stored.blocks()]
        total = sum(size for size, finished in sizes if finished)
        if not total or sampled == sum(size for size, _ in sizes):
            return sampled
        log.warning(
            "%s: %s, but a sample of its runs gives the same bits. Checking all %s.",
            stored.place,
            doubt.reason,
            f"{total:,}",
        )
        share = math.ceil(total / len(self._plan.jobs) / self._executor.slots)

        def tasks() -> Iterator[Task]:
            for block in _finished(stored):
                for job, part in self._by_job(block):
                    size = self._size(job, share)
                    yield from (Task(job, part[at : at + size], size) for at in range(0, len(part), size))

        self._compare(stored, tasks(), lambda _: None, show=self._progress)
        return total

    def _compare(self, stored: SavedRuns, tasks: Iterable[Task], keep: Callable[[Block], None], show: bool) -> None:
        """Run the tasks' blocks from their start. `keep` gets each once it is seen to agree."""
        originals: dict[tuple[int, int], Block] = {}

        def from_the_start() -> Iterator[Task]:
            for task in tasks:
                originals[task.block.key] = task.block
                yield task._replace(block=Block(task.block.cells, task.block.seeds))

        def goes_on(again: Block) -> bool:
            """A run that was stored part-way is judged by the windows that a short time allows."""
            return not again.finished and (originals[again.key].finished or not closed_windows(again).any())

        def compare(again: Block) -> None:
            if found := disagreement(originals[again.key], again, stored.layout.columns):
                place = ", ".join(filter(None, [f"seed {found.seed}", self._plan.grid.label(found.cell)]))
                raise _Differs(f"run again, {place} gives another {found.variable}")

        def is_done(again: Block) -> bool:
            if goes_on(again):
                return False
            del originals[again.key]
            keep(again)
            return True

        bar = Bar(self._plan, 0, show)
        with bar.display:
            drive(self._plan, self._executor, from_the_start(), compare, bar, SAMPLE_SECONDS, self._heed, is_done)

    def _size(self, job: Job, runs: int) -> int:
        """Of a block that is to hold some runs."""
        if not self._placements:
            self._executor.open(self._plan.jobs)
        if job not in self._placements:
            self._placements[job] = self._executor.place(
                job, max(SAMPLE_BLOCK, self._plan.runs // len(self._plan.jobs))
            )
        _, largest, multiple = self._placements[job]
        return math.ceil(min(runs, largest) / multiple) * multiple

    def _by_job(self, block: Block) -> Iterator[tuple[Job, Block]]:
        for job in self._plan.jobs:
            if (own := np.isin(block.cells, job.variant.cells)).any():
                yield job, block if own.all() else block[own]


def _finished(stored: SavedRuns) -> Iterator[Block]:
    return (block for block in stored.blocks() if block.finished)


def _is_of_version_1(stored: SavedRuns) -> bool:
    return Code.of(stored.layout).traced_with is None


def _shuffled(block: Block, most: int) -> Block:
    """Some of its runs, in an order that depends only on their cells and seeds."""
    high, low = key_of(block.seeds ^ (block.cells << 40))
    _, order = np.unique(high.astype(np.uint64) << np.uint64(32) | low, return_index=True)
    return block[order[: max(1, most)]]


def _marked(job: Job, block: Block) -> Block:
    if "q" not in job.columns or "q" not in block.variables:
        return block
    return replace(block, variables=block.variables | {"q": job.masked(block.variables["q"], job.positions(block))})
