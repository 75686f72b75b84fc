"""What a worker does with a task: it calls the engine again and again, and closes windows in between."""

import math
import threading
import time
from typing import Any

import jax
import numpy as np

from batchq.step import divergence
from batchq.step.faults import LEARNER_FAULTS, FirstFault
from batchq.step.sampler import MAX_STEPS
from batchq.step.step import Run
from batchq.store.block import Block
from batchq.sweeps.budget import DEFAULT_STEP_LIMIT
from batchq.sweeps.compiled import BlockFunctions, CompiledVariant
from batchq.sweeps.curves import Curves
from batchq.sweeps.task import Listener, Status, Task, TaskResult

CALL_SECONDS = 0.2  # calls to the engine grow to about this long, so that progress and Ctrl-C are prompt


def run_task(
    compiled: CompiledVariant, device: Any, task: Task, listener: Listener, stop: threading.Event
) -> TaskResult:
    functions = compiled.functions(device, task.size)
    started_at = time.perf_counter()
    with jax.enable_x64(True):  # the setting belongs to the thread
        block = RunningBlock(compiled, functions, task)
        block.start(task.paused)
        while True:
            block.advance()
            status = block.status()
            listener(status)
            seconds = time.perf_counter() - started_at
            is_half_empty = seconds >= task.retire_seconds and status.finished.mean() >= 0.5
            if status.finished.all() or is_half_empty or seconds >= task.max_seconds or stop.is_set():
                break
        finished, paused = block.finished_runs(), block.paused_runs()
    return TaskResult(finished, paused, time.perf_counter() - started_at, status)


class RunningBlock:
    """The runs of a task, while an engine has them. Its arrays are padded by repeating the last run."""

    def __init__(self, compiled: CompiledVariant, functions: BlockFunctions, task: Task) -> None:
        self._variant, self._engine, self._functions = compiled.variant, compiled.engine, functions
        self._budget, self._program = self._variant.budget, self._variant.program
        self._count, self._size = len(task.runs), task.size
        self._padded_rows = np.minimum(np.arange(self._size), self._count - 1)
        self._runs = task.runs[self._padded_rows]

    def start(self, paused: Block) -> None:
        """The `paused` runs go on from where they were, and the others take their first state."""
        self._inputs = jax.device_put(self._variant.inputs(self._runs), self._functions.staging_device)
        if len(paused) == self._count:
            paused = paused[self._padded_rows]
        self._run = self._first_state(paused)
        self._seen = _on_host(self._run)
        self._curves = Curves(self._variant.columns, self._size, paused)
        self._next_plan = np.full(self._size, self._program.replan_every or MAX_STEPS + 1)
        self._next_plan[: len(paused)] = paused.state.get("next_plan", 0)
        self._is_finished = np.zeros(self._size, bool)
        if not self._budget.is_lockstep:  # then the padding can stand still
            self._is_finished[self._count :] = True

    def _first_state(self, paused: Block) -> Run:
        shapes, structure = jax.tree.flatten(self._program.shapes)
        if not paused:
            first: Run = self._functions.begin(self._inputs)
            return first
        leaves = [paused.state[f"run/{index}"].view(shape.dtype) for index, shape in enumerate(shapes)]
        if len(paused) < self._size:
            fresh = jax.tree.leaves(self._functions.begin(self._inputs))
            leaves = [
                np.concatenate([old, np.asarray(new)[len(old) :]]) for old, new in zip(leaves, fresh, strict=True)
            ]
        restored: Run = jax.tree.unflatten(structure, jax.device_put(leaves, self._functions.staging_device))
        return restored

    def advance(self) -> None:
        """One call to the engine. A run stops at the end of its window, or where it is to plan."""
        segments = self._whole_windows()
        window_end = self._budget.limit(self._curves.window + max(len(segments) - 1, 0))
        stop_time = np.where(self._is_finished, 0, np.minimum(window_end.time, self._next_plan))
        self._call_engine(window_end._replace(time=stop_time), segments)
        self._raise_first_fault()

        is_at_the_end = self._is_finished | self._budget.is_used_up(self._seen)
        is_waiting = self._replan_together(is_at_the_end)
        has_windows_left = self._curves.window < self._budget.ends.size
        is_due = window_end.reached(self._seen) & has_windows_left & ~is_waiting & ~self._is_finished
        if is_due.any():
            due = np.flatnonzero(is_due)
            self._run = self._run._replace(sums=self._curves.close(due, self._seen, self._read_tables(due)))
        self._is_finished = is_at_the_end & ~is_waiting

    def _whole_windows(self) -> list[int]:
        """The lengths of the windows that one call can pass through, since no one needs the tables in between."""
        needs_tables = self._functions.replan or self._functions.snapshots or self._variant.readers
        if needs_tables or not self._budget.is_lockstep:
            return []
        now = self._seen.time[0]
        ends = self._budget.ends[self._curves.window[0] :][: self._engine.max_segments]
        return np.diff(ends[ends <= now + self._functions.steps_a_call], prepend=now).tolist()

    def _call_engine(self, limit: Any, segments: list[int]) -> None:
        functions, before = self._functions, self._seen.time
        started_at = time.perf_counter()
        segments = segments or [min(functions.steps_a_call, max(0, (limit.time - before).max()))]
        *at_earlier_windows, self._run = functions.advance(self._inputs, self._run, limit, segments)
        for run in at_earlier_windows:
            self._curves.close(np.arange(self._size), run, {})
        self._seen = _on_host(self._run)

        steps = int((self._seen.time - before).max())
        if 2 * steps > functions.steps_a_call:
            growth = min(16, CALL_SECONDS / (time.perf_counter() - started_at))
            functions.steps_a_call = math.ceil(steps * growth)

    def _replan_together(self, is_at_the_end: np.ndarray) -> np.ndarray:
        """Runs wait for each other at a plan, so that the block pays for it once. Gives those that still wait."""
        is_waiting = (self._seen.time == self._next_plan) & ~self._is_finished
        if self._functions.replan and is_waiting.any() and (is_waiting | is_at_the_end).all():
            self._run = self._run._replace(memory=self._functions.replan(self._inputs, self._run, is_waiting))
            self._next_plan[is_waiting] += self._program.replan_every
            return np.zeros(self._size, bool)
        return np.asarray(is_waiting)

    def _tables(self) -> np.ndarray:
        return np.asarray(self._functions.values(self._inputs, self._run.memory))

    def _read_tables(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """What the snapshots and the exact recorders make of some runs' tables."""
        readings: dict[str, np.ndarray] = {}
        if self._functions.snapshots:
            snapshots = self._functions.snapshots(self._inputs, self._run.memory)
            readings |= {name: np.asarray(values)[rows] for name, values in snapshots.items()}
        if self._variant.readers:
            tables, positions = self._tables()[rows], self._variant.positions(self._runs[rows])
            readings |= {name: read(tables, positions) for name, read in self._variant.readers.items()}
        return readings

    def _raise_first_fault(self) -> None:
        fault = self._seen.fault
        is_broken = fault.code != 0
        if is_broken.any():  # a learner that has diverged may well choose nonsense, which is no one's bug
            is_broken &= ~(np.isin(fault.code, LEARNER_FAULTS) & self._diverged(self._tables()))
        is_broken[self._count :] = False
        if is_broken.any():
            row = np.flatnonzero(is_broken)[fault.time[is_broken].argmin()]
            first = FirstFault(*(part[row] for part in fault))
            raise self._variant.explain(first, int(self._runs.cells[row]), int(self._runs.seeds[row]))

    def _diverged(self, tables: np.ndarray) -> np.ndarray:
        """Where an entry that began finite is NaN or plus infinity, or the table is far past what its rewards allow.

        Minus infinity may be how a learner masks.
        """
        functions, earned = self._functions, self._seen.earned
        is_lost = ~(tables < np.inf)
        if is_lost.any():
            is_lost &= np.isfinite(functions.values(self._inputs, functions.begin(self._inputs).memory))
        diverged = np.asarray(is_lost.reshape(len(tables), -1).any(axis=1))

        peak = divergence.peaks(tables, self._variant.group.world.has_masks)
        is_suspect = divergence.exceeds_bound(peak, scale=1, earned=earned, horizon=1)
        if (is_suspect & ~diverged).any():  # the real bound takes a compilation
            scale, horizon = jax.device_get(functions.scale_and_horizon(self._inputs, self._seen.time))
            diverged |= divergence.exceeds_bound(peak, scale, earned, horizon)
        return diverged

    def status(self) -> Status:
        padded = self._budget.used(self._seen), self._seen.time, self._stuck_steps(), self._is_finished
        return Status(*(part[: self._count] for part in padded))

    def _stuck_steps(self) -> np.ndarray:
        """In episodes that met a long step limit, and in one that has gone on for as long as the default limit."""
        episodes = self._seen.episodes
        if episodes is None or not self._variant.can_get_stuck:
            return np.zeros(self._size, int)
        length = np.asarray(episodes.length)
        in_cut_off_episodes = np.asarray(episodes.truncated) * (self._program.rules.max_episode_steps or 0)
        return np.asarray(in_cut_off_episodes + np.where(length >= DEFAULT_STEP_LIMIT, length, 0))

    def finished_runs(self) -> Block:
        rows = _selection(self._is_finished[: self._count])
        if not (runs := self._runs[rows]):
            return runs
        seen, tables = self._seen, self._tables()
        totals = {"v": tables, "visits": self._run.visits, "diverged": self._diverged(tables), "steps_run": seen.time}
        if seen.episodes:
            totals |= {"episodes_run": seen.episodes.finished, "truncations": seen.episodes.truncated}
        wanted = {name: np.asarray(values) for name, values in totals.items() if name in self._variant.columns}
        variables = {name: values[rows] for name, values in (self._curves.arrays | wanted).items()}
        variables["mean_reward"] = np.where(seen.fault.code[rows], np.nan, seen.earned[rows] / seen.time[rows])
        if "q" in self._variant.columns:
            variables["q"] = self._variant.mark_forbidden(tables[rows], runs)
        return Block(runs.cells, runs.seeds, variables)

    def paused_runs(self) -> Block:
        rows = _selection(~self._is_finished[: self._count])
        if not (runs := self._runs[rows]):
            return runs
        state = {f"run/{index}": np.asarray(leaf) for index, leaf in enumerate(jax.tree.leaves(self._run))}
        state |= self._curves.state | {"next_plan": self._next_plan, "used": self._budget.used(self._seen)}
        variables = self._curves.arrays | {"steps_run": self._seen.time}
        return Block(self._runs.cells, self._runs.seeds, variables, state)[rows]


def _selection(flags: np.ndarray) -> np.ndarray | slice:
    """The rows that are flagged. If that is all of them it is a slice, which copies nothing."""
    return slice(flags.size) if flags.all() else np.flatnonzero(flags)


def _on_host(run: Run) -> Run:
    """A copy of the small parts of a block, in NumPy."""
    small: Run = jax.tree.map(np.array, run._replace(state=None, memory=None, visits=None))
    return small
