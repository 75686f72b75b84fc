"""`estimate`: what a sweep would take, from its shapes and a short trial."""

import contextlib
import inspect
import math
import os
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil

from batchq.core.errors import BatchqError
from batchq.core.world import World
from batchq.engines import limits
from batchq.store.destination import writable, writing
from batchq.store.progress import Progress
from batchq.store.resume import OnDisk
from batchq.store.room import amount
from batchq.sweeps.drive import outcome
from batchq.sweeps.executor import Executor, Task
from batchq.sweeps.job import Job
from batchq.sweeps.plan import Plan
from batchq.sweeps.reruns import Reruns
from batchq.sweeps.station import Stretch
from batchq.sweeps.stuck import Stuck
from batchq.sweeps.sweep import executor_for, sweep
from batchq.sweeps.work import BYTES_A_RUN, Work, check_room

TRIAL_SECONDS, MOST_TRIALS = 2.0, 12
_LOOKS = 8  # further stretches of a trial in which runs get stuck


@dataclass(frozen=True)
class Estimate:
    runs: int
    saved_runs: int
    """Those that are finished already, in `out`. Steps and seconds are of the rest."""
    steps: int
    """Exact under a step budget, and otherwise going by the trial."""
    memory_bytes: int
    """At the peak, in this process."""
    file_bytes: int
    disk_bytes: int
    """At the peak, when the result is written beside the saved blocks."""
    seconds: float
    threads: int
    refusal: str | None
    """Why the sweep would not start."""
    stuck: str | None
    """Which cells had episodes that did not end in the trial. Steps and seconds take such runs to stay stuck."""

    def __str__(self) -> str:
        disk = f", and {amount(self.disk_bytes)} of disk while it is made" if self.disk_bytes else ", if it is saved"
        lines = {
            "runs": f"{self.runs:,}" + f", of which {self.saved_runs:,} are saved already" * bool(self.saved_runs),
            "steps": f"{self.steps:,}",
            "memory": f"about {amount(self.memory_bytes)}",
            "file size": amount(self.file_bytes) + disk,
            "time": f"about {_duration(self.seconds)}, on {self.threads} thread{'s' * (self.threads > 1)}",
        }
        if self.stuck:
            lines["stuck"] = self.stuck
        return "\n".join(f"{name:11}{text}" for name, text in lines.items())


def _duration(seconds: float) -> str:
    units = {"years": 365 * 86400, "days": 86400, "hours": 3600, "minutes": 60}
    return next(
        (f"{seconds / n:,.1f} {unit}" for unit, n in units.items() if seconds >= 2 * n), f"{math.ceil(seconds)} s"
    )


class _Cost(NamedTuple):
    compiling: float
    seconds: float
    """Of one whole run, shared out over the threads, and its steps."""
    steps: float


def estimate(world: World, learner: Any, **options: Any) -> Estimate:
    """What `sweep` would take with these arguments. It runs a few blocks for a moment, and saves nothing.

    >>> import batchq as bq
    >>> bq.estimate(bq.worlds.Track(), bq.learners.Sarsa(alpha=[0.1, 0.5]), seeds=10**6, steps=100).steps
    200000000
    """
    asked = inspect.signature(sweep).bind(world, learner, **options)
    asked.apply_defaults()
    options = asked.arguments
    with contextlib.closing(executor_for(options)) as executor, jax.enable_x64(True):
        plan = Plan(world, learner, options)
        out = None if options["out"] is None else writable(options["out"])
        saved = None
        if out and (out.exists() or Progress(out).files()):
            check_room(plan.runs, 0, out)
            reruns = Reruns(plan, executor, thorough=False)
            saved = OnDisk(Progress(out), plan.layout, plan.state_key, options["overwrite"], reruns)
        work, refusal = Work(plan, executor, saved), None
        try:
            work.check_room(out)
        except BatchqError as error:
            if work.working_bytes > limits.free_memory():
                raise  # not even a trial fits
            refusal = str(error)

        # Of many variants, some stand for their neighbours.
        jobs, every = list(work.runs), math.ceil(len(work.runs) / MOST_TRIALS) or 1
        stuck, each = Stuck(plan), max(0.4, TRIAL_SECONDS / max(1, len(jobs)))
        costs = [_trial(plan, executor, work, job, each, stuck) for job in jobs[::every]]
        shares = [(work.runs[job], costs[index // every]) for index, job in enumerate(jobs)]
        threads = executor.slots

    left = sum(work.runs.values())
    undone = left * plan.budget.total - (saved.used if saved else 0)
    share = undone / max(1, left * plan.budget.total)
    seconds = sum(cost.compiling + share * runs * cost.seconds for runs, cost in shares)
    held = BYTES_A_RUN * plan.runs if out else plan.layout.nbytes
    return Estimate(
        runs=plan.runs,
        saved_runs=plan.runs - left,
        steps=round(share * sum(runs * cost.steps for runs, cost in shares)) if plan.budget.episodes else undone,
        memory_bytes=psutil.Process().memory_info().rss + work.working_bytes + held,
        file_bytes=plan.layout.nbytes + 8 * len(plan.seeds),
        disk_bytes=work.disk_bytes if out else 0,
        seconds=seconds + (_writing_time(out, work.disk_bytes) if out and left and not refusal else 0),
        threads=threads,
        refusal=refusal,
        stuck=stuck.message("of the trial"),
    )


def _trial(plan: Plan, executor: Executor, work: Work, job: Job, seconds: float, stuck: Stuck) -> _Cost:
    """Run a block on each thread at once, from all over the job's cells."""
    runs, cells, began = work.runs[job], job.variant.cells, time.perf_counter()
    size = work.block_size(job, runs)
    busy = min(executor.slots, math.ceil(runs / size))
    rows = cells[np.arange(size) * cells.size // size] * len(plan.seeds) + np.arange(size) % len(plan.seeds)
    task, timed = Task(job, plan.layout.block(rows), size), 0.0
    for limit in (seconds / 10, seconds):  # the first lets calls to the engine grow to their length
        futures = [executor.submit(task, limit, lambda _: None) for _ in range(busy)]
        stretches = [outcome(plan, executor, task, future) for future in futures]
        timed += max(x.seconds for x in stretches)
    compiling = time.perf_counter() - began - timed

    total = plan.budget.total
    used = np.mean([x.block.state.get("used", np.full(size, total)) for x in stretches])
    fraction = max(float(used), 1 / size) / total
    rounds = math.ceil(runs / size / busy)
    block_seconds = np.mean([x.seconds for x in stretches]) / fraction
    steps = np.mean([x.block.variables["steps_run"] for x in stretches]) / fraction
    stuck.hear(task.block, stretches[0].status)
    if job.can_get_stuck and not stretches[0].block.finished:
        ahead = _look_ahead(plan, executor, task._replace(block=stretches[0].block), min(0.5, seconds / 2), stuck)
        block_seconds, steps = max(block_seconds, ahead[0]), max(steps, ahead[1])
    return _Cost(compiling, float(block_seconds * rounds / runs), float(steps))


def _look_ahead(plan: Plan, executor: Executor, task: Task, seconds: float, stuck: Stuck) -> tuple[float, float]:
    """The seconds of a block and the steps of a run, if runs that get stuck stay so. Zeros if none does.

    Runs wait for each other at the ends of windows, so a trial sees only their first episodes. Without windows,
    each soon comes to its end, or to where it gets stuck.
    """
    past_the_windows = np.full(len(task.block), plan.budget.ends.size)
    block = replace(task.block, state=task.block.state | {"window": past_the_windows})
    stretches: list[Stretch] = []
    for _ in range(_LOOKS):
        task = task._replace(block=block)
        stretches.append(outcome(plan, executor, task, executor.submit(task, seconds, lambda _: None)))
        block, _, status = stretches[-1]
        if block.finished or (len(stretches) > 1 and not status.stuck_steps.any()):
            break

    before, after = stretches[len(stretches) // 2 - 1].status, stretches[-1].status
    stuck.hear(block, after)
    if not after.stuck_steps.any():
        return 0, 0
    taken = after.steps - before.steps
    per_episode = np.minimum(
        taken / np.maximum(after.used - before.used, 1), task.job.program.rules.max_episode_steps or 0
    )
    left = per_episode * (plan.budget.total - after.used)
    seconds_left = sum(x.seconds for x in stretches[len(stretches) // 2 :]) * left.sum() / max(taken.sum(), 1)
    return sum(x.seconds for x in stretches) + seconds_left, float(np.mean(after.steps + left))


def _writing_time(out: Path, nbytes: int) -> float:
    sample, began = bytes(min(nbytes, 2**25)), time.perf_counter()
    with writing(out), tempfile.TemporaryFile(dir=out.parent, buffering=0) as file:
        file.write(sample)
        os.fsync(file.fileno())
        return (time.perf_counter() - began) * nbytes / len(sample)
