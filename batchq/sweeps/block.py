"""Taking one block of runs from its first step to its last, closing windows on the way."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from batchq.core import portable
from batchq.core.compiling import jit
from batchq.core.faults import OF_THE_LEARNER, FirstFault
from batchq.core.program import PER_RUN, Inputs, Program
from batchq.core.sampler import MAX_STEPS
from batchq.core.step import Run
from batchq.engines.base import Engine
from batchq.sweeps.budget import Budget
from batchq.sweeps.recording import Column, Recording
from batchq.sweeps.truth import Reader

CALL_SECONDS = 0.2  # calls to the engine grow to about this long, so that progress and Ctrl-C are prompt


class RunFailed(Exception):
    """A run of the block has a fault."""

    def __init__(self, index: int, fault: FirstFault) -> None:
        self.index, self.fault = index, fault


@dataclass
class Runner:
    """Runs the blocks of one program, all of one size, on one device and any number of threads."""

    program: Program
    engine: Engine
    device: Any
    budget: Budget
    recording: Recording
    columns: dict[str, Column]
    readers: dict[str, Reader]
    stride: int = 16
    """The most steps in one call to the engine."""

    def compile(self, inputs: Inputs) -> None:
        """Compile for blocks like this one, before any thread needs it."""
        self._home = self.engine.home(self.device)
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
        self._advance = self.engine.compile(inputs, run, self.device)

    def _replan_if_due(self, inputs: Inputs, run: Run, due: Any) -> Any:
        return jax.tree.map(functools.partial(jnp.where, due), self.program.replan(inputs, run), run.memory)

    def run(self, inputs: Inputs, cells: np.ndarray, report: Callable[[np.ndarray], None]) -> dict[str, np.ndarray]:
        """The block's variables. `report` hears how much of its budget each run has used, and may raise."""
        budget, size, every = self.budget, cells.size, self.program.replan_every
        inputs, end = jax.device_put(inputs, self._home), budget.limit(np.full(size, budget.ends.size))
        run, curves = self._begin(inputs), Curves(self.columns, size)
        next_plan, now, done = every or MAX_STEPS + 1, np.zeros(size, int), np.zeros(size, bool)
        while not done.all():
            legs, began = self._whole_windows(curves, now), time.perf_counter()
            window_end = budget.limit(curves.window + max(len(legs) - 1, 0))
            limit = window_end._replace(time=np.minimum(window_end.time, next_plan))
            *passed, run = self._advance(inputs, run, limit, legs or [min(self.stride, (limit.time - now).max())])
            for earlier in passed:
                curves.close(np.arange(size), earlier, {})

            seen = _on_host(run)
            if 2 * (taken := int((seen.time - now).max())) > self.stride:
                self.stride = math.ceil(taken * min(16, CALL_SECONDS / (time.perf_counter() - began)))
            self._check(inputs, run, seen.fault)

            # Runs wait for each other at a plan, so that the block pays for it once.
            now, waiting, finished = seen.time, seen.time == next_plan, end.reached(seen)
            if every and waiting.any() and (waiting | finished).all():
                run, next_plan = run._replace(memory=self._replan(inputs, run, waiting)), next_plan + every
                waiting = np.zeros(size, bool)

            due = np.flatnonzero(window_end.reached(seen) & ~waiting & ~done & (curves.window < budget.ends.size))
            if due.size:
                run = run._replace(sums=curves.close(due, seen, self._read(inputs, run, due, cells)))
            done = finished & ~waiting
            report(budget.used(seen))
        return curves.arrays | self._totals(inputs, run, seen)

    def _whole_windows(self, curves: "Curves", now: np.ndarray) -> list[int]:
        """The lengths of the windows that one call can pass through, since no one needs the tables in between."""
        if self.budget.episodes or self.program.replan_every or self.recording.snapshots or self.readers:
            return []
        ends = self.budget.ends[curves.window[0] :][: self.engine.most_legs]
        return np.diff(ends[ends <= now[0] + self.stride], prepend=now[0]).tolist()

    def _read(self, inputs: Inputs, run: Run, runs: np.ndarray, cells: np.ndarray) -> dict[str, np.ndarray]:
        """What is recorded of some runs' tables."""
        snapshots = self._snapshots(inputs, run.memory) if self.recording.snapshots else {}
        row = {name: np.asarray(values)[runs] for name, values in snapshots.items()}
        if self.readers:
            tables = np.asarray(self._values(inputs, run.memory))[runs]
            row |= {name: read(tables, cells[runs]) for name, read in self.readers.items()}
        return row

    def _diverged(self, inputs: Inputs, tables: Any) -> np.ndarray:
        """Where an entry that began finite is NaN or plus infinity. Minus infinity may be how a learner masks."""
        blown = ~(np.asarray(tables) < np.inf)
        if blown.any():
            blown &= np.isfinite(self._values(inputs, self._begin(inputs).memory))
        return np.asarray(blown.reshape(len(blown), -1).any(axis=1))

    def _check(self, inputs: Inputs, run: Run, fault: FirstFault) -> None:
        broken = fault.code != 0
        if broken.any():  # a learner that has diverged may well choose nonsense, which is no one's bug
            broken &= ~(np.isin(fault.code, OF_THE_LEARNER) & self._diverged(inputs, self._values(inputs, run.memory)))
        if broken.any():
            index = int(np.flatnonzero(broken)[fault.time[broken].argmin()])
            raise RunFailed(index, FirstFault(*(part[index] for part in fault)))

    def _totals(self, inputs: Inputs, run: Run, seen: Run) -> dict[str, np.ndarray]:
        table = self._values(inputs, run.memory)
        totals = {"q": table, "v": table, "diverged": self._diverged(inputs, table), "visits": run.visits}
        totals |= {"mean_reward": np.where(seen.fault.code, np.nan, seen.earned / seen.time), "steps_run": seen.time}
        if seen.episodes:
            totals |= {"episodes_run": seen.episodes.finished, "truncations": seen.episodes.truncated}
        return {name: np.asarray(value) for name, value in totals.items() if name in self.columns}


class Curves:
    """The learning curves of a block. Under an episode budget, each run is in a window of its own."""

    def __init__(self, columns: dict[str, Column], size: int) -> None:
        self.arrays = {name: c.blank(size) for name, c in columns.items() if {"step", "episode"} & c.sizes.keys()}
        self.window = np.zeros(size, int)
        self._counts = np.zeros((3, size), int)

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


def _readable(leaf: Any) -> Any:
    """JAX takes its own arrays and NumPy's. An engine may keep a table somewhere else."""
    return leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)


def _on_host(run: Run) -> Run:
    """A copy of the small parts of a block, in NumPy."""
    return jax.tree.map(np.array, run._replace(state=None, memory=None, visits=None))
