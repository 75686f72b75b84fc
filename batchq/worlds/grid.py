"""What the grid worlds share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from batchq.core.world import World

UP, RIGHT, DOWN, LEFT = range(4)


class GridWorld(World):
    """A state is row * `columns` + column, from the top left. The actions are up, right, down and left."""

    if TYPE_CHECKING:  # an attribute or a field of the subclass

        @property
        def rows(self) -> int: ...

        @property
        def columns(self) -> int: ...

    @property
    def n_states(self) -> int:
        return self.rows * self.columns

    @property
    def n_actions(self) -> int:
        return 4

    @property
    def action_labels(self) -> Sequence[str]:
        return ["up", "right", "down", "left"]

    def moved(self, state: Array, action: Array) -> Array:
        """The neighbouring cell. A move off the grid stays put."""
        row, column = divmod(state, self.columns)
        row = jnp.clip(row + (action == DOWN) - (action == UP), 0, self.rows - 1)
        column = jnp.clip(column + (action == RIGHT) - (action == LEFT), 0, self.columns - 1)
        return row * self.columns + column
