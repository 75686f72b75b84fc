"""Worlds in which the prize is far away, and acting at random will not find it."""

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
    Actions: left always works. Right goes on with probability 0.3, and back with 0.1 (0.7 at the far end).
    Reward:  5 for left in state 0, and 10,000 for staying at the far end.
    Source:  Strehl and Littman (2008).
    """

    size: int = 6

    @property
    def action_labels(self) -> Sequence[str]:
        return ["left", "right"]

    def start(self, chance: Chance) -> Array:
        return 1 + chance.integer(2)

    def step(self, state: Array, action: Array, chance: Chance) -> Step:
        tenth, far, swims = chance.integer(10), state == self.size - 1, action == 1
        on, back = swims & (tenth < 3), ~swims | (tenth >= jnp.where(far, 3, 9))
        reward = jnp.where(far & on, 10_000.0, jnp.where((state == 0) & ~swims, 5.0, 0.0))
        return Step(jnp.clip(state + on - back, 0, self.size - 1), reward)


class Chain(_Line):
    """A chain on which going back pays a little at once, and going on pays well at the end.

    States:  0 to `size` - 1, from 0.
    Actions: forward, or back to state 0. With probability `slip`, the other one happens.
    Reward:  2 for going back, and 10 for going forward at the end.
    Source:  Strens (2000).
    """

    size: int = 5
    slip: Probability = 0.2

    @property
    def action_labels(self) -> Sequence[str]:
        return ["forward", "back"]

    def start(self, chance: Chance) -> int:
        return 0

    def step(self, state: Array, action: Array, chance: Chance) -> Step:
        back, last = (action == 1) ^ chance.bernoulli(self.slip), self.size - 1
        return Step(jnp.where(back, 0, jnp.minimum(state + 1, last)), jnp.where(back, 2.0, 10.0 * (state == last)))


class DeepSea(World):
    """A dive in which only one of 2^size ways finds the treasure.

    States:  row * `size` + column, from the top left, and one more for the end. Each step goes down a row.
    Actions: left and right, in an order that `layout` draws for each cell.
    Reward:  going right costs 0.01 / `size`, and pays 1 in the last column. The best return is 0.99.
    Source:  Osband and others, "Deep Exploration via Randomized Value Functions" (2019).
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
        means_right = (key_of(np.arange(self.n_states) + (self.layout << 31))[0] & 1).astype(np.int32)
        right, (row, column), last = action == jnp.asarray(means_right)[state], divmod(state, self.size), self.size - 1
        after = (row + 1) * self.size + jnp.clip(jnp.where(right, column + 1, column - 1), 0, last)
        reward = jnp.where(right, (column == last) - 0.01 / self.size, 0.0)
        return Step(jnp.minimum(after, self.size**2), reward, terminated=row == last)
