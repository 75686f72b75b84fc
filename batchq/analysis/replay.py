"""`replay`: one run of a result again, with every step recorded."""

import functools
from typing import Any

import jax
import numpy as np
import xarray as xr

from batchq.api.component import revisions
from batchq.api.errors import BatchqError, Fault
from batchq.store import stored
from batchq.store.cells import select, settings, words
from batchq.store.experiment import Experiment, other_revision
from batchq.store.loading import check_finished
from batchq.sweeps.budget import DEFAULT_STEP_LIMIT
from batchq.sweeps.capacity import check_memory
from batchq.sweeps.rollout import rollout

_FIELDS = ("state", "action", "reward", "next_state", "terminated", "truncated")


def replay(result: xr.Dataset, *, world: Any = None, learner: Any = None, **where: Any) -> xr.Dataset:
    """Rerun the run that `where` picks out, and check that it ends as it did in the sweep.

    >>> import batchq as bq
    >>> result = bq.sweep(bq.worlds.Track(), bq.learners.Sarsa(alpha=[0.05, 0.5]), seeds=20, steps=100)
    >>> bq.replay(result, seed=17, alpha=0.05).action.sizes["time"]
    100

    Args:
        world: your own world, or its class, if this program has not defined it already.
        learner: a label in the result, or else your own learner or its class.
        where: a `seed`, and a value for each of the grid's coordinates.
    """
    if isinstance(learner, str):
        where["learner"], learner = learner, None
    experiment = Experiment.of(result.attrs)
    if not experiment.world:
        raise BatchqError("this Dataset has lost its attributes, which say what was run")
    run = select(result, where)
    run = run.squeeze([dim for dim in run.mean_reward.dims if run.sizes[dim] == 1])
    if run.mean_reward.dims:
        names = [name for name in (*settings(run.mean_reward), "seed") if np.unique(run[name].astype(str)).size > 1]
        raise BatchqError(f"say which run to replay: give a value for {' and '.join(names)}")

    check_finished(run)
    label = run["learner"].item() if "learner" in run.coords else None
    world = stored.in_cell(stored.component("world", world, experiment.world, run), "world", run)
    learner = stored.component("learner", learner, experiment.learner_called(label), run)
    learner = stored.in_cell(learner, "learner", run)
    limit = experiment.max_episode_steps or world.max_episode_steps or (experiment.episodes and DEFAULT_STEP_LIMIT)
    steps, seed = int(run.steps_run), int(run.seed)
    check_memory(1, steps * (80 + 2 * world.n_actions))
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        rerun = functools.partial(rollout, world, learner, seed, max_episode_steps=limit, dtype=experiment.dtype)
        try:
            again, whole = jax.device_get(rerun(steps)), True
        except Fault as fault:  # a run that diverged, and then chose nonsense, is shown up to there
            if not (run.diverged and fault.step):
                raise
            again, whole, steps = jax.device_get(rerun(fault.step)), False, fault.step

    name = "q" if again.q.ndim == 2 else "v"
    kept = run[name].values[tuple(map(slice, again.q.shape))] if name in run else again.q
    kept = np.where(np.isneginf(again.q), again.q, kept)  # format version 1 has no mark for a forbidden action
    same = np.array_equal(kept, again.q, equal_nan=True) and np.isclose(again.mean_reward, run.mean_reward, 1e-12, 0)
    if whole and not same:
        then, now = experiment.code.revisions, revisions((world, learner))
        if revised := other_revision({name: then.get(name, 1) for name in now}, now):
            raise BatchqError(f"the replay does not end as the stored run did: {revised}")
        raise BatchqError(
            f"the replay does not end as the stored run did, so {type(world).__name__} or {type(learner).__name__} "
            f"has changed since the sweep, which ran on {result.attrs.get('device')}. Pass the original as world= "
            "or learner="
        )

    variables: dict[str, Any] = {field: ("time", getattr(again.transitions, field)) for field in _FIELDS}
    variables[name] = (("table_state", "table_action")[: again.q.ndim], again.q)
    place = {str(key): c.item() for key, c in run.coords.items() if not c.ndim and c.item() == c.item()}
    labels = {"table_state": list(world.state_labels), "table_action": list(world.action_labels)}
    attributes = {
        "title": f"{type(world).__name__}: {words(place)}" + ", diverged" * bool(run.diverged),
        "has_memory": int(getattr(world, "has_memory", False)),
    }
    return xr.Dataset(variables, {"time": np.arange(steps), **labels}, attributes)
