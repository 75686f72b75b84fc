"""The built-in grids. "The book" is Sutton and Barto, Reinforcement Learning, 2nd edition.

In each, the states count along the rows from the top left, and the actions are up, right, down and left.
"""

from collections.abc import Sequence
from typing import Annotated

import jax.numpy as jnp
from jax import Array

from batchq.api.chance import Chance
from batchq.api.fields import Range
from batchq.api.world import Step
from batchq.worlds.grid import Cell, GridWorld

_PLAIN_GOAL = (("G", Cell(terminal=True)),)
_HASSELT_GOAL = 2  # the top right corner


class Cliff(GridWorld):
    """A grid whose shortest path runs along a cliff's edge.

    Reward:  -1 a step. The cliff pays -100 and leads back to the start, without ending the episode.
    Source:  the book, Example 6.6.

    Args:
        rows, columns: the size of the grid. The start, the cliff and the goal fill its bottom row.

    >>> bq.solve(Cliff(), gamma=1).start_value
    -13.0
    """

    rows: Annotated[int, Range(2, 1000)] = 4
    columns: Annotated[int, Range(3, 1000)] = 12
    legend = _PLAIN_GOAL
    step_reward = -1.0

    @property
    def drawing(self) -> str:
        floor = "." * self.columns
        cliff = "C" * (self.columns - 2)
        return f"{floor}\n" * (self.rows - 1) + f"S{cliff}G"


class Trap(GridWorld):
    """A grid in which a learner that never explores can settle for the wrong exit.

    Reward:  -1 a step, and on arrival +100 at A4 and -2 at C4, where the episode ends. The best return
             is 97, and the long way round to C4 gives -7.
    Source:  Mausam's lecture on reinforcement learning (Artificial Intelligence, IIT Delhi).

    >>> bq.solve(Trap(), gamma=1).start_value
    97.0
    """

    drawing = """S..+
                 ....
                 ...-"""
    legend = (("+", Cell(100 - 1, terminal=True)), ("-", Cell(-2 - 1, terminal=True)))
    step_reward = -1.0

    @property
    def state_labels(self) -> Sequence[str]:
        return [f"{row}{column}" for row in "ABC" for column in "1234"]


class Windy(GridWorld):
    """A grid with a wind that blows upward through its middle.

    Reward:  -1 a step. The goal is 15 steps away at best.
    Source:  the book, Example 6.5.

    >>> bq.solve(Windy(), gamma=1).start_value
    -15.0
    """

    drawing = """..........
                 ..........
                 ..........
                 S......G..
                 ..........
                 ..........
                 .........."""
    legend = _PLAIN_GOAL
    step_reward = -1.0
    wind = (0, 0, 0, 1, 1, 1, 2, 2, 1, 0)


class DynaMaze(GridWorld):
    """A maze that pays only at its goal, so that planning has much to add.

    Reward:  1 at the goal, which is 14 steps away at best.
    Source:  the book, Figure 8.2.

    >>> round(bq.solve(DynaMaze(), gamma=0.95).start_value, 3)  # 0.95 ** 13
    0.513
    """

    drawing = """.......#G
                 ..#....#.
                 S.#....#.
                 ..#......
                 .....#...
                 ........."""


class HasseltGrid(GridWorld):
    """A small grid whose noisy rewards fool Q-learning into optimism.

    Reward:  -12 or +10, evenly, for each step. Any action in the top right corner pays 5 and ends the episode.
    Source:  van Hasselt, "Double Q-learning" (2010).

    >>> round(bq.solve(HasseltGrid(), gamma=1).start_value, 6)  # four steps at -1 on average, and then 5
    1.0
    """

    drawing = "...\n...\nS.."

    @property
    def roles(self) -> list[str]:
        roles = super().roles
        roles[_HASSELT_GOAL] = "goal"
        return roles

    def step(self, state: Array, action: Array, chance: Chance) -> Step:
        at_goal = state == _HASSELT_GOAL
        noisy_reward = jnp.where(chance.bernoulli(0.5), 10.0, -12.0)
        moved = super().step(state, action, chance).state
        next_state = jnp.where(at_goal, state, moved)
        reward = jnp.where(at_goal, 5.0, noisy_reward)
        return Step(next_state, reward, terminated=at_goal)
