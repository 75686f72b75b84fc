"""`Learner`: what acts and learns, written for one run."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

from jax import Array
from jax.typing import ArrayLike

from batchq.api.chance import Chance
from batchq.api.component import Component
from batchq.api.world import World


class Observation(NamedTuple):
    """What a learner knows when it acts."""

    state: Array
    allowed: Array
    time: Array
    """How many steps the run has taken, over all its episodes."""


class Transition(NamedTuple):
    """One step, as the learner saw it."""

    state: Array
    action: Array
    reward: Array
    next_state: Array
    """The real successor, never the start of the next episode."""
    next_allowed: Array
    terminated: Array
    """The episode ended, and nothing is to come: do not bootstrap."""
    truncated: Array
    """The episode was cut off by a step limit: bootstrap as usual. Never true with `terminated`."""
    time: Array
    allowed: Any = None
    """In `state`."""

    @property
    def next_observation(self) -> Observation:
        return Observation(self.next_state, self.next_allowed, self.time + 1)


class FixedPoint(NamedTuple):
    """What a table converges to: the values of the best epsilon-greedy policy, or of a given `FixedPolicy`."""

    gamma: float
    epsilon: float = 0.0
    policy: Any = None


class Learner(Component, ABC):
    """Subclass this with four pure functions. `memory` is any pytree of arrays."""

    if TYPE_CHECKING:  # an attribute or a field of the subclass

        @property
        def replan_every(self) -> int | None: ...

    else:
        replan_every = None

    @abstractmethod
    def init(self, world: World, chance: Chance) -> Any:
        """The memory at the start of a run."""

    @abstractmethod
    def act(self, memory: Any, observation: Observation, chance: Chance) -> ArrayLike:
        """The action to take."""

    @abstractmethod
    def update(self, memory: Any, transition: Transition, chance: Chance) -> Any:
        """The memory after learning from `transition`."""

    @abstractmethod
    def values(self, memory: Any) -> Array:
        """What has been learned: Q, of shape (n_states, n_actions), or V, of shape (n_states,)."""

    def replan(self, memory: Any, chance: Chance) -> Any:
        """Costly work, done after every `replan_every` steps. All runs share that clock, so none pays in between."""
        return memory

    def fixed_point(self) -> FixedPoint | None:
        """What `values` converges to, if that is known. `q_error` is measured against it."""
        return None
