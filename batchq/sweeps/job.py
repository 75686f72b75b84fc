"""One variant's share of a sweep: its program, cut into blocks of runs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import psutil

from batchq.core.errors import BatchqError
from batchq.core.program import Inputs, Program, step_limit
from batchq.core.step import Rules
from batchq.core.threefry import key_of
from batchq.engines.choose import choose
from batchq.sweeps import truth
from batchq.sweeps.block import Runner
from batchq.sweeps.budget import Budget
from batchq.sweeps.grid import Variant
from batchq.sweeps.recording import Recording

DEFAULT_STEP_LIMIT = 100_000  # under an episode budget, so that a policy that never ends cannot hang a sweep


class Job:
    """Runs are numbered by cell, then by seed. A block is a range of them."""

    def __init__(
        self,
        variant: Variant,
        seeds: Sequence[int] | np.ndarray,
        budget: Budget,
        recording: Recording,
        max_episode_steps: int | None,
        dtype: Any,
        engine: str,
        workers: list[Any],
    ) -> None:
        self.variant, self.seeds, self.runs = variant, seeds, variant.cells.size * len(seeds)
        limit = step_limit(variant.world, max_episode_steps)
        rules = Rules(
            dtype,
            max_episode_steps=limit or (budget.episodes and DEFAULT_STEP_LIMIT),
            sums=recording.sums,
            visits=recording.visits,
        )
        self.program = Program(variant.world, variant.learner, rules)
        if budget.episodes and not limit and not self.program.can_terminate:
            raise BatchqError(
                f"episodes={budget.episodes} would never be reached, because {self.program.world.name} has neither "
                "an ending nor a step limit: give steps instead, or set max_episode_steps"
            )
        self.columns = recording.columns(self.program, budget)
        table = jax.eval_shape(self.program.values, self.program.inputs, self.program.shapes.memory)
        readers = truth.readers(recording.exact, variant, table.shape, limit)
        threads = len(workers)
        self.engine, self.reason = choose(
            engine, self.program, not budget.episodes, workers[0], math.ceil(self.runs / threads)
        )
        self.runners = {
            device: Runner(self.program, self.engine, device, budget, recording, self.columns, readers)
            for device in workers
        }

        # As large as suits the engine, and such that every thread gets as many blocks.
        room = min(self.engine.block_bytes, psutil.virtual_memory().available // (4 * threads))
        largest = max(1, min(self.engine.largest_block, room // self.run_bytes))
        size = math.ceil(self.runs / (threads * math.ceil(self.runs / (threads * largest))))
        self.block_size = math.ceil(size / self.engine.multiple) * self.engine.multiple

    @property
    def run_bytes(self) -> int:
        """The working memory of one run: its state twice over, its random words, and its results."""
        state = sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(self.program.shapes))
        return 2 * state + 256 * self.program.addresses.size + sum(c.nbytes for c in self.columns.values())

    def place(self, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each run's cell in the grid, and its position among the seeds."""
        return self.variant.cells[runs // len(self.seeds)], runs % len(self.seeds)

    def _padded(self, start: int) -> tuple[np.ndarray, np.ndarray]:
        """The last block is padded with its last run, so that all have one shape."""
        return np.divmod(np.minimum(np.arange(start, start + self.block_size), self.runs - 1), len(self.seeds))

    def compile(self) -> None:
        for runner in self.runners.values():
            runner.compile(self.inputs(0))

    def run(self, start: int, device: Any, report: Callable[[np.ndarray], None]) -> dict[str, np.ndarray]:
        with jax.enable_x64(True):  # the setting belongs to the thread
            return self.runners[device].run(self.inputs(start), self._padded(start)[0], report)

    def inputs(self, start: int) -> Inputs:
        cell, seed = self._padded(start)
        seeds = (
            self.seeds.start + seed * self.seeds.step if isinstance(self.seeds, range) else np.take(self.seeds, seed)
        )
        numbers, arrays = self.program.split(self.variant.leaves)
        return Inputs(key_of(seeds), tuple(values[cell] for values in numbers), arrays)
