"""Drawing a model from a Dirichlet posterior, at a cost that does not grow with the number of states.

A Dirichlet draw is gamma variates over their sum. A light prior puts nearly all of its share on a few outcomes, which
stick-breaking finds without looking at the others (Sethuraman, 1994).
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from batchq.learners.parts.index_set import IndexSet
from batchq.learners.parts.successors import Successors
from batchq.learners.sparse_model import TransitionList
from batchq.step.sampler import normal_of, uniform_of
from batchq.step.threefry import Pair, threefry
from batchq.tracing.loops import Chunk, for_each, index_below, when

LAST_STICK = 1e-6  # once less probability than this is left, it goes to one outcome
HEAVY_PRIOR = 1 / 28  # visits for each outcome. From here on, sticks would be half as many as the outcomes
_SPARE_STICKS = 12  # beyond the number of states. All but one pair in a billion need fewer
_TINY = 1e-30  # in place of a variate that has underflowed


class DrawnModel(NamedTuple):
    """While it is drawn, the list begins with the prior's share of each pair, and then with termination's."""

    transitions: TransitionList
    rewards: Array
    totals: Array
    """Of the variates of each pair."""
    has_overflowed: Array

    @classmethod
    def empty(cls, seen: Successors, room: int) -> Self:
        """With room for all that a draw can need, or else for so many transitions."""
        n_states, pairs = len(seen.latest), seen.latest.size
        capacity = min(pairs * (2 + n_states + _SPARE_STICKS) + seen.capacity, room)
        return cls(TransitionList.empty(capacity), jnp.zeros(seen.latest.shape), jnp.zeros(pairs), jnp.bool_(False))

    @property
    def states(self) -> IndexSet:
        return IndexSet.full(len(self.rewards))

    def with_rewards(self, key: Pair, mean_and_std: Callable[[Array], tuple[Array, Array]]) -> Self:
        """Normal draws. `mean_and_std` takes some pairs."""

        def draw(chunk: Chunk, rewards: Array) -> Array:
            mean, std = mean_and_std(chunk.positions)
            noise = normal_of(*_uniforms(key, chunk.positions, 0))
            return rewards.at[chunk.targets(chunk.positions)].set((mean + std * noise).astype(rewards.dtype))

        rewards = for_each(self.rewards.size, self.rewards.size, draw, self.rewards.ravel())
        return self._replace(rewards=rewards.reshape(self.rewards.shape))

    def with_transitions(
        self, keys: tuple[Pair, Pair], seen: Successors, visits: Array, prior_visits: float, gamma: float
    ) -> Self:
        """A draw for each pair. The prior is spread evenly over the states and termination."""
        model = self._replace(transitions=_shapes(self.transitions, seen, visits, prior_visits))
        model = model._with_variates(keys[0])._with_sticks(keys[1], prior_visits)
        has_overflowed = model.transitions.length > model.transitions.capacity
        model = model._replace(has_overflowed=self.has_overflowed | has_overflowed)
        return model._normalised(jnp.where(has_overflowed, jnp.nan, gamma))

    def _with_variates(self, key: Pair) -> Self:
        """With a gamma variate in place of each shape parameter, and their totals."""
        listed = self.transitions

        def clear(chunk: Chunk, totals: Array) -> Array:
            return totals.at[chunk.targets(chunk.positions)].set(0)

        def draw(chunk: Chunk, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            weights, totals = carry
            shapes = jnp.where(chunk.is_inside, weights[chunk.positions], 0)
            variates = gamma_variates(key, chunk.positions, shapes).astype(weights.dtype)
            totals = totals.at[chunk.targets(listed.pairs[chunk.positions])].add(variates)
            return weights.at[chunk.targets(chunk.positions)].set(variates), totals

        totals = for_each(self.totals.size, self.totals.size, clear, self.totals)
        weights, totals = for_each(listed.length, listed.capacity, draw, (listed.weights, totals))
        return self._replace(transitions=listed._replace(weights=weights), totals=totals)

    def _with_sticks(self, key: Pair, prior_visits: float) -> Self:
        """With the prior's share of each pair broken into pieces, each for an outcome that is drawn uniformly."""
        n_states, n_pairs = len(self.rewards), self.totals.size

        def break_each(carry: tuple[TransitionList, Array, Array]) -> tuple[TransitionList, Array, Array]:
            """One stick for each pair that has any share left. So a pair's entries lie apart, and add up sooner."""
            listed, _, stick = carry

            def break_some(chunk: Chunk, carry: tuple[TransitionList, Array]) -> tuple[TransitionList, Array]:
                pairs = chunk.positions
                left = jnp.where(chunk.is_inside, carry[0].weights[pairs], 0)

                def broken(carry: tuple[TransitionList, Array]) -> tuple[TransitionList, Array]:
                    length, outcome = _uniforms(key, pairs, stick)
                    rest = (left * jnp.exp(jnp.log(length) / prior_visits)).astype(left.dtype)
                    is_last = (rest < LAST_STICK * self.totals[pairs]) | (stick + 1 == n_states + _SPARE_STICKS)
                    rest = jnp.where(is_last, 0, rest)
                    outcomes = (outcome * (n_states + 1)).astype(jnp.uint32)
                    listed = carry[0].appended(chunk, pairs, outcomes, left - rest, where=left > 0)
                    return listed._replace(weights=listed.weights.at[chunk.targets(pairs)].set(rest)), jnp.bool_(True)

                return when(jnp.any(left > 0), broken, carry)

            listed, has_broken = for_each(n_pairs, n_pairs, break_some, (listed, jnp.bool_(False)))
            return listed, has_broken, stick + 1

        start = self.transitions, jnp.bool_(True), jnp.uint32(0)
        return self._replace(transitions=lax.while_loop(lambda carry: carry[1], break_each, start)[0])

    def _normalised(self, gamma: Array) -> Self:
        """With gamma times the probabilities, and only the transitions that lead to a state."""

        def keep_some(chunk: Chunk, kept: TransitionList) -> TransitionList:
            pairs, outcomes = kept.pairs[chunk.positions], kept.next_states[chunk.positions]
            weights = gamma * (kept.weights[chunk.positions] / self.totals[pairs])
            return kept.appended(chunk, pairs, outcomes, weights, where=outcomes < len(self.rewards))

        listed = self.transitions
        kept = for_each(listed.length, listed.capacity, keep_some, listed._replace(length=jnp.uint32(0)))
        return self._replace(transitions=kept)


def _shapes(listed: TransitionList, seen: Successors, visits: Array, prior_visits: float) -> TransitionList:
    """The shape parameters of the variates. A heavy prior has one for each outcome, and a light one has one in all."""
    n_states, n_pairs = len(visits), visits.size
    end = jnp.full(1, n_states, jnp.uint32)
    per_outcome = prior_visits / (n_states + 1)
    is_heavy = per_outcome >= HEAVY_PRIOR

    def with_more(listed: TransitionList, count: Array | int, entries: Callable) -> TransitionList:
        def append(chunk: Chunk, listed: TransitionList) -> TransitionList:
            return listed.appended(chunk, *entries(chunk.positions))

        longer = for_each(count, listed.capacity, append, listed)
        return longer._replace(length=listed.length + jnp.asarray(count, jnp.uint32))  # even if that overflows

    def subtract_seen(chunk: Chunk, weights: Array) -> Array:
        terminations = n_pairs + index_below(n_pairs, seen.pairs[chunk.positions])
        return weights.at[chunk.targets(terminations)].add(-seen.counts[chunk.positions].astype(weights.dtype))

    def add_prior(chunk: Chunk, weights: Array) -> Array:
        return weights.at[chunk.targets(n_pairs + chunk.positions)].add(per_outcome)

    listed = listed._replace(length=jnp.uint32(0))
    listed = with_more(listed, n_pairs, lambda pairs: (pairs, end, jnp.where(is_heavy, 0, prior_visits)))
    listed = with_more(listed, n_pairs, lambda pairs: (pairs, end, visits.ravel()[pairs]))
    weights = for_each(seen.length, seen.capacity, subtract_seen, listed.weights)
    listed = listed._replace(weights=for_each(jnp.where(is_heavy, n_pairs, 0), n_pairs, add_prior, weights))
    listed = with_more(listed, seen.length, lambda at: (seen.pairs[at], seen.next_states[at], seen.counts[at]))
    n_heavy = jnp.where(is_heavy, min(n_pairs * n_states, 2**30), 0)
    return with_more(listed, n_heavy, lambda at: (at // n_states, at % n_states, per_outcome))


def gamma_variates(key: Pair, items: Array, shapes: Array) -> Array:
    """One for each item, and 0 where its shape parameter is. By Marsaglia and Tsang (2000), in their notation."""
    is_small = shapes < 1
    d = shapes + is_small - 1 / 3

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        variates, is_wanted, turn = carry
        z = normal_of(*_uniforms(key, items, turn))
        u, boost = _uniforms(key, items, turn + 1)
        v = jnp.maximum(1 + z / jnp.sqrt(9 * d), 1e-10) ** 3
        is_accepted = jnp.log(u) < z * z / 2 + d * (1 - v + jnp.log(v))
        factor = jnp.where(is_small, jnp.exp(jnp.log(boost) / shapes), 1)  # Gamma(w) = Gamma(w + 1) u^(1 / w)
        variates = jnp.where(is_wanted, jnp.maximum(d * v * factor, _TINY), variates)
        return variates, is_wanted & ~is_accepted & (d < jnp.inf), turn + 2

    start = jnp.zeros(shapes.shape), shapes > 0, jnp.uint32(0)
    return lax.while_loop(lambda carry: jnp.any(carry[1]), attempt, start)[0]


def _uniforms(key: Pair, items: Array, turn: Array | int) -> tuple[Array, Array]:
    """Two for each item. They do not depend on which other items are drawn for."""
    first, second = threefry(key, (items, jnp.asarray(turn, np.uint32)))
    return uniform_of(first), uniform_of(second)
