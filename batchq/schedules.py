"""Step sizes and exploration rates that change as a run goes on. Their fields can be swept like any other."""

import math
from abc import ABC, abstractmethod
from typing import Annotated, Any, ClassVar

import jax.numpy as jnp
from jax import Array

from batchq.api.component import Component
from batchq.api.fields import Probability, Range

__all__ = ["Exponential", "Linear", "Schedule", "VisitDecay"]


class Schedule(Component, ABC):
    """A number from 0 to 1, as a function of a visit count and of the time."""

    counts_visits: ClassVar[bool] = False
    """A learner keeps a table of visits only if something asks for it."""

    @abstractmethod
    def __call__(self, visits: Any, time: Array) -> Array:
        """`visits` counts (s, a) for alpha and s for epsilon, this visit included. `time` counts steps from 0."""

    @property
    @abstractmethod
    def limit(self) -> float:
        """What it tends to."""


class VisitDecay(Schedule):
    """scale / n^power, and at most 1, where n counts visits.

    For a power in (1/2, 1] the values sum to infinity and their squares do not, as convergence requires.
    """

    scale: Annotated[float, Range(0)] = 1.0
    power: Annotated[float, Range(0)] = 1.0
    counts_visits = True

    def __call__(self, visits: Array, time: Array) -> Array:
        return jnp.minimum(1, self.scale / visits.astype(jnp.result_type(self.power)) ** self.power)

    @property
    def limit(self) -> float:
        return 0.0 if self.power > 0 else min(1.0, self.scale)


class Linear(Schedule):
    """A straight line from `start` to `end` over the first `steps` steps, and `end` from then on."""

    start: Probability = 1.0
    end: Probability = 0.0
    steps: Annotated[float, Range(1)] = 10_000.0

    def __call__(self, visits: Any, time: Array) -> Array:
        return self.end + (self.start - self.end) * jnp.maximum(0, 1 - time / self.steps)

    @property
    def limit(self) -> float:
        return self.end


class Exponential(Schedule):
    """From `start` towards `end`, closing half of the gap every `half_life` steps."""

    start: Probability = 1.0
    end: Probability = 0.0
    half_life: Annotated[float, Range(1)] = 1_000.0

    def __call__(self, visits: Any, time: Array) -> Array:
        return self.end + (self.start - self.end) * jnp.exp(-math.log(2) * (time / self.half_life))

    @property
    def limit(self) -> float:
        return self.end


Rate = Probability | Schedule
"""What `alpha` and `epsilon` take."""


def now(rate: Any, visits: Any, time: Array) -> Array:
    """A rate's value at this moment."""
    return rate(visits, time) if isinstance(rate, Schedule) else rate


def counts_visits(*parts: Any) -> bool:
    """Whether any of these rates, or other parts of a learner, needs a table of visits."""
    return any(getattr(part, "counts_visits", False) for part in parts)
