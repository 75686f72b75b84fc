"""The model that a planner estimates from its counts. It holds only the pairs that it knows."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from batchq.learners.parts.index_set import IndexSet
from batchq.learners.parts.successors import NO_ENTRY, Successors
from batchq.tracing.loops import Chunk, for_each, index_below


class TransitionList(NamedTuple):
    """In the first `length` entries of each array. A pair is `state * n_actions + action`."""

    pairs: Array
    next_states: Array
    weights: Array
    """gamma P"""
    length: Array

    @classmethod
    def empty(cls, capacity: int) -> Self:
        indices = jnp.zeros(capacity, jnp.uint32)
        return cls(indices, indices, jnp.zeros(capacity), jnp.uint32(0))

    @property
    def capacity(self) -> int:
        return self.weights.shape[-1]

    def with_entries(self, positions: Array, pairs: Array, next_states: Array, weights: Array, length: Array) -> Self:
        return type(self)(
            self.pairs.at[positions].set(pairs),
            self.next_states.at[positions].set(next_states),
            self.weights.at[positions].set(jnp.asarray(weights).astype(self.weights.dtype)),
            length,
        )

    def appended(
        self, chunk: Chunk, pairs: Array, next_states: Array, weights: Array, where: Array | bool = True
    ) -> Self:
        positions, length = chunk.appended(self.length, where)
        return self.with_entries(positions, pairs, next_states, weights, length)

    def add_expected(self, ahead: Array, value_of: Callable[[Array], Array]) -> Array:
        def add_some(chunk: Chunk, flat: Array) -> Array:
            pairs = index_below(flat.size, self.pairs[chunk.positions])
            next_states = index_below(len(ahead), self.next_states[chunk.positions])
            return flat.at[chunk.targets(pairs)].add(self.weights[chunk.positions] * value_of(next_states))

        return for_each(self.length, self.capacity, add_some, ahead.ravel()).reshape(ahead.shape)


class SparseModel(NamedTuple):
    """A pair that is not known pays what it is taken to be worth, and ends the episode."""

    states: IndexSet
    """Those that have a known pair."""
    rewards: Array
    transitions: TransitionList
    positions: Array
    """Where each entry of the `Successors` lies in that list."""

    @classmethod
    def unknown(cls, seen: Successors, value: Array | float) -> Self:
        shape = seen.latest.shape
        rewards, positions = jnp.full(shape, value, float), jnp.full(seen.capacity, NO_ENTRY)
        return cls(IndexSet.empty(shape[0]), rewards, TransitionList.empty(seen.capacity), positions)

    def with_pair(
        self, state: Array, action: Array, reward: Array, visits: Array, seen: Successors, gamma: float
    ) -> Self:
        """With new estimates for one pair: its mean reward, and how often it has led to each state."""
        pair = (state * self.rewards.shape[1] + action).astype(jnp.uint32)

        def set_transition(carry: tuple[Array, TransitionList, Array]) -> tuple[Array, TransitionList, Array]:
            entry, listed, positions = carry
            position = jnp.minimum(positions[entry], listed.length)
            probability = seen.counts[entry].astype(reward.dtype) / visits.astype(reward.dtype)
            length = jnp.maximum(listed.length, position + 1)
            listed = listed.with_entries(position, pair, seen.next_states[entry], gamma * probability, length)
            return seen.earlier[entry], listed, positions.at[entry].set(position)

        start = seen.latest[state, action], self.transitions, self.positions
        _, transitions, positions = lax.while_loop(lambda carry: carry[0] < seen.capacity, set_transition, start)
        rewards = self.rewards.at[state, action].set(reward)
        return type(self)(self.states.add(state.astype(jnp.uint32)), rewards, transitions, positions)
