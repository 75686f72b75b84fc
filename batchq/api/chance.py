"""`Chance`: the only source of randomness for worlds and learners."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import get_opaque_trace_state
from jax.typing import ArrayLike

from batchq.api.errors import BatchqError
from batchq.api.fields import Range

Shape = int | tuple[int, ...]
Carry = TypeVar("Carry")
_ROUNDING = 1e-6  # how far out of range arithmetic may leave a probability


class Chance(ABC):
    """The source of random draws that is passed to the methods of a world or a learner.

    Every call is a fresh, independent draw, and `shape=` asks for an array of them. A subclass decides what a draw
    is: sweeps sample it, and the exact model enumerates every outcome.

    >>> class Coin(bq.World):
    ...     n_states, n_actions = 1, 1
    ...
    ...     def start(self, chance):
    ...         return 0
    ...
    ...     def step(self, state, action, chance):
    ...         return bq.Step(state, reward=4.0 * chance.bernoulli(0.25))
    >>> round(float(bq.solve(Coin(), gamma=0).start_value), 3)
    1.0
    """

    def __init__(self) -> None:
        self._trace = get_opaque_trace_state()
        self.invalid_probability: Any = False
        """Whether a draw was given an invalid probability. The step reports that as a fault."""

    def bernoulli(self, p: ArrayLike, shape: Shape = ()) -> Array:
        """True with probability `p`."""
        if isinstance(p, int | float):
            Range(0, 1).check("the p of chance.bernoulli", p)
        p = jnp.asarray(p, float)
        shape = self._draw_shape(shape, p.shape)
        self.invalid_probability |= ~jnp.all(abs(p - 0.5) <= 0.5 + _ROUNDING)
        return self._bernoulli(p, shape)

    def integer(self, n: ArrayLike, shape: Shape = ()) -> Array:
        """One of 0 to `n` - 1, uniformly, as an int32. `n` may be traced."""
        if not jnp.issubdtype(jnp.result_type(n), jnp.integer):
            raise BatchqError(f"the n of chance.integer must be an integer, got {jnp.result_type(n)}")
        if isinstance(n, int):
            Range(1, 2**31 - 1).check("the n of chance.integer", n)
        return self._integer(n, self._draw_shape(shape, jnp.shape(n)))

    def categorical(self, probs: ArrayLike, shape: Shape = ()) -> Array:
        """An index into the last axis of `probs`, in proportion to its entry, as an int32."""
        probs = jnp.asarray(probs, float)
        if probs.ndim == 0 or probs.shape[-1] == 0:
            raise BatchqError("the probs of chance.categorical must be an array with one entry for each outcome")
        shape = self._draw_shape(shape, probs.shape[:-1])
        self.invalid_probability |= ~jnp.all((probs >= -_ROUNDING) & (probs < jnp.inf))
        return self._categorical(jnp.maximum(probs, 0), shape)

    def uniform(self, shape: Shape = ()) -> Array:
        """A uniform float, strictly between 0 and 1."""
        return self._uniform(self._draw_shape(shape))

    def normal(self, shape: Shape = ()) -> Array:
        """A normal float, with mean 0 and standard deviation 1."""
        return self._normal(self._draw_shape(shape))

    def loop(self, n: ArrayLike, body: Callable[..., Carry], carry: Carry) -> Carry:
        """Apply `carry = body(carry, chance)` `n` times, with fresh draws in each iteration.

        A body that needs the index of the iteration takes it first: `body(index, carry, chance)`.
        """
        self._check_trace()
        parameters = inspect.signature(body).parameters.values()
        n_required = sum(parameter.default is parameter.empty for parameter in parameters)
        if n_required == 3:
            return self._loop(n, body, carry)
        return self._loop(n, lambda index, carry, chance: body(carry, chance), carry)

    def _draw_shape(self, shape: Shape, parameter_shape: tuple[int, ...] = ()) -> tuple[int, ...]:
        """Check that a draw may be made here, and return its shape."""
        self._check_trace()
        return np.broadcast_shapes(shape, parameter_shape)

    def _check_trace(self) -> None:
        # Draws are counted while tracing. A loop's body is traced once, so its draws would repeat.
        if get_opaque_trace_state() != self._trace:
            raise BatchqError(
                "chance was used inside a JAX loop, cond, vmap or jit, where its draws would silently repeat. "
                "For a loop, use chance.loop(n, body, carry) and the chance that it hands to the body. "
                "Otherwise draw first, with shape= for several, and pass the values in."
            )

    @abstractmethod
    def _bernoulli(self, p: Array, shape: tuple[int, ...]) -> Array: ...

    @abstractmethod
    def _integer(self, n: ArrayLike, shape: tuple[int, ...]) -> Array: ...

    @abstractmethod
    def _categorical(self, probs: Array, shape: tuple[int, ...]) -> Array: ...

    @abstractmethod
    def _uniform(self, shape: tuple[int, ...]) -> Array: ...

    @abstractmethod
    def _normal(self, shape: tuple[int, ...]) -> Array: ...

    @abstractmethod
    def _loop(self, n: ArrayLike, body: Callable[[Array, Carry, "Chance"], Carry], carry: Carry) -> Carry: ...
