"""A job on one machine: its engine, and the code that is compiled for it."""

import threading
import time
from typing import Any, NamedTuple

import jax
import numpy as np

from batchq.engines import limits
from batchq.engines.choose import choose
from batchq.store.block import Block
from batchq.sweeps.job import Job
from batchq.sweeps.runner import Report, Runner, Status


class Placement(NamedTuple):
    """What a machine makes of a job."""

    attributes: dict[str, str]
    """For the result: the engine, the reason for it, and the device."""
    largest: int
    """The most runs in a block, and what their number is padded to a multiple of."""
    multiple: int


class Stretch(NamedTuple):
    """A block after some work on it, and how long that took."""

    block: Block
    seconds: float
    status: Status


class Station:
    """`share` is how many runs each of the machine's `threads` has to do."""

    def __init__(self, job: Job, engine: str, device: Any, share: int, threads: int) -> None:
        self.job = job
        self._engine, reason = choose(engine, job.program, not job.budget.episodes, device, share)
        room = min(self._engine.block_bytes, limits.free_memory() // (4 * threads))
        self.placement = Placement(
            {"engine": self._engine.name, "engine_reason": reason, "device": device.device_kind},
            largest=max(1, min(self._engine.largest_block, room // job.run_bytes)),
            multiple=self._engine.multiple,
        )
        self._runners: dict[tuple[Any, int], Runner] = {}
        self._lock = threading.Lock()

    def runner(self, block: Block, size: int, device: Any) -> Runner:
        with self._lock, jax.enable_x64(True):
            if (device, size) not in self._runners:
                example = _padded(Block(block.cells, block.seeds), size)
                self._runners[device, size] = Runner(self.job, self._engine, device, self.job.inputs(example))
            return self._runners[device, size]

    def run(self, block: Block, size: int, device: Any, seconds: float, report: Report) -> Stretch:
        """Work on a block until it is finished, or `seconds` have passed, or `report` says to pause."""
        runner, began = self.runner(block, size, device), time.perf_counter()
        latest: list[Status] = []

        def pause(status: Status) -> bool:
            latest[:] = [Status(*(part[: len(block)] for part in status))]
            return report(latest[0]) or time.perf_counter() - began >= seconds

        with jax.enable_x64(True):  # the setting belongs to the thread
            after = runner.run(_padded(block, size), pause)[: len(block)]
        return Stretch(after, time.perf_counter() - began, latest[0])


def _padded(block: Block, size: int) -> Block:
    """A copy with its last run repeated, so that a job's blocks have one shape and compile once."""
    return block[np.minimum(np.arange(size), len(block) - 1)]
