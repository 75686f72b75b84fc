"""What a sweep asks of the threads or the cluster that run its blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from batchq.store.block import Block
from batchq.sweeps.job import Job
from batchq.sweeps.runner import Status
from batchq.sweeps.station import Placement, Stretch


class Task(NamedTuple):
    job: Job
    block: Block
    size: int
    """What the block is padded to."""


class Executor(ABC):
    remote = False

    @property
    @abstractmethod
    def slots(self) -> int:
        """How many blocks can run at once, just now."""

    def open(self, jobs: list[Job]) -> None:  # noqa: B027
        """Called before the rest."""

    @abstractmethod
    def place(self, job: Job, runs: int) -> Placement:
        """Choose an engine for some runs of a job."""

    @abstractmethod
    def submit(self, task: Task, seconds: float, report: Callable[[Status], None]) -> Any:
        """A future of at most `seconds` of work. `report` may be told how far the block has come."""

    def result(self, future: Any) -> Stretch:
        stretch: Stretch = future.result()
        return stretch

    @abstractmethod
    def pause(self, futures: Collection[Any]) -> list[Stretch]:
        """Stop all work, and give what became of the blocks that were under way."""

    @abstractmethod
    def close(self) -> None:
        """Stop all work."""
