"""`sweep`: the library's front door."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from batchq.core.errors import unknown
from batchq.core.learner import Learner
from batchq.core.world import World
from batchq.engines import devices
from batchq.engines.choose import ENGINES
from batchq.sweeps import describe
from batchq.sweeps.budget import Budget, seed_list
from batchq.sweeps.grid import Grid
from batchq.sweeps.job import Job
from batchq.sweeps.recording import BUILT_IN, Recording
from batchq.sweeps.result import Result, check_memory, widest
from batchq.sweeps.store import FORMAT_VERSION, Destination
from batchq.sweeps.threads import run_jobs

if TYPE_CHECKING:
    import xarray as xr

DTYPES = ("float64", "float32")


def sweep(
    world: World,
    learner: Learner | Sequence[Learner] | Mapping[str, Learner],
    *,
    seeds: int | Sequence[int] = 100,
    steps: int | None = None,
    episodes: int | None = None,
    max_episode_steps: int | None = None,
    windows: int | Sequence[int] = 100,
    record: Any = (),
    keep_q: bool = True,
    engine: str = "auto",
    device: Any = "auto",
    dtype: str = "float64",
    out: str | os.PathLike | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    progress: bool = True,
) -> "xr.Dataset":
    """Run every seed in every cell of a grid. A list in a field of the world or learner makes a dimension.

    >>> import batchq as bq
    >>> result = bq.sweep(bq.worlds.Track(), bq.learners.QLearning(alpha=[0.1, 0.5]), seeds=8, steps=1000)
    >>> dict(result.q.sizes)
    {'alpha': 2, 'seed': 8, 'state': 10, 'action': 3}

    Args:
        world: where the learners live.
        learner: one, or a list or {label: learner} dict, which makes a `learner` dimension.
        seeds: a count, or the seeds themselves. Every cell gets the same ones.
        steps: the length of each run; with `episodes`, a cap on it.
        episodes: the length of each run, in episodes.
        max_episode_steps: where an episode is truncated. The default is the world's own limit, or
            100,000 under an episode budget if it has none.
        windows: the points on each learning curve: a count, or the windows' ends.
        record: a list of extras by name ("visits", "q_error", "policy_value", "regret"), a
            {name: recorder} dict, or a list of both.
        keep_q: whether the result holds each run's final table.
        engine: "fused", "scan", or "auto" for the fused engine wherever the step lowers.
        device: "cpu", "gpu" for all GPUs, "gpu:1", or JAX devices. "auto" uses the GPUs if JAX has any.
        dtype: of the learner's tables, "float64" or "float32". Sums are always float64.
        out: a netCDF file to write.
        overwrite: whether `out` may replace a file.
        threads: how many cores to use. The default is all of them.
        progress: whether to show a bar, on a terminal or in a notebook.
    """
    for name, value, choices in (("engine", engine, ENGINES), ("dtype", dtype, DTYPES)):
        if value not in choices:
            raise unknown(name, value, choices)
    workers = devices.workers(device, threads)
    budget, recording = Budget.of(steps, episodes, windows), Recording.of(record, keep_q)
    grid, chosen = Grid(world, learner, taken=[*BUILT_IN, *recording.names]), seed_list(seeds)
    runs = grid.size * len(chosen)
    check_memory(runs, 8 * (budget.ends.size + 2))  # the least that a run can need: known before any tracing
    destination = None if out is None else Destination(out, overwrite)

    with jax.enable_x64(True):
        jobs = [
            Job(v, chosen, budget, recording, max_episode_steps, np.dtype(dtype), engine, workers)
            for v in grid.variants()
        ]
        columns = widest(job.columns for job in jobs)
        working = max(job.run_bytes * min(job.runs, len(workers) * job.block_size) for job in jobs)
        check_memory(runs, sum(column.nbytes for column in columns.values()) * (2 if destination else 1), working)
        result = Result(grid, chosen, columns)
        run_jobs(jobs, grid, budget, workers, progress, result.keep)

    attributes = {
        "format_version": FORMAT_VERSION,
        "experiment": describe.experiment(
            world=world,
            learner=learner if isinstance(learner, Learner) else grid.learners,
            seeds=chosen,
            steps=budget.steps,
            episodes=budget.episodes,
            max_episode_steps=max_episode_steps and int(max_episode_steps),
            windows=budget.ends.tolist(),
            record=["visits"] * recording.visits + recording.names,
            keep_q=recording.keep_q,
            dtype=dtype,
        ),
        "versions": describe.versions(),
        "engine": ", ".join(sorted({job.engine.name for job in jobs})),
        "engine_reason": "; ".join(dict.fromkeys(job.reason for job in jobs)),
        "device": workers[0].device_kind,
    }
    dataset = result.dataset(budget, attributes)
    if destination:
        destination.save(dataset)
    if diverged := int(dataset.diverged.sum()):
        warnings.warn(f"{diverged:,} of {runs:,} runs diverged: see result.diverged", RuntimeWarning, stacklevel=2)
    return dataset
