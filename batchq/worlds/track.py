"""A robot on a circular track, from Radford Neal's lectures (CSC 411, University of Toronto, 2006).

Neal counts positions and actions from 1. Here they count from 0, and only the labels are his.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from batchq.api.chance import Chance
from batchq.api.fields import Probability, Range
from batchq.api.world import Step, World

DOWN, STAY, UP = range(3)


class _Ring(World):
    size: Annotated[int, Range(2)] = 10
    slip: Probability = 0.05

    @property
    def n_states(self) -> int:
        return self.size

    @property
    def n_actions(self) -> int:
        return 3

    @property
    def state_labels(self) -> Sequence[str]:
        return [str(state + 1) for state in range(self.n_states)]

    @property
    def action_labels(self) -> Sequence[str]:
        return ["down", "stay", "up"]

    def move(self, position: Array, action: Array, chance: Chance) -> tuple[Array, Array]:
        """The new position, and whether the robot slipped there."""
        moved = position + action - STAY
        moved = jnp.where(moved < 0, self.size - 1, jnp.where(moved == self.size, 0, moved))
        slipped = chance.bernoulli(self.slip)
        return jnp.where(slipped, chance.integer(self.size), moved), slipped


class Track(_Ring):
    """A ring on which moves pay more often the higher the position.

    States:  the position, 0 to `size` - 1. The start is uniform.
    Actions: down, stay, up. With probability `slip` the robot lands on any position instead.
    Reward:  a move (not "stay") pays 1 with probability (new position + 1) / `size`.
    Ending:  none.

    Args:
        size: the number of positions.
        slip: the probability of landing on a random position.

    >>> bq.solve(Track(), gamma=0.95).q[0].round(2).tolist()  # down, stay and up, from position 0
    [18.2, 17.27, 16.75]
    """

    def start(self, chance: Chance) -> Array:
        return chance.integer(self.size)

    def step(self, state: Array, action: Array, chance: Chance) -> Step:
        position, _ = self.move(state, action, chance)
        pays = chance.bernoulli((position + 1).astype(float) / self.size)
        return Step(position, reward=pays & (action != STAY))


def _pack_bits(flags: Array) -> Array:
    """Bools as the bits of uint32 words, lowest bit first."""
    bits_per_word = min(flags.size, 32)
    by_word = jnp.pad(flags, (0, -flags.size % bits_per_word)).reshape(-1, bits_per_word)
    bit_values = 1 << np.arange(bits_per_word, dtype=np.uint32)
    return jnp.sum(jnp.where(by_word, bit_values, 0), axis=1, dtype=jnp.uint32)


class Marked(NamedTuple):
    """The true state of a track with marks."""

    seen: Array
    """The position, plus `size` if the memory bit is set."""
    marks: Array
    """A bit for each position, 32 to a word."""


class MarkedTrack(_Ring):
    """A ring with marks to collect, which the learner cannot see.

    States:  the position. Hidden: which positions are marked; at the start, none.
    Actions: down, stay, up, with slips as on `Track`.
    Reward:  1 for the mark at the new position, less 10 if that is position 0. Then each position
             becomes marked with probability `mark`, and the robot's own is cleared.
    Ending:  none.

    Args:
        size, slip: as in `Track`.
        mark: the probability that a position becomes marked in a step.

    >>> back_and_forth = [2, 2, 2, 0, 0]  # up to position 3, and then between 2 and 3
    >>> round(bq.evaluate(MarkedTrack(size=5, slip=0), back_and_forth).reward_rate, 6)
    0.3
    """

    mark: Probability = 0.3

    def start(self, chance: Chance) -> Marked:
        return Marked(chance.integer(self.n_states), marks=_pack_bits(jnp.zeros(self.size, bool)))

    def observe(self, state: Marked) -> Array:
        return state.seen

    def step(self, state: Marked, action: Array, chance: Chance) -> Step:
        position, _ = self.move(state.seen, action, chance)
        reward, marks = self.collect(position, state.marks, chance)
        return Step(Marked(position, marks), reward)

    def collect(self, position: Array, marks: Array, chance: Chance) -> tuple[Array, Array]:
        """The reward for arriving at `position`, and the marks afterwards."""
        offset_in_word = position - 32 * np.arange(marks.size, dtype=np.int32)
        here = 1 << offset_in_word.astype(jnp.uint32)  # a shift outside 0 to 31 gives 0
        reward = jnp.any(marks & here) - 10 * (position == 0).astype(jnp.int32)
        new_marks = _pack_bits(chance.bernoulli(self.mark, shape=self.size))
        return reward, (marks | new_marks) & ~here


class MemoryTrack(MarkedTrack):
    """The marked track, and one bit of memory that the learner may use as it likes.

    States:  position + `size` * bit. The start is uniform over all of them.
    Actions: down, stay, up; then the same three again, which also flip the bit. A slip flips nothing.
    Reward:  as on `MarkedTrack`.
    Ending:  none.

    Args:
        size, slip, mark: as in `MarkedTrack`.

    >>> MemoryTrack().action_labels
    ['down', 'stay', 'up', 'down+flip', 'stay+flip', 'up+flip']
    """

    has_memory = True

    @property
    def n_states(self) -> int:
        return 2 * self.size

    @property
    def n_actions(self) -> int:
        return 6

    @property
    def action_labels(self) -> Sequence[str]:
        moves = super().action_labels
        return [*moves, *(f"{move}+flip" for move in moves)]

    def step(self, state: Marked, action: Array, chance: Chance) -> Step:
        bit = state.seen >= self.size
        flip = action > UP
        position = jnp.where(bit, state.seen - self.size, state.seen)
        position, slipped = self.move(position, jnp.where(flip, action - 3, action), chance)
        reward, marks = self.collect(position, state.marks, chance)
        bit ^= flip & ~slipped
        return Step(Marked(jnp.where(bit, position + self.size, position), marks), reward)
