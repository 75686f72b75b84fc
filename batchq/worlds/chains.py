"""Worlds that are hard to explore: the large reward is far away, and random actions rarely find it."""

from collections.abc import Sequence
from typing import Annotated

import jax.numpy as jnp
import numpy as np
from jax import Array

from batchq.api.chance import Chance
from batchq.api.fields import Probability, Range
from batchq.api.world import Step, World
from batchq.step.threefry import key_of


class _Line(World):
    size: Annotated[int, Range(3)]

    @property
    def n_states(self) -> int:
        return self.size

    @property
    def n_actions(self) -> int:
        return 2


class RiverSwim(_Line):
    """A river with a small reward at the near bank, and a large one upstream.

    States:  0 to `size` - 1. The start is 1 or 2.
    Actions: left always works. Right advances with probability 0.3, and goes back with 0.1 (0.7 at the far end).
    Reward:  5 for left in state 0, and 10,000 for staying at the far end.
    Source:  Strehl and Littman (2008).

    Args:
        size: the number of states.

    >>> bq.solve(RiverSwim(), gamma=0.95).policy.tolist()  # always swim upstream
    [1, 1, 1, 1, 1, 1]
    """

    size: int = 6

    @property
    def action_labels(self) -> Sequence[str]:
        return ["left", "right"]

    def start(self, chance: Chance) -> Array:
        return 1 + chance.integer(2)

    def step(self, state: Array, action: Array, chance: Chance) -> Step:
        roll = chance.integer(10)
        at_far_end = state == self.size - 1
        swims = action == 1
        forward = swims & (roll < 3)
        back = ~swims | (roll >= jnp.where(at_far_end, 3, 9))

        stays_at_far_end = at_far_end & forward
        rests_at_bank = (state == 0) & ~swims
        reward = jnp.where(stays_at_far_end, 10_000.0, jnp.where(rests_at_bank, 5.0, 0.0))
        return Step(jnp.clip(state + forward - back, 0, self.size - 1), reward)


class Chain(_Line):
    """A chain on which going back pays a little at once, and going on pays well at the end.

    States:  0 to `size` - 1, from 0.
    Actions: forward, or back to state 0. With probability `slip`, the other one happens.
    Reward:  2 for going back, and 10 for going forward at the end.
    Source:  Strens (2000).

    Args:
        size: the number of states.
        slip: the probability that the other action happens.

    >>> bq.solve(Chain(), gamma=0.95).policy.tolist()  # always go forward
    [0, 0, 0, 0, 0]
    """

    size: int = 5
    slip: Probability = 0.2

    @property
    def action_labels(self) -> Sequence[str]:
        return ["forward", "back"]

    def start(self, chance: Chance) -> int:
        return 0

    def step(self, state: Array, action: Array, chance: Chance) -> Step:
        last = self.size - 1
        back = (action == 1) ^ chance.bernoulli(self.slip)
        next_state = jnp.where(back, 0, jnp.minimum(state + 1, last))
        reward = jnp.where(back, 2.0, 10.0 * (state == last))
        return Step(next_state, reward)


class DeepSea(World):
    """A dive in which only one of 2^size ways finds the treasure.

    States:  row * `size` + column, from the top left, and one more for the end. Each step goes down a row.
    Actions: left and right, in an order that `layout` draws for each state.
    Reward:  going right costs 0.01 / `size`, and pays 1 in the last column. The best return is 0.99.
    Source:  Osband and others, "Deep Exploration via Randomized Value Functions" (2019).

    Args:
        size: the number of rows, and of columns.
        layout: the seed that decides which action goes right in each state.

    >>> round(bq.solve(DeepSea(size=4), gamma=1).start_value, 6)
    0.99
    """

    size: Annotated[int, Range(1, 1000)] = 10
    layout: Annotated[int, Range(0, 2**31)] = 0

    @property
    def n_states(self) -> int:
        return self.size**2 + 1

    @property
    def n_actions(self) -> int:
        return 2

    def start(self, chance: Chance) -> int:
        return 0

    def step(self, state: Array, action: Array, chance: Chance) -> Step:
        random_words = key_of(np.arange(self.n_states) + (self.layout << 31))[0]
        rightward_action = (random_words & 1).astype(np.int32)
        goes_right = action == jnp.asarray(rightward_action)[state]

        last = self.size - 1
        row, column = divmod(state, self.size)
        next_row_start = (row + 1) * self.size
        next_column = jnp.clip(jnp.where(goes_right, column + 1, column - 1), 0, last)
        next_state = next_row_start + next_column
        reward = jnp.where(goes_right, (column == last) - 0.01 / self.size, 0.0)
        return Step(jnp.minimum(next_state, self.size**2), reward, terminated=row == last)
