"""`World`: what a learner lives in, written for one run."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from batchq.api.chance import Chance
from batchq.api.component import Component


class Step(NamedTuple):
    """What one action led to."""

    state: Any
    reward: Any = 0.0
    terminated: Any = False
    reward_std: Any = None
    """Adds Gaussian noise to the reward. Unlike `chance.normal`, it leaves the world exactly solvable."""


class World(Component, ABC):
    """Subclass this with `n_states`, `n_actions`, `start` and `step`. The rest is optional.

    A state is any pytree of arrays. The learner sees only `observe(state)`, and `n_states` counts
    those observations. States and actions count from 0.
    """

    max_episode_steps: ClassVar[int | None] = None
    """The world's own limit, at which an episode is truncated."""

    if TYPE_CHECKING:  # an attribute, a property or a field of the subclass

        @property
        def n_states(self) -> int: ...

        @property
        def n_actions(self) -> int: ...

    @abstractmethod
    def start(self, chance: Chance) -> Any:
        """The first state of a run."""

    @abstractmethod
    def step(self, state: Any, action: Array, chance: Chance) -> Step:
        """Take `action` in `state`."""

    def restart(self, state: Any, chance: Chance) -> Any:
        """The first state of a later episode, given the last state of the one before."""
        return self.start(chance)

    @property
    def has_masks(self) -> bool:
        return type(self).allowed is not World.allowed

    @property
    def has_own_restart(self) -> bool:
        return type(self).restart is not World.restart

    def observe(self, state: Any) -> ArrayLike:
        """The integer that the learner sees."""
        return state

    def allowed(self, state: Any) -> ArrayLike:
        """Which actions may be taken: bools of shape (n_actions,)."""
        return jnp.ones(self.n_actions, bool)

    def allowed_by_state(self) -> Any:
        """`allowed` for each observed state, (state, action), if the world has that at hand. Otherwise None."""
        return None

    @property
    def state_labels(self) -> Sequence[str]:
        """Names for printed tables and plots."""
        return [str(state) for state in range(self.n_states)]

    @property
    def action_labels(self) -> Sequence[str]:
        """Names for printed tables and plots."""
        return [str(action) for action in range(self.n_actions)]
