"""Counts of the transitions that a run has seen."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from batchq.tracing.loops import when

NO_ENTRY = np.uint32(2**31 - 1)


class Successors(NamedTuple):
    """How often each state and action has led to each next state. Only what has happened is stored.

    Attributes:
        pairs, next_states, counts: the distinct transitions, in their first `length` entries. A pair is
            `state * n_actions + action`.
        length: the number of those. If it is more than the arrays hold, some have been lost.
        latest, earlier: a linked list of each pair's transitions.

    >>> memory = bq.rollout(bq.worlds.Track(), bq.learners.ModelBased(), seed=0, steps=5).memory
    >>> counts = memory.successors.as_table()
    >>> counts.shape, int(counts.sum())
    ((10, 3, 10), 5)
    """

    pairs: Array
    next_states: Array
    counts: Array
    length: Array
    latest: Array
    earlier: Array

    @classmethod
    def empty(cls, n_states: int, n_actions: int, capacity: int) -> Self:
        indices = jnp.zeros(capacity, jnp.uint32)
        latest = jnp.full((n_states, n_actions), NO_ENTRY)
        return cls(indices, indices, jnp.zeros(capacity, int), jnp.uint32(0), latest, indices)

    @property
    def capacity(self) -> int:
        return self.counts.shape[-1]

    @property
    def has_overflowed(self) -> Array:
        return self.length > self.capacity

    def add(self, state: Array, action: Array, next_state: Array, where: Array) -> tuple[Self, Array]:
        """With one more transition if `where` holds. And how often that one has now been seen, or else 0."""
        next_state = next_state.astype(jnp.uint32)
        latest = self.latest[state, action]

        def is_another(entry: Array) -> Array:
            return (entry < self.capacity) & (self.next_states[entry] != next_state)

        found = lax.while_loop(is_another, lambda entry: self.earlier[entry], latest)
        is_known = found < self.capacity
        is_new = where & ~is_known
        count = jnp.where(is_known, self.counts[found], 0) + 1

        def with_new_entry(successors: Self) -> Self:
            entry, pair = self.length, state * self.latest.shape[1] + action
            return successors._replace(
                pairs=successors.pairs.at[entry].set(pair.astype(jnp.uint32)),
                next_states=successors.next_states.at[entry].set(next_state),
                earlier=successors.earlier.at[entry].set(latest),
                latest=successors.latest.at[state, action].set(entry),
                length=entry + 1,
            )

        entry = jnp.where(where, jnp.where(is_known, found, self.length), NO_ENTRY)
        counted = self._replace(counts=self.counts.at[entry].set(count))
        return when(is_new, with_new_entry, counted), jnp.where(where, count, 0)

    def as_table(self) -> Array:
        """The counts, of shape (n_states, n_actions, n_states)."""
        n_states, n_actions = self.latest.shape
        table = jnp.zeros((n_states * n_actions, n_states), int)
        return table.at[self.pairs, self.next_states].add(self.counts).reshape(n_states, n_actions, n_states)
