"""A priority queue of states, or of states and actions."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from batchq.api.fields import whole_number
from batchq.tracing.loops import when

_ABSENT = -1


class Heap(NamedTuple):
    """A binary heap of the integers below some size, with the highest priority on top.

    Each integer is in it at most once, so it cannot overflow. `push` and `pop` cost the logarithm of its length.

    Attributes:
        items, priorities: in the heap's order, in their first `length` entries.
        positions: where each integer lies among those, or -1.
        length: how many it holds.

    >>> heap = bq.learners.Heap.empty(10).push(3, 0.5).push(7, 2.0).push(3, 4.0)
    >>> item, heap = heap.pop()
    >>> int(item), int(heap.length), float(heap.top_priority)
    (3, 1, 2.0)
    """

    items: Array
    priorities: Array
    positions: Array
    length: Array

    @classmethod
    def empty(cls, size: int) -> Self:
        """For the integers from 0 to `size` - 1. A state and action can be `state * n_actions + action`."""
        size = whole_number("the size of a Heap", size, 1, 2**30)
        return cls(jnp.zeros(size, jnp.int32), jnp.zeros(size), jnp.full(size, _ABSENT, jnp.int32), jnp.int32(0))

    @property
    def top_priority(self) -> Array:
        """Minus infinity if it is empty."""
        return jnp.where(self.length > 0, self.priorities[0], -jnp.inf)

    def push(self, item: ArrayLike, priority: ArrayLike, where: ArrayLike = True) -> Self:
        """With an item, if `where` holds. One that is there already keeps the higher of its two priorities.

        An item that is out of range is clamped, as JAX clamps an index.
        """
        item = jnp.clip(jnp.asarray(item).astype(jnp.int32), 0, self.items.size - 1)
        priority = jnp.asarray(priority, self.priorities.dtype)
        position = self.positions[item]
        is_new = position == _ABSENT

        def rises_from(carry: tuple[Self, Array]) -> Array:
            heap, hole = carry
            return (hole > 0) & (heap.priorities[_parent(hole)] < priority)

        def rise(carry: tuple[Self, Array]) -> tuple[Self, Array]:
            heap, hole = carry
            return heap._moved(_parent(hole), hole), _parent(hole)

        def pushed(heap: Self) -> Self:
            heap, hole = lax.while_loop(rises_from, rise, (heap, jnp.where(is_new, heap.length, position)))
            return heap._placed(item, priority, hole)._replace(length=heap.length + is_new)

        return when(jnp.asarray(where, bool) & (is_new | (priority > self.priorities[position])), pushed, self)

    def pop(self) -> tuple[Array, Self]:
        """The item with the highest priority, and the heap without it. An empty heap gives -1."""
        top = jnp.where(self.length > 0, self.items[0], _ABSENT)

        def popped(heap: Self) -> Self:
            length = heap.length - 1
            item, priority = heap.items[length], heap.priorities[length]  # the last, which must find a new place

            def higher_child(heap: Self, hole: Array) -> Array:
                left = 2 * hole + 1
                return left + ((left + 1 < length) & (heap.priorities[left + 1] > heap.priorities[left]))

            def sinks_from(carry: tuple[Self, Array, Array]) -> Array:
                heap, _, child = carry
                return (child < length) & (heap.priorities[child] > priority)

            def sink(carry: tuple[Self, Array, Array]) -> tuple[Self, Array, Array]:
                heap, hole, child = carry
                return heap._moved(child, hole), child, higher_child(heap, child)

            root = jnp.int32(0)
            heap, hole, _ = lax.while_loop(sinks_from, sink, (heap, root, higher_child(heap, root)))
            heap = heap._placed(item, priority, hole)
            return heap._replace(positions=heap.positions.at[top].set(_ABSENT), length=length)

        return top, when(self.length > 0, popped, self)

    def _moved(self, source: Array, target: Array) -> Self:
        return self._placed(self.items[source], self.priorities[source], target)

    def _placed(self, item: Array, priority: Array, position: Array) -> Self:
        return self._replace(
            items=self.items.at[position].set(item),
            priorities=self.priorities.at[position].set(priority),
            positions=self.positions.at[item].set(position),
        )


def _parent(position: Array) -> Array:
    return (position - 1) >> 1
