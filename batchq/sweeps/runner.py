"""Taking one block of runs from its first step to its last, or to a pause, closing windows on the way."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from batchq.core import divergence, portable
from batchq.core.compiling import jit
from batchq.core.faults import OF_THE_LEARNER, FirstFault
from batchq.core.program import PER_RUN, Inputs
from batchq.core.sampler import MAX_STEPS
from batchq.core.step import Run
from batchq.engines.base import Engine
from batchq.store.block import Block
from batchq.sweeps.curves import Curves
from batchq.sweeps.job import DEFAULT_STEP_LIMIT, Job

CALL_SECONDS = 0.2  # calls to the engine grow to about this long, so that progress and Ctrl-C are prompt


class Status(NamedTuple):
    """How far each run of a block has come."""

    used: np.ndarray
    """Of its budget."""
    steps: np.ndarray
    stuck_steps: np.ndarray
    """Those in episodes that seem never to end, where that makes a run take longer."""


Report = Callable[[Status], bool]
"""Hears how far a block has come, and says whether to pause."""


class RunFailed(Exception):
    """A run of the block has a fault."""

    def __init__(self, index: int, fault: FirstFault) -> None:
        super().__init__(index, fault)
        self.index, self.fault = index, fault


class Runner:
    """Runs the blocks of one job that are the size of `inputs`, on one device and any number of threads."""

    def __init__(self, job: Job, engine: Engine, device: Any, inputs: Inputs) -> None:
        self.job, self.engine = job, engine
        self.program, self.budget, self.recording = job.program, job.budget, job.recording
        self.stride = 16
        """The most steps in one call to the engine."""
        self._home = engine.home(device)
        sharding = jax.device_put(0, self._home).sharding

        def placed(x: Any, *runs: int) -> Any:
            return jax.ShapeDtypeStruct((*runs, *x.shape), x.dtype, sharding=sharding)

        def batched(function: Callable, *arguments: Any) -> Callable:
            axes = (PER_RUN, *[0] * len(arguments))
            compiled = jit(jax.vmap(portable.for_xla(function), axes)).lower(inputs, *arguments).compile()
            return lambda *given: compiled(*jax.tree.map(_readable, given))

        size, inputs = inputs.key[0].size, jax.tree.map(placed, inputs)
        run = jax.tree.map(lambda x: placed(x, size), self.program.shapes)
        self._begin = batched(self.program.begin)
        self._values = batched(self.program.values, run.memory)
        if self.recording.snapshots:
            self._snapshots = batched(functools.partial(self.recording.read, self.program), run.memory)
        if self.program.replan_every:
            self._replan = batched(self._replan_if_due, run, placed(np.False_, size))
        bound = functools.partial(divergence.scale_and_horizon, self.program)
        self._scale_and_horizon = jit(jax.vmap(bound, (PER_RUN, 0)))  # compiled only if it is called
        self._advance = self.engine.compile(inputs, run, device)

    def _replan_if_due(self, inputs: Inputs, run: Run, due: Any) -> Any:
        return jax.tree.map(functools.partial(jnp.where, due), self.program.replan(inputs, run), run.memory)

    def run(self, block: Block, pause: Report) -> Block:
        """The block when it is finished, or paused. The one that is given is used up."""
        budget, size, every, cells = self.budget, len(block), self.program.replan_every, self.job.positions(block)
        inputs, end = jax.device_put(self.job.inputs(block), self._home), budget.limit(np.full(size, budget.ends.size))
        curves = Curves(self.job.columns, block)
        if block.state:
            run, next_plan, done = self._restored(block), int(block.state["next_plan"][0]), block.state["done"]
        else:
            run, next_plan, done = self._begin(inputs), every or MAX_STEPS + 1, np.zeros(size, bool)
        seen = _on_host(run)
        while not done.all():
            now = seen.time
            legs, began = self._whole_windows(curves, now), time.perf_counter()
            window_end = budget.limit(curves.window + max(len(legs) - 1, 0))
            limit = window_end._replace(time=np.minimum(window_end.time, next_plan))
            *passed, run = self._advance(inputs, run, limit, legs or [min(self.stride, (limit.time - now).max())])
            for earlier in passed:
                curves.close(np.arange(size), earlier, {})

            seen = _on_host(run)
            if 2 * (taken := int((seen.time - now).max())) > self.stride:
                self.stride = math.ceil(taken * min(16, CALL_SECONDS / (time.perf_counter() - began)))
            self._check(inputs, run, seen)

            # Runs wait for each other at a plan, so that the block pays for it once.
            waiting, finished = seen.time == next_plan, end.reached(seen)
            if every and waiting.any() and (waiting | finished).all():
                run, next_plan = run._replace(memory=self._replan(inputs, run, waiting)), next_plan + every
                waiting = np.zeros(size, bool)

            due = np.flatnonzero(window_end.reached(seen) & ~waiting & ~done & (curves.window < budget.ends.size))
            if due.size:
                run = run._replace(sums=curves.close(due, seen, self._read(inputs, run, due, cells)))
            done = finished & ~waiting
            used = budget.used(seen)
            if pause(Status(used, seen.time, self._stuck_steps(seen))) and not done.all():
                state = {f"run/{index}": np.asarray(leaf) for index, leaf in enumerate(jax.tree.leaves(run))}
                state |= curves.state | {"next_plan": np.full(size, next_plan), "done": done, "used": used}
                return Block(block.cells, block.seeds, curves.arrays | {"steps_run": seen.time}, state)
        totals = self._totals(inputs, run, seen)
        if "q" in totals:
            totals["q"] = self.job.masked(totals["q"], cells)
        return Block(block.cells, block.seeds, curves.arrays | totals)

    def _stuck_steps(self, seen: Run) -> np.ndarray:
        """In episodes that met a long step limit, and in one that has gone on for as long as the default limit."""
        if seen.episodes is None or not self.job.can_get_stuck:
            return np.zeros_like(seen.time)
        length, limit = np.asarray(seen.episodes.length), self.program.rules.max_episode_steps or 0
        return np.asarray(seen.episodes.truncated) * limit + np.where(length >= DEFAULT_STEP_LIMIT, length, 0)

    def _restored(self, block: Block) -> Run:
        shapes, structure = jax.tree.flatten(self.program.shapes)
        leaves = [block.state[f"run/{index}"].view(x.dtype) for index, x in enumerate(shapes)]
        run: Run = jax.tree.unflatten(structure, jax.device_put(leaves, self._home))
        return run

    def _whole_windows(self, curves: Curves, now: np.ndarray) -> list[int]:
        """The lengths of the windows that one call can pass through, since no one needs the tables in between."""
        if self.budget.episodes or self.program.replan_every or self.recording.snapshots or self.job.readers:
            return []
        ends = self.budget.ends[curves.window[0] :][: self.engine.most_legs]
        return np.diff(ends[ends <= now[0] + self.stride], prepend=now[0]).tolist()

    def _read(self, inputs: Inputs, run: Run, runs: np.ndarray, cells: np.ndarray) -> dict[str, np.ndarray]:
        """What is recorded of some runs' tables."""
        snapshots = self._snapshots(inputs, run.memory) if self.recording.snapshots else {}
        row = {name: np.asarray(values)[runs] for name, values in snapshots.items()}
        if self.job.readers:
            tables = np.asarray(self._values(inputs, run.memory))[runs]
            row |= {name: read(tables, cells[runs]) for name, read in self.job.readers.items()}
        return row

    def _diverged(self, inputs: Inputs, tables: Any, seen: Run) -> np.ndarray:
        """Where an entry that began finite is NaN or plus infinity, or the table is far past what its rewards allow.

        Minus infinity may be how a learner masks.
        """
        tables = np.asarray(tables)
        lost = ~(tables < np.inf)
        if lost.any():
            lost &= np.isfinite(self._values(inputs, self._begin(inputs).memory))
        diverged = np.asarray(lost.reshape(len(lost), -1).any(axis=1))

        peak = divergence.peaks(tables, self.program.world.world.has_masks)
        suspect = divergence.is_blown(peak, scale=1, earned=seen.earned, horizon=1)
        if (suspect & ~diverged).any():  # the real bound takes a compilation
            scale, horizon = jax.device_get(self._scale_and_horizon(inputs, seen.time))
            diverged |= divergence.is_blown(peak, scale, seen.earned, horizon)
        return diverged

    def _check(self, inputs: Inputs, run: Run, seen: Run) -> None:
        fault = seen.fault
        broken = fault.code != 0
        if broken.any():  # a learner that has diverged may well choose nonsense, which is no one's bug
            diverged = self._diverged(inputs, self._values(inputs, run.memory), seen)
            broken &= ~(np.isin(fault.code, OF_THE_LEARNER) & diverged)
        if broken.any():
            index = int(np.flatnonzero(broken)[fault.time[broken].argmin()])
            raise RunFailed(index, FirstFault(*(part[index] for part in fault)))

    def _totals(self, inputs: Inputs, run: Run, seen: Run) -> dict[str, np.ndarray]:
        table = self._values(inputs, run.memory)
        totals = {"q": table, "v": table, "diverged": self._diverged(inputs, table, seen), "visits": run.visits}
        totals |= {"mean_reward": np.where(seen.fault.code, np.nan, seen.earned / seen.time), "steps_run": seen.time}
        if seen.episodes:
            totals |= {"episodes_run": seen.episodes.finished, "truncations": seen.episodes.truncated}
        return {name: np.asarray(value) for name, value in totals.items() if name in self.job.columns}


def _readable(leaf: Any) -> Any:
    """JAX takes its own arrays and NumPy's. An engine may keep a table somewhere else."""
    return leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)


def _on_host(run: Run) -> Run:
    """A copy of the small parts of a block, in NumPy."""
    return jax.tree.map(np.array, run._replace(state=None, memory=None, visits=None))
