"""The `Chance` of the exact model: it is told the outcome of each draw, and says how likely that was."""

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
    """`digits` holds one outcome for each draw, in order. Without it, every draw gives its first outcome."""

    def __init__(self, digits: Array | None = None) -> None:
        super().__init__()
        self._digits = digits
        self.probability: Any = 1.0
        self.arities: list[int] = []
        """How many outcomes each draw has, or 1 where that is traced."""
        self.traced_arities: dict[int, Array] = {}

    def _next(self, shape: tuple[int, ...], arity: int) -> Array:
        start, size = len(self.arities), math.prod(shape)
        if start + size > MAX_DRAWS:
            raise NotEnumerable(f"it makes more than {MAX_DRAWS:,} draws at a time")
        self.arities += [arity] * size
        return jnp.zeros(shape, jnp.int32) if self._digits is None else self._digits[start:][:size].reshape(shape)

    def _bernoulli(self, p: Array, shape: tuple[int, ...]) -> Array:
        outcome, p = self._next(shape, 2) == 1, jnp.where(p > 0, jnp.minimum(p, 1), 0)
        self.probability *= jnp.prod(jnp.where(outcome, p, 1 - p))
        return outcome

    def _integer(self, n: ArrayLike, shape: tuple[int, ...]) -> Array:
        start, known = len(self.arities), not isinstance(n, jax.core.Tracer)
        outcome = self._next(shape, int(np.max(np.asarray(n))) if known else 1)
        n = jnp.broadcast_to(jnp.maximum(n, 1), shape)
        if not known:
            self.traced_arities |= dict(enumerate(jnp.where(self.probability > 0, n, 1).ravel(), start))
        self.probability *= jnp.prod(jnp.where(outcome < n, 1 / n.astype(float), 0))
        return outcome

    def _categorical(self, probs: Array, shape: tuple[int, ...]) -> Array:
        size = probs.shape[-1]
        outcome, total = self._next(shape, size), probs.sum(axis=-1)
        chosen = jnp.take_along_axis(jnp.broadcast_to(probs, (*shape, size)), outcome[..., None], axis=-1)[..., 0]
        self.probability *= jnp.prod(jnp.where(total > 0, chosen / total, outcome == size - 1))
        return outcome

    def _uniform(self, shape: tuple[int, ...]) -> Array:
        raise NotEnumerable("chance.uniform cannot be enumerated. Draw with bernoulli, integer or categorical")

    def _normal(self, shape: tuple[int, ...]) -> Array:
        raise NotEnumerable("chance.normal cannot be enumerated. For noise on a reward, use Step(reward_std=...)")

    def _loop(self, n: ArrayLike, body: Callable[[Array, Any, Chance], Any], carry: Any) -> Any:
        if not isinstance(n, int | np.integer) or n > MAX_DRAWS:
            raise NotEnumerable(f"chance.loop can be enumerated only if n is a Python int, up to {MAX_DRAWS:,}")
        for turn in range(n):
            carry = body(jnp.int32(turn), carry, self)
        return carry
