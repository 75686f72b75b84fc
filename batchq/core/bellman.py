"""What a state is worth, given its row of Q. Learners and exact solvers share these definitions.

Actions lie along the last axis, and `allowed` masks them. A state with no allowed action is terminal,
and what these functions say of it means nothing.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def greedy_value(q: Array, allowed: Array) -> Array:
    """max_a Q(s, a)"""
    return jnp.max(jnp.where(allowed, q, -jnp.inf), axis=-1)


def epsilon_greedy_value(q: Array, allowed: Array, epsilon: ArrayLike) -> Array:
    """epsilon * mean_a Q(s, a) + (1 - epsilon) * max_a Q(s, a)"""
    mean = jnp.sum(jnp.where(allowed, q, 0), axis=-1) / jnp.sum(allowed, axis=-1, dtype=q.dtype)
    return epsilon * mean + (1 - epsilon) * greedy_value(q, allowed)
