"""A buffer of the latest few items."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from batchq.api.chance import Chance
from batchq.api.errors import BatchqError
from batchq.api.fields import whole_number


class RingBuffer(NamedTuple):
    """The latest items, up to a capacity. Each new one then replaces the oldest. Any operation costs one item.

    An item is any pytree of arrays, such as a tuple of a state, an action and a reward.

    Attributes:
        items: an item whose leaves have a leading axis.
        newest: where the latest lies along that axis.
        length: how many items it holds.

    >>> buffer = bq.learners.RingBuffer.empty(2, like=(0, 0.0))
    >>> for state in (3, 4, 5):
    ...     buffer = buffer.push((state, state / 2))
    >>> state, reward = buffer.get(age=1)
    >>> int(buffer.length), int(state), float(reward)
    (2, 4, 2.0)
    """

    items: Any
    newest: Array
    length: Array

    @classmethod
    def empty(cls, capacity: int, like: Any) -> Self:
        """For items with the shapes and dtypes of `like`."""
        capacity = whole_number("the capacity of a RingBuffer", capacity, 1, 2**30)
        items = jax.tree.map(lambda leaf: jnp.zeros((capacity, *jnp.shape(leaf)), jnp.result_type(leaf)), like)
        return cls(items, jnp.int32(capacity - 1), jnp.int32(0))

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.items)[0])

    def push(self, item: Any, where: ArrayLike = True) -> Self:
        """With one more item, if `where` holds."""
        following = jnp.where(self.newest + 1 == self.capacity, 0, self.newest + 1)
        place = jnp.where(where, following, self.capacity)  # a write out of bounds is dropped

        def stored(leaves: Array, leaf: ArrayLike) -> Array:
            leaf = jnp.asarray(leaf)
            if jnp.issubdtype(leaf.dtype, jnp.floating) and not jnp.issubdtype(leaves.dtype, jnp.floating):
                raise BatchqError(f"a RingBuffer was given a float where `like` has a {leaves.dtype}: write 0.0 there")
            return leaves.at[place].set(leaf.astype(leaves.dtype))

        length = jnp.minimum(self.length + jnp.asarray(where, bool), self.capacity)
        return type(self)(jax.tree.map(stored, self.items, item), jnp.where(where, following, self.newest), length)

    def get(self, age: ArrayLike) -> Any:
        """An item by its age, from 0 for the newest to `length` - 1 for the oldest."""
        place = self.newest - age  # if that is negative, it counts from the end
        return jax.tree.map(lambda leaves: leaves[place], self.items)

    def sample(self, chance: Chance) -> Any:
        """One of the items, drawn uniformly. It must hold at least one."""
        return self.get(chance.integer(self.length))

    def clear(self, where: ArrayLike = True) -> Self:
        """With no items, if `where` holds."""
        return self._replace(length=jnp.where(where, 0, self.length))
