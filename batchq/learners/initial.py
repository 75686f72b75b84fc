"""A learner's first table."""

from typing import Annotated, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from batchq.api.chance import Chance
from batchq.api.component import Component
from batchq.api.errors import BatchqError
from batchq.api.fields import Finite, Rank


class RandomTable(Component):
    """Each entry is drawn uniformly between `low` and `high`, anew for each seed."""

    low: Finite = 0.0
    high: Finite = 1.0


InitialQ = Finite | Annotated[np.ndarray, Rank(2)] | RandomTable
InitialV = Finite | Annotated[np.ndarray, Rank(1)] | RandomTable


def first_table(name: str, initial: Any, shape: tuple[int, ...], chance: Chance) -> Array:
    if isinstance(initial, RandomTable):
        return initial.low + (initial.high - initial.low) * chance.uniform(shape)
    if jnp.shape(initial) not in ((), shape):
        raise BatchqError(f"{name} must be a number or have the table's shape, {shape}, got {jnp.shape(initial)}")
    return jnp.full(shape, initial, float)
