"""The `Chance` of the exact model: it is told the value of each draw, and says how likely that was."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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


class Draw(NamedTuple):
    """One call of a method of `Chance`."""

    arities: list[int]
    """How many values each of its entries can have, or 1 where that number is traced."""
    probability: Array
    """That they have the values that they were given."""
    traced_arities: Array | None = None


class Enumerator(Chance):
    """`values` holds a flat array for each draw, in order. Without it, every draw gives 0."""

    def __init__(self, values: Sequence[Array] | None = None) -> None:
        super().__init__()
        self._values = values
        self.draws: list[Draw] = []

    @property
    def arities(self) -> list[int]:
        """Those of all the draws so far, end to end."""
        return [arity for draw in self.draws for arity in draw.arities]

    @property
    def traced_arities(self) -> dict[int, Array]:
        """The traced numbers, by their index in `arities`."""
        traced: dict[int, Array] = {}
        first = 0
        for draw in self.draws:
            if draw.traced_arities is not None:
                traced.update(enumerate(draw.traced_arities, first))
            first += len(draw.arities)
        return traced

    def _next_values(self, shape: tuple[int, ...]) -> Array:
        if len(self.arities) + math.prod(shape) > MAX_DRAWS:
            raise NotEnumerable(f"it makes more than {MAX_DRAWS:,} draws at a time")
        if self._values is None:
            return jnp.zeros(shape, jnp.int32)
        return self._values[len(self.draws)].reshape(shape)

    def _bernoulli(self, p: Array, shape: tuple[int, ...]) -> Array:
        value = self._next_values(shape) == 1
        p = jnp.where(p > 0, jnp.minimum(p, 1), 0)
        self.draws.append(Draw([2] * value.size, jnp.prod(jnp.where(value, p, 1 - p))))
        return value

    def _integer(self, n: ArrayLike, shape: tuple[int, ...]) -> Array:
        value = self._next_values(shape)
        is_traced = isinstance(n, jax.core.Tracer)
        arity = 1 if is_traced else int(np.max(np.asarray(n)))
        n = jnp.broadcast_to(jnp.maximum(n, 1), shape)
        probability = jnp.prod(jnp.where(value < n, 1 / n.astype(float), 0))
        self.draws.append(Draw([arity] * value.size, probability, n.ravel() if is_traced else None))
        return value

    def _categorical(self, probs: Array, shape: tuple[int, ...]) -> Array:
        size = probs.shape[-1]
        value = self._next_values(shape)
        total = probs.sum(axis=-1)
        probs = jnp.broadcast_to(probs, (*shape, size))
        weight = jnp.take_along_axis(probs, value[..., None], axis=-1)[..., 0]
        probability = jnp.prod(jnp.where(total > 0, weight / total, value == size - 1))
        self.draws.append(Draw([size] * value.size, probability))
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
