"""How a row of Q becomes an action."""

from typing import Literal

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from batchq.core.bellman import greedy_value
from batchq.core.chance import Chance

Ties = Literal["random", "first", "last"]


def greedy(q: Array, allowed: Array, ties: Ties) -> Array:
    """A mask of the actions that a greedy learner may take: all the best, or the first or last of them."""
    best = allowed & ~(q < greedy_value(q, allowed))  # written so that a row of NaN still has a best action
    if ties == "random":
        return best
    return best & (jnp.cumsum(best, dtype=jnp.int32) == (1 if ties == "first" else best.sum(dtype=jnp.int32)))


def any_of(mask: Array, chance: Chance) -> Array:
    """The index of one true entry of `mask`, each as likely."""
    rank = jnp.cumsum(mask, dtype=jnp.int32)
    return jnp.sum(rank[:-1] <= chance.integer(rank[-1]), dtype=jnp.int32)


def epsilon_greedy(q: Array, allowed: Array, epsilon: ArrayLike, ties: Ties, chance: Chance) -> Array:
    """With probability epsilon any allowed action, the best included; otherwise a greedy one."""
    return any_of(jnp.where(chance.bernoulli(epsilon), allowed, greedy(q, allowed, ties)), chance)
