"""How a row of Q becomes an action."""

from abc import ABC, abstractmethod
from typing import Annotated, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from batchq.api.chance import Chance
from batchq.api.component import Component
from batchq.api.fields import Range
from batchq.api.learner import FixedPoint
from batchq.api.world import World
from batchq.learners.bellman import Ties, epsilon_greedy_value, greedy, greedy_value
from batchq.learners.policy import check_entries, check_shape
from batchq.schedules import Rate, Schedule, counts_visits, now


class Situation(NamedTuple):
    """What a learner knows of one state."""

    state: Array
    allowed: Array
    time: Array
    q: Any = None
    visits: Any = None
    """Of each action so far, if the learner counts them."""
    ties: Ties = "random"


def any_of(mask: Array, chance: Chance) -> Array:
    """The index of one true entry of `mask`, each as likely."""
    rank = jnp.cumsum(mask, dtype=jnp.int32)
    return jnp.sum(rank[:-1] <= chance.integer(rank[-1]), dtype=jnp.int32)


class Exploration(Component, ABC):
    """A way of behaving: what a learner's `explore` field takes."""

    @abstractmethod
    def choose(self, here: Situation, chance: Chance) -> Array:
        """An action."""

    @abstractmethod
    def value(self, here: Situation) -> Array:
        """The expected Q of the action that `choose` would take."""

    @property
    def counts_visits(self) -> bool:
        return False

    def check(self, world: World) -> None:
        """Refuse a world that it does not fit."""

    def fixed_point(self, gamma: float) -> FixedPoint | None:
        """What an on-policy learner that behaves like this converges to, if that is known."""
        return None


class EpsilonGreedy(Exploration):
    """With probability epsilon any allowed action, the best included, and otherwise a greedy one."""

    epsilon: Rate = 0.1

    def _epsilon(self, here: Situation) -> Array:
        return now(self.epsilon, here.visits.sum() + 1 if self.counts_visits else None, here.time)

    def choose(self, here: Situation, chance: Chance) -> Array:
        explore = chance.bernoulli(self._epsilon(here))
        return any_of(jnp.where(explore, here.allowed, greedy(here.q, here.allowed, here.ties)), chance)

    def value(self, here: Situation) -> Array:
        return epsilon_greedy_value(here.q, here.allowed, self._epsilon(here))

    @property
    def counts_visits(self) -> bool:
        return counts_visits(self.epsilon)

    def fixed_point(self, gamma: float) -> FixedPoint:
        return FixedPoint(gamma, self.epsilon.limit if isinstance(self.epsilon, Schedule) else self.epsilon)


class FixedPolicy(Exploration):
    """Ignores Q, and follows an action or a distribution for each state. By default, it acts at random.

    A distribution is restricted to the actions that are allowed.
    """

    policy: np.ndarray | None = None

    def __post_init__(self) -> None:
        if isinstance(self.policy, np.ndarray):
            check_entries(self.policy)

    def check(self, world: World) -> None:
        if self.policy is not None:
            check_shape(self.policy.shape, world.n_states, world.n_actions)

    def _weights(self, here: Situation) -> Array:
        if self.policy is None:
            return here.allowed
        row = jnp.asarray(self.policy)[here.state]
        return jnp.where(here.allowed, row, 0) if row.ndim else jnp.arange(here.allowed.size) == row

    def choose(self, here: Situation, chance: Chance) -> Array:
        if self.policy is None:
            return any_of(here.allowed, chance)
        if self.policy.ndim == 1:
            return jnp.asarray(self.policy)[here.state].astype(jnp.int32)
        weights = self._weights(here)
        # With no weight on an allowed action, it takes a forbidden one, and the run reports that.
        return jnp.where(weights.sum() > 0, chance.categorical(weights), jnp.argmin(here.allowed))

    def value(self, here: Situation) -> Array:
        weights = self._weights(here).astype(here.q.dtype)
        return jnp.sum(weights * here.q) / weights.sum()

    def fixed_point(self, gamma: float) -> FixedPoint:
        return FixedPoint(gamma, policy=self)


class _Weighted(Exploration):
    """Draws an action in proportion to some weights."""

    @abstractmethod
    def weights(self, here: Situation) -> Array: ...

    def choose(self, here: Situation, chance: Chance) -> Array:
        weights = self.weights(here)
        return any_of(weights, chance) if weights.dtype == bool else chance.categorical(weights)

    def value(self, here: Situation) -> Array:
        weights = self.weights(here).astype(here.q.dtype)
        return jnp.sum(weights * here.q) / weights.sum()


class Boltzmann(_Weighted):
    """Draws an action in proportion to exp(Q / temperature). At 0 it is greedy."""

    temperature: Annotated[float, Range(0)] | Schedule = 1.0

    def weights(self, here: Situation) -> Array:
        temperature = now(self.temperature, here.visits.sum() + 1 if self.counts_visits else None, here.time)
        shortfall = greedy_value(here.q, here.allowed) - here.q
        return here.allowed * jnp.where(shortfall > 0, jnp.exp(-shortfall / temperature), 1)

    @property
    def counts_visits(self) -> bool:
        return counts_visits(self.temperature)


class UCB(_Weighted):
    """Greedy on Q + c * sqrt(ln n(s) / n(s, a)), after trying each action once."""

    c: Annotated[float, Range(0)] = 1.0

    def weights(self, here: Situation) -> Array:
        tries = here.visits.astype(here.q.dtype)
        hope = jnp.where(tries > 0, here.q + self.c * jnp.sqrt(jnp.log(tries.sum() + 1) / tries), jnp.inf)
        return greedy(hope, here.allowed, here.ties)

    @property
    def counts_visits(self) -> bool:
        return True
