"""What a sweep asks of an engine."""

from typing import Protocol

from batchq.core.program import Inputs, Limit
from batchq.core.step import Run


class Unsupported(Exception):
    """An engine cannot run this program."""

    place = ""
    """The primitive, and the line that it came from."""

    def __str__(self) -> str:
        return f"{self.place}: {self.args[0]}" if self.place else str(self.args[0])


class Engine(Protocol):
    """Built from a program, and from whether its runs move in lockstep, as they do under a step budget."""

    name: str
    largest_block: int
    """The most runs that it is worth giving to one call."""
    multiple: int
    """What a block's size must be a multiple of."""
    most_legs: int

    def compile(self, inputs: Inputs, run: Run) -> None:
        """Get ready for blocks of these shapes."""

    def advance(self, inputs: Inputs, run: Run, limit: Limit, legs: list[int]) -> list[Run]:
        """Take up to `legs[0]` steps in each run of a block, and none past its limit. It may use up `run`.

        In lockstep, all runs are at one time, the limit is not in the way, and every step is taken. Each further
        leg is a window of its own, whose sums start from 0. The result is the block after each leg, and only the
        last has its tables. Out of lockstep there is one leg, which may end once some run is at its limit.
        """
