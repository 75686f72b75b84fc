"""When a table has diverged: it is no longer finite, or is far past what its rewards allow."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from batchq.step.program import Inputs, Program
from batchq.step.sampler import Sampler, Stream

MARGIN = 1000
"""How many times the largest possible return a value must be. It leaves room for bonuses and passing overshoots."""
_PROBE_STEPS = 1000


def peaks(tables: np.ndarray, masked: bool) -> np.ndarray:
    """The largest finite magnitude in each run's table.

    Where a world is `masked`, the lowest value is left out, since a learner may mark forbidden actions with it.
    """
    rows = tables.reshape(len(tables), -1)
    counted = np.isfinite(rows)
    if masked:
        counted &= rows > rows.min(axis=1, keepdims=True, where=counted, initial=0)
    return abs(rows).max(axis=1, where=counted, initial=0)


def is_blown(peak: Any, scale: Any, earned: Any, horizon: Any) -> np.ndarray:
    """Whether a table's `peak` is far more than rewards of the size `scale` add up to in `horizon` steps.

    A rare, large reward may be missing from `scale`. It shows in all that the run has `earned`.
    """
    return np.asarray(peak > horizon * np.fmax(MARGIN * np.maximum(scale, 1), abs(earned)))


def scale_and_horizon(program: Program, inputs: Inputs, steps: Array) -> tuple[Array, Array]:
    """For one run: the size of what its values are made of, and for how many steps that can add up."""
    _, learner = program.bind(inputs)
    first_table = program.values(inputs, program.begin(inputs).memory)
    parts = [_sampled_rewards(program, inputs), first_table, *inputs.numbers]
    parts += [array for array in inputs.arrays if array.dtype.kind == "f"]
    scale = jnp.stack([jnp.max(abs(x), where=jnp.isfinite(x), initial=0).astype(float) for x in parts]).max()

    gamma = getattr(learner, "gamma", 1)
    if not isinstance(gamma, float | Array) or jnp.ndim(gamma):
        return scale, steps
    return scale, jnp.minimum(steps, 1 / (1 - jnp.clip(gamma, 0, 1)))


def _sampled_rewards(program: Program, inputs: Inputs) -> Array:
    """The sizes of the rewards, with their noise, that acting at random meets."""
    world, _ = program.bind(inputs)

    def step(state: Any, time: Array) -> tuple[Any, Array]:
        chance = Sampler.at(inputs.key, time, Stream.WORLD)
        moved = world.step(state, chance.categorical(world.allowed(state)), chance)
        restarted = world.restart(moved.state, chance)
        state = jax.tree.map(lambda new, old: jnp.where(moved.terminated, new, old), restarted, moved.state)
        noise = 0 if moved.reward_std is None else moved.reward_std
        return state, abs(moved.reward) + abs(1.0 * noise)

    start = world.start(Sampler.at(inputs.key, 0, Stream.START))
    return jax.lax.scan(step, start, jnp.arange(_PROBE_STEPS))[1]
