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


class Cliff(GridWorld):
    """A grid whose shortest path runs along a cliff's edge.

    Reward:  -1 a step. The cliff pays -100 and leads back to the start, without ending the episode.
    Source:  the book, Example 6.6.
    """

    rows: Annotated[int, Range(2, 1000)] = 4
    columns: Annotated[int, Range(3, 1000)] = 12
    legend, step_reward = _PLAIN_GOAL, -1.0

    @property
    def drawing(self) -> str:
        return ("." * self.columns + "\n") * (self.rows - 1) + "S" + "C" * (self.columns - 2) + "G"


class Trap(GridWorld):
    """A grid in which an agent that never explores can settle for the wrong exit.

    Reward:  -1 a step, and on arrival +100 at A4 and -2 at C4, where the episode ends. The best return
             is 97, and the long way round to C4 gives -7.
    Source:  Mausam's lecture on reinforcement learning (Artificial Intelligence, IIT Delhi).
    """

    drawing = """S..+
                 ....
                 ...-"""
    legend, step_reward = (("+", Cell(100 - 1, terminal=True)), ("-", Cell(-2 - 1, terminal=True))), -1.0

    @property
    def state_labels(self) -> Sequence[str]:
        return [f"{row}{column}" for row in "ABC" for column in "1234"]


class Windy(GridWorld):
    """A grid with a wind that blows upward through its middle.

    Reward:  -1 a step. The goal is 15 steps away at best.
    Source:  the book, Example 6.5.
    """

    drawing = "..........\n" * 3 + "S......G..\n" + "..........\n" * 3
    legend, step_reward, wind = _PLAIN_GOAL, -1.0, (0, 0, 0, 1, 1, 1, 2, 2, 1, 0)


class DynaMaze(GridWorld):
    """A maze that pays only at its goal, so that planning has much to add.

    Reward:  1 at the goal, which is 14 steps away at best.
    Source:  the book, Figure 8.2.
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
    """

    drawing = "...\n...\nS.."

    @property
    def roles(self) -> list[str]:
        return ["goal" if state == 2 else role for state, role in enumerate(super().roles)]

    def step(self, state: Array, action: Array, chance: Chance) -> Step:
        home, reward = state == 2, jnp.where(chance.bernoulli(0.5), 10.0, -12.0)
        moved = super().step(state, action, chance).state
        return Step(jnp.where(home, state, moved), jnp.where(home, 5.0, reward), terminated=home)
