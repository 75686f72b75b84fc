"""`sweep`: the library's front door."""

import contextlib
import functools
import logging
import math
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from batchq.core.errors import BatchqError, RunWarning, unknown
from batchq.core.learner import Learner
from batchq.core.world import World
from batchq.engines import devices
from batchq.engines.choose import ENGINES
from batchq.store.destination import Unwritable, writable
from batchq.store.loading import NotSaved
from batchq.store.memory import InMemory
from batchq.store.progress import Progress
from batchq.store.resume import OnDisk
from batchq.sweeps.drive import Bar, drive
from batchq.sweeps.executor import Executor
from batchq.sweeps.plan import Plan
from batchq.sweeps.reruns import Reruns
from batchq.sweeps.signals import stoppable
from batchq.sweeps.threads import Threads
from batchq.sweeps.troubles import warnings_about
from batchq.sweeps.work import Work, check_room

if TYPE_CHECKING:
    import xarray as xr

SAVE_SECONDS = 20.0  # how long a block runs before it comes back to be saved
log = logging.getLogger("batchq")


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
    executor: Any = None,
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
        out: a netCDF file to write. Progress is saved beside it, and the same call carries on from there.
            With more seeds, only the missing runs are computed.
        overwrite: whether to replace the result that `out` holds, in place of adding to it.
        threads: how many cores to use. The default is all of them.
        executor: a Dask client, whose workers then do the runs.
        progress: whether to show a bar, on a terminal or in a notebook.
    """
    options = dict(locals())
    with contextlib.closing(executor_for(options)) as workers, jax.enable_x64(True):
        plan = Plan(world, learner, options)
        if out is None:
            result = _in_memory(plan, workers, progress)
        else:
            result = _on_disk(plan, workers, progress, writable(out), overwrite)
    _warn(plan, result)
    return result


def _warn(plan: Plan, result: "xr.Dataset") -> None:
    can_terminate = any(job.program.can_terminate for job in plan.jobs)
    for message in warnings_about(result, can_terminate, any(job.has_default_limit for job in plan.jobs)):
        warnings.warn(message, RunWarning, stacklevel=3)


def executor_for(options: dict[str, Any]) -> Executor:
    engine, device, threads, client = (options[name] for name in ("engine", "device", "threads", "executor"))
    if engine not in ENGINES:
        raise unknown("engine", engine, ENGINES)
    if client is None:
        return Threads(devices.workers(device, threads), engine)
    if "distributed" not in sys.modules or not isinstance(client, sys.modules["distributed"].Client):
        raise BatchqError(f"executor must be a Dask client, as from dask.distributed.Client(address), got {client!r}")
    if threads is not None:
        raise BatchqError("with an executor, each worker has its own threads: leave threads out")
    from batchq.sweeps.cluster import Cluster

    return Cluster(client, engine, device)


def _in_memory(plan: Plan, executor: Executor, progress: bool) -> "xr.Dataset":
    check_room(plan.runs, plan.least_bytes, None)
    work = Work(plan, executor, None)
    work.check_room(None)
    result = InMemory(replace(plan.layout, attributes=plan.layout.attributes | work.attributes))
    bar = Bar(plan, 0, progress)
    with bar.display:
        drive(plan, executor, work.tasks(), result.keep, bar, SAVE_SECONDS if executor.remote else math.inf)
    return result.dataset()


def _on_disk(plan: Plan, executor: Executor, progress: bool, out: Path, overwrite: bool) -> "xr.Dataset":
    folder = Progress(out)
    with stoppable() as heed, folder.claimed():
        check_room(plan.runs, 0 if out.exists() else plan.least_bytes, out)
        saved = OnDisk(folder, plan.layout, plan.state_key, overwrite, Reruns(plan, executor, heed, progress))
        done, begun = int(saved.done.sum()), sum(rows.size for rows in saved.part_way.values())
        if done or begun:
            more = f", and {begun:,} are part-way" if begun else ""
            log.info("%s of %s runs are saved already%s.", f"{done:,}", f"{plan.runs:,}", more)
        if (complete := saved.complete()) is not None:
            return complete
        work = Work(plan, executor, saved)
        work.check_room(out)
        bar = Bar(plan, done * plan.budget.total + saved.used, progress)
        compute = functools.partial(drive, plan, executor, work.tasks(), saved.keep, bar, SAVE_SECONDS, heed)
        try:
            with bar.display:
                return saved.fill(work.attributes, compute)
        except Unwritable as error:
            raise NotSaved(f"{error}. What was saved is kept, and the same sweep carries on from there", out) from None
        except (KeyboardInterrupt, SystemExit):
            log.warning("Stopped. The same sweep carries on from what is saved in %s", folder.folder)
            raise
