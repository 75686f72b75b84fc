"""What a state is worth, given its row of Q. Learners and exact solvers share these definitions.

They take JAX or NumPy arrays. Actions lie along the last axis, and `allowed` masks them. A state with no
allowed action is terminal, and what these functions say of it means nothing.
"""

from typing import Any, Literal

Ties = Literal["random", "first", "last"]


def greedy_value(q: Any, allowed: Any) -> Any:
    """max_a Q(s, a)"""
    xp = q.__array_namespace__()
    return xp.max(xp.where(allowed, q, -xp.inf), axis=-1)


def epsilon_greedy_value(q: Any, allowed: Any, epsilon: Any) -> Any:
    """epsilon * mean_a Q(s, a) + (1 - epsilon) * max_a Q(s, a)"""
    xp = q.__array_namespace__()
    mean = xp.sum(xp.where(allowed, q, 0), axis=-1) / xp.sum(allowed, axis=-1, dtype=q.dtype)
    return epsilon * mean + (1 - epsilon) * greedy_value(q, allowed)


def greedy(q: Any, allowed: Any, ties: Ties) -> Any:
    """A mask of the actions that a greedy learner may take: all the best, or the first or last of them."""
    best = allowed & ~(q < greedy_value(q, allowed)[..., None])  # written so that a row of NaN has a best action
    if ties == "random":
        return best
    rank = best.cumsum(axis=-1, dtype="int32")
    return best & (rank == (1 if ties == "first" else rank[..., -1:]))
