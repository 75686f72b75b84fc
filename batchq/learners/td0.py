"""Temporal-difference prediction."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from batchq.api.chance import Chance
from batchq.api.fields import Probability
from batchq.api.learner import FixedPoint, Learner, Observation, Transition
from batchq.api.world import World
from batchq.learners.exploration import FixedPolicy, Situation
from batchq.learners.initial import InitialV, first_table
from batchq.learners.policy import check_entries
from batchq.schedules import Rate, counts_visits, now


class Memory(NamedTuple):
    v: Array
    visits: Any


class TD0(Learner):
    """Estimates a given policy's V: V(s) += alpha * (r + gamma * V(s') - V(s)).

    `policy` is an action or a distribution for each state, and by default it acts at random. Sutton (1988).
    """

    policy: np.ndarray | FixedPolicy | None = None
    alpha: Rate = 0.1
    gamma: Probability = 0.95
    initial_v: InitialV = 0.0

    def __init__(self, *ordered: Any, **named: Any) -> None:
        super().__init__(*ordered, **named)
        if isinstance(self.policy, np.ndarray):
            check_entries(self.policy)

    @property
    def behaviour(self) -> FixedPolicy:
        return self.policy if isinstance(self.policy, FixedPolicy) else FixedPolicy(self.policy)

    def init(self, world: World, chance: Chance) -> Memory:
        self.behaviour.check(world)
        visits = jnp.zeros(world.n_states, int) if counts_visits(self.alpha) else None
        return Memory(first_table("initial_v", self.initial_v, (world.n_states,), chance), visits)

    def act(self, memory: Memory, observation: Observation, chance: Chance) -> Array:
        return self.behaviour.choose(Situation(*observation), chance)

    def update(self, memory: Memory, transition: Transition, chance: Chance) -> Memory:
        (v, visits), s = memory, transition.state
        visits = None if visits is None else visits.at[s].add(1)
        alpha = now(self.alpha, None if visits is None else visits[s], transition.time)
        target = transition.reward + self.gamma * jnp.where(transition.terminated, 0, v[transition.next_state])
        return Memory(v.at[s].set((v[s] + alpha * (target - v[s])).astype(v.dtype)), visits)

    def values(self, memory: Memory) -> Array:
        return memory.v

    def fixed_point(self) -> FixedPoint:
        return self.behaviour.fixed_point(self.gamma)
