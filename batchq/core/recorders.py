"""What a user can ask to have recorded in each window of a run."""

from collections.abc import Callable
from dataclasses import dataclass

from jax import Array
from jax.typing import ArrayLike

from batchq.core.learner import Transition


@dataclass(frozen=True)
class Snapshot:
    """A function of the learner's table, read at each window's end: `Snapshot(lambda q: q[0].max())`."""

    function: Callable[[Array], ArrayLike]


@dataclass(frozen=True)
class Sum:
    """A function of the transition, added up over each window: `Sum(lambda t: t.action == 0)`."""

    function: Callable[[Transition], ArrayLike]
