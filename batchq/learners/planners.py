"""Planning on a model that one run has estimated. Unlike the exact solvers, these are batched with the runs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from batchq.learners.bellman import greedy_value

Backup = Callable[[Array], Array]
"""V -> Q: the model's r + gamma E[V(s')]."""


def value_iteration(backup: Backup, q: Array, allowed: Array, sweeps: int) -> Array:
    """Back up the greedy values until they stop changing."""
    return _settled(lambda q: backup(greedy_value(q, allowed)), q, sweeps)


def policy_iteration(backup: Backup, q: Array, allowed: Array, sweeps: int) -> Array:
    """Evaluate the policy, make it greedy, and repeat until it stays. A tie keeps the incumbent.

    Evaluation is by sweeps, because at gamma = 1 a policy that never ends has no equations to solve.
    """

    def best(q: Array) -> Array:
        return jnp.argmax(jnp.where(allowed, q, -jnp.inf), axis=1)

    def taken(q: Array, policy: Array) -> Array:
        return jnp.take_along_axis(q, policy[:, None], axis=1)[:, 0]

    def improve(carry: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        q, policy = carry
        q = _settled(lambda q: backup(taken(q, policy)), q, sweeps)
        better = greedy_value(q, allowed) > taken(q, policy) + 100 * _tolerance(q)
        return (q, jnp.where(better, best(q), policy)), better.any()

    return _repeat(improve, (q, best(q)), sweeps)[0]


def _tolerance(q: Array) -> Array:
    return max(1e-10, 2 * float(jnp.finfo(q.dtype).eps)) * abs(q).max()


def _settled(sweep: Callable[[Array], Array], q: Array, sweeps: int) -> Array:
    def turn(q: Array) -> tuple[Array, Array]:
        after = sweep(q).astype(q.dtype)
        return after, abs(after - q).max() > _tolerance(after)

    return _repeat(turn, q, sweeps)


def _repeat(turn: Callable[[Any], tuple[Any, Array]], carry: Any, most: int) -> Any:
    """Apply `carry, again = turn(carry)` while `again` holds, at most `most` times."""
    start = (carry, jnp.bool_(True), jnp.int32(0))
    return jax.lax.while_loop(lambda x: x[1] & (x[2] < most), lambda x: (*turn(x[0]), x[2] + 1), start)[0]


PLANNERS = {"value_iteration": value_iteration, "policy_iteration": policy_iteration}
