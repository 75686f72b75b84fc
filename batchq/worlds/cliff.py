"""Cliff walking: Sutton and Barto, Reinforcement Learning, 2nd edition, Example 6.6."""

from collections.abc import Sequence
from typing import Annotated

import jax.numpy as jnp
from jax import Array

from batchq.core.chance import Chance
from batchq.core.fields import Range
from batchq.core.world import Step, World

UP, RIGHT, DOWN, LEFT = range(4)


class Cliff(World):
    """A grid whose shortest path runs along a cliff's edge.

    States:  row * `columns` + column, from the top left. The start is at the bottom left.
    Actions: up, right, down, left. A move off the grid stays put.
    Reward:  -1 a step. The cells between the bottom corners pay -100 and lead back to the start.
    Ending:  at the bottom right. A fall does not end the episode.
    """

    rows: Annotated[int, Range(2)] = 4
    columns: Annotated[int, Range(3)] = 12

    @property
    def n_states(self) -> int:
        return self.rows * self.columns

    @property
    def n_actions(self) -> int:
        return 4

    @property
    def action_labels(self) -> Sequence[str]:
        return ["up", "right", "down", "left"]

    def start(self, chance: Chance) -> Array:
        return jnp.int32(self.n_states - self.columns)

    def step(self, state: Array, action: Array, chance: Chance) -> Step:
        row, column = divmod(state, self.columns)
        row = jnp.clip(row + (action == DOWN) - (action == UP), 0, self.rows - 1)
        column = jnp.clip(column + (action == RIGHT) - (action == LEFT), 0, self.columns - 1)
        state, start, goal = row * self.columns + column, self.start(chance), self.n_states - 1
        fell = (start < state) & (state < goal)
        return Step(jnp.where(fell, start, state), jnp.where(fell, -100.0, -1.0), terminated=state == goal)
