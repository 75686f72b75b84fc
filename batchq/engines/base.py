"""What a sweep asks of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import jax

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

In lockstep, all runs are at one time, the limit is not in the way, and every step is taken. In each further segment,
the program's `cleared_leaves` restart from 0. Out of lockstep there is one segment, which may end early.

The result is the block after each segment. Only the last has valid tables. `run` may be overwritten or donated.
"""


class Engine(ABC):
    """Runs one program. It is told whether the runs move in lockstep, as they do under a step budget."""

    name: str
    largest_block: int
    """The most runs that it is worth giving to one call."""
    block_bytes = 2**26
    """The most bytes that those runs may take."""
    multiple = 1
    """What a block's size must be a multiple of."""
    max_segments = 1
    """In one call."""

    def staging_device(self, device: jax.Device) -> jax.Device:
        """The JAX device on which its blocks are started and read."""
        return device

    @abstractmethod
    def compile(self, inputs: Inputs, run: Run, device: jax.Device) -> Advance:
        """Compile for blocks of these shapes."""
