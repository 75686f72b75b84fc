"""What a sweep asks of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from batchq.step.program import Inputs, Limit
from batchq.step.step import Run


class Unsupported(Exception):
    """An engine cannot run this program."""

    place = ""
    """The primitive, and the line that it came from."""

    def __str__(self) -> str:
        return f"{self.place}: {self.args[0]}" if self.place else str(self.args[0])


Advance = Callable[[Inputs, Run, Limit, list[int]], list[Run]]
"""`advance(inputs, run, limit, segments)` takes up to `segments[0]` steps in each run, and none past its limit.

In lockstep, all runs are at one time, the limit is not in the way, and every step is taken. Each further segment is a
window of its own, whose sums start from 0. The result is the block after each segment. Only the last has its tables,
and `run` may be used up. Out of lockstep there is one segment, which may end early.
"""


class Engine(ABC):
    """Built from a program, and from whether its runs move in lockstep, as they do under a step budget."""

    name: str
    largest_block: int
    """The most runs that it is worth giving to one call, and the most bytes."""
    block_bytes = 2**26
    multiple = 1
    """What a block's size must be a multiple of."""
    max_segments = 1

    def home(self, device: Any) -> Any:
        """The JAX device on which its blocks are begun and read."""
        return device

    @abstractmethod
    def compile(self, inputs: Inputs, run: Run, device: Any) -> Advance:
        """For blocks of these shapes."""
