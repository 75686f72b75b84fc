"""The `Chance` of the exact model: it is told the value of each draw, and says how likely that was."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from batchq.api.chance import Chance
from batchq.api.errors import BatchqError

MAX_DRAWS = 1000


class NotEnumerable(BatchqError):
    """A world has no exact model, or one too large to build."""


class Enumerator(Chance):
    """`values` holds the value of each draw, in order. Without it, every draw gives 0.

    Attributes:
        probability: that the draws so far have these values.
        arities: how many values each draw so far can have, or 1 where that number is traced.
        traced_arities: the traced numbers, by the index of their draw.
    """

    def __init__(self, values: Array | None = None) -> None:
        super().__init__()
        self._values = values
        self.probability: float | Array = 1.0
        self.arities: list[int] = []
        self.traced_arities: dict[int, Array] = {}

    def _next_values(self, shape: tuple[int, ...], arity: int) -> Array:
        first = len(self.arities)
        size = math.prod(shape)
        if first + size > MAX_DRAWS:
            raise NotEnumerable(f"it makes more than {MAX_DRAWS:,} draws at a time")
        self.arities += [arity] * size
        if self._values is None:
            return jnp.zeros(shape, jnp.int32)
        return self._values[first:][:size].reshape(shape)

    def _bernoulli(self, p: Array, shape: tuple[int, ...]) -> Array:
        value = self._next_values(shape, 2) == 1
        p = jnp.where(p > 0, jnp.minimum(p, 1), 0)
        self.probability *= jnp.prod(jnp.where(value, p, 1 - p))
        return value

    def _integer(self, n: ArrayLike, shape: tuple[int, ...]) -> Array:
        first = len(self.arities)
        is_traced = isinstance(n, jax.core.Tracer)
        value = self._next_values(shape, 1 if is_traced else int(np.max(np.asarray(n))))
        n = jnp.broadcast_to(jnp.maximum(n, 1), shape)
        if is_traced:
            arities = jnp.where(self.probability > 0, n, 1).ravel()
            self.traced_arities |= dict(enumerate(arities, first))
        self.probability *= jnp.prod(jnp.where(value < n, 1 / n.astype(float), 0))
        return value

    def _categorical(self, probs: Array, shape: tuple[int, ...]) -> Array:
        size = probs.shape[-1]
        value = self._next_values(shape, size)
        total = probs.sum(axis=-1)
        probs = jnp.broadcast_to(probs, (*shape, size))
        weight = jnp.take_along_axis(probs, value[..., None], axis=-1)[..., 0]
        self.probability *= jnp.prod(jnp.where(total > 0, weight / total, value == size - 1))
        return value

    def _uniform(self, shape: tuple[int, ...]) -> Array:
        raise NotEnumerable("chance.uniform cannot be enumerated. Draw with bernoulli, integer or categorical")

    def _normal(self, shape: tuple[int, ...]) -> Array:
        raise NotEnumerable("chance.normal cannot be enumerated. For noise on a reward, use Step(reward_std=...)")

    def _loop(self, n: ArrayLike, body: Callable[[Array, Any, Chance], Any], carry: Any) -> Any:
        if not isinstance(n, int | np.integer) or n > MAX_DRAWS:
            raise NotEnumerable(f"chance.loop can be enumerated only if n is a Python int, up to {MAX_DRAWS:,}")
        for iteration in range(n):
            carry = body(jnp.int32(iteration), carry, self)
        return carry
