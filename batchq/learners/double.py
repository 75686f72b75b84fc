"""Double Q-learning: van Hasselt (2010)."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from batchq.api.chance import Chance
from batchq.api.learner import FixedPoint, Observation, Transition
from batchq.api.world import World
from batchq.learners.bellman import greedy
from batchq.learners.exploration import Situation, any_of
from batchq.learners.td import Memory, TDFamily
from batchq.schedules import now


class DoubleQ(TDFamily):
    """Two tables: a coin picks one to learn, which chooses the next action, and the other values it.

    That removes the upward bias of a maximum over noisy estimates. It acts on, and reports, their mean.
    """

    def init(self, world: World, chance: Chance) -> Memory:
        q, visits, *_ = super().init(world, chance)
        return Memory(jnp.stack([q, q]), None if visits is None else jnp.stack([visits, visits]))

    def situation(self, memory: Memory, seen: Observation) -> Situation:
        def both(tables: Any) -> Any:
            return None if tables is None else tables[0, seen.state] + tables[1, seen.state]

        return Situation(*seen, both(memory.q) / 2, both(memory.visits), self.ties)

    def update(self, memory: Memory, t: Transition, chance: Chance) -> Memory:
        (q, visits, *_), mine = memory, chance.integer(2)
        cell, choice = (
            (mine, t.state, t.action),
            any_of(greedy(q[mine, t.next_state], t.next_allowed, self.ties), chance),
        )
        visits = None if visits is None else visits.at[cell].add(1)
        alpha = now(self.alpha, None if visits is None else visits[cell], t.time)
        target = self.target(t.reward, t.terminated, q[1 - mine, t.next_state, choice])
        return Memory(q.at[cell].set((q[cell] + alpha * (target - q[cell])).astype(q.dtype)), visits)

    def values(self, memory: Memory) -> Array:
        return (memory.q[0] + memory.q[1]) / 2

    def fixed_point(self) -> FixedPoint:
        return FixedPoint(self.gamma)
