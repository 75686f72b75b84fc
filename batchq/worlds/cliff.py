"""Cliff walking: Sutton and Barto, Reinforcement Learning, 2nd edition, Example 6.6."""

from typing import Annotated

import jax.numpy as jnp
from jax import Array

from batchq.core.chance import Chance
from batchq.core.fields import Range
from batchq.core.world import Step
from batchq.worlds.grid import GridWorld


class Cliff(GridWorld):
    """A grid whose shortest path runs along a cliff's edge.

    States:  row * `columns` + column, from the top left. The start is at the bottom left.
    Actions: up, right, down, left. A move off the grid stays put.
    Reward:  -1 a step. The cells between the bottom corners pay -100 and lead back to the start.
    Ending:  at the bottom right. A fall does not end the episode.
    """

    rows: Annotated[int, Range(2)] = 4
    columns: Annotated[int, Range(3)] = 12

    def start(self, chance: Chance) -> Array:
        return jnp.int32(self.n_states - self.columns)

    def step(self, state: Array, action: Array, chance: Chance) -> Step:
        state, start, goal = self.moved(state, action), self.start(chance), self.n_states - 1
        fell = (start < state) & (state < goal)
        return Step(jnp.where(fell, start, state), jnp.where(fell, -100.0, -1.0), terminated=state == goal)
