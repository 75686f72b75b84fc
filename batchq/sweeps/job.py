"""One variant's share of a sweep, apart from where it runs."""

import functools
import math
from typing import Any

import jax
import numpy as np

from batchq.core import own_code
from batchq.core.errors import BatchqError
from batchq.core.fingerprints import Fingerprint, digest, fingerprint
from batchq.core.learner import Transition
from batchq.core.mistakes import explaining_mistakes
from batchq.core.program import Inputs, Program, step_limit
from batchq.core.purity import check_pure
from batchq.core.step import Rules, example_transition
from batchq.core.threefry import key_of
from batchq.exact import masks
from batchq.store.block import Block
from batchq.sweeps import truth
from batchq.sweeps.budget import Budget
from batchq.sweeps.grid import Variant
from batchq.sweeps.recording import Recording

DEFAULT_STEP_LIMIT = 100_000  # under an episode budget, so that a policy that never ends cannot hang a sweep
_LONG_LIMIT = 10_000  # steps: under a shorter limit, an episode that is cut off costs little


class Job:
    @explaining_mistakes()
    def __init__(
        self, variant: Variant, budget: Budget, recording: Recording, max_episode_steps: int | None, dtype: Any
    ) -> None:
        self.recipe = variant, budget, recording, max_episode_steps, dtype
        """What it takes to make this job again, in another process."""
        self.variant, self.budget, self.recording = variant, budget, recording
        limit = step_limit(variant.world, max_episode_steps)
        self.has_default_limit = bool(budget.episodes and not limit)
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
        self._forbidden: dict[Any, Any] = {}
        self.columns = recording.columns(self.program, budget)
        self._table = table = jax.eval_shape(self.program.values, self.program.inputs, self.program.shapes.memory)
        for name, snapshot in recording.snapshots.items():
            check_pure(f"The recorder {name!r}", snapshot.function, snapshot.function, table)
        self.readers = truth.readers(recording.exact, variant, table.shape, limit)

    @property
    def can_get_stuck(self) -> bool:
        """Whether a policy that never ends its episodes would make a run take far longer than others."""
        limit = self.program.rules.max_episode_steps or 0
        return bool(self.budget.episodes) and self.program.can_terminate and limit >= _LONG_LIMIT

    @property
    def run_bytes(self) -> int:
        """The working memory of one run: its state twice over, its random words, and its results."""
        state = sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(self.program.shapes))
        return 2 * state + 256 * self.program.addresses.size + sum(c.nbytes for c in self.columns.values())

    @functools.cached_property
    def own_code(self) -> dict[str, Fingerprint | None]:
        """Of the user's code in the world, the learner and the recorders. None where all of it is built in."""
        with jax.enable_x64(True):
            world, learner = own_code.of_world(self.program), own_code.of_learner(self.program)
            return {"world": world, "learner": learner, "record": self._of_recorders()}

    def _of_recorders(self) -> Fingerprint | None:
        recording = self.recording
        if not recording.recorders:
            return None

        def read(transition: Transition, table: Any) -> list[Any]:
            terms = [recorder.function(transition) for recorder in recording.sums.values()]
            return terms + [recorder.function(table) for recorder in recording.snapshots.values()]

        traced = fingerprint(read, example_transition(self.program.world, self.program.rules), self._table)
        exact = [recorder.identity(self.variant) for recorder in recording.exact.values()]
        return traced._replace(digest=digest([traced.digest, exact]))

    def masked(self, tables: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Some runs' tables of Q, with minus infinity for the forbidden actions. `cells` count within the variant."""
        if not self.variant.world.has_masks:
            return tables
        tables = np.array(tables)
        cells = cells if self._masks_vary else np.zeros_like(cells)
        for cell in np.unique(cells).tolist():
            world, _ = self.variant.at(cell)
            if world not in self._forbidden:
                found = masks.forbidden(world)
                self._forbidden[world] = None if found is None else np.nonzero(np.asarray(found))
            if (pairs := self._forbidden[world]) is not None:
                tables[np.flatnonzero(cells == cell)[:, None], *pairs] = -np.inf
        return tables

    @functools.cached_property
    def _masks_vary(self) -> bool:
        world = self.variant.world
        is_swept = self.variant.cells.size > 1 and any(isinstance(leaf, float) for leaf in jax.tree.leaves(world))
        return is_swept and masks.varies_with_floats(world)

    def positions(self, block: Block) -> np.ndarray:
        """Of a block's cells, within the variant."""
        return np.searchsorted(self.variant.cells, block.cells)

    def inputs(self, block: Block) -> Inputs:
        (numbers, arrays), cells = self.program.split(self.variant.leaves), self.positions(block)
        return Inputs(key_of(block.seeds), tuple(values[cells] for values in numbers), arrays)
