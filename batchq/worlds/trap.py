"""From Mausam's lecture on reinforcement learning (Artificial Intelligence, IIT Delhi)."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from batchq.core.chance import Chance
from batchq.core.world import Step
from batchq.worlds.grid import GridWorld

A4, C4 = 3, 11


class Trap(GridWorld):
    """A grid in which an agent that never explores can settle for the wrong exit.

    States:  rows A to C and columns 1 to 4. The start is A1.
    Actions: up, right, down, left. A move off the grid stays put.
    Reward:  -1 a step, and on arrival +100 at A4 and -2 at C4.
    Ending:  at A4 or C4. The best return is 97, and the long way round to C4 gives -7.
    """

    rows, columns = 3, 4

    @property
    def state_labels(self) -> Sequence[str]:
        return [f"{row}{column}" for row in "ABC" for column in "1234"]

    def start(self, chance: Chance) -> Array:
        return jnp.int32(0)

    def step(self, state: Array, action: Array, chance: Chance) -> Step:
        state = self.moved(state, action)
        return Step(state, -1 + 100 * (state == A4) - 2 * (state == C4), terminated=(state == A4) | (state == C4))
