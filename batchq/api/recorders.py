"""What a user can ask to have recorded in each window of a run."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from jax import Array
from jax.typing import ArrayLike

from batchq.api.learner import Transition
from batchq.api.scoring import Scoring


@dataclass(frozen=True)
class Snapshot:
    """A function of the learner's table, read at each window's end: `Snapshot(lambda q: q[0].max())`.

    As a metric, it is read at the last window. `maximize` says whether more is better.
    """

    function: Callable[[Array], ArrayLike]
    _: KW_ONLY
    maximize: bool = True

    def scoring(self, name: str) -> Scoring:
        return Scoring(name, "higher" if self.maximize else "lower", "last")


@dataclass(frozen=True)
class Sum:
    """A function of the transition, added up over each window: `Sum(lambda t: t.action == 0)`.

    As a metric, it is added up over the windows too. `maximize` says whether more is better.
    """

    function: Callable[[Transition], ArrayLike]
    _: KW_ONLY
    maximize: bool = True

    def scoring(self, name: str) -> Scoring:
        return Scoring(name, "higher" if self.maximize else "lower", "sum")
