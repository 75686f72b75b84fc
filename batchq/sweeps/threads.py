"""Running a sweep's blocks on this machine's cores or GPUs."""

import math
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from batchq.sweeps.executor import Executor, Task
from batchq.sweeps.job import Job
from batchq.sweeps.runner import Status
from batchq.sweeps.station import Placement, Station, Stretch


class Threads(Executor):
    """Each thread calls the same compiled function on a block of its own: one big `vmap` leaves cores idle."""

    def __init__(self, devices: list[Any], engine: str) -> None:
        self._devices, self._engine, self._stop, self._mine = devices, engine, threading.Event(), threading.local()
        self._stations: dict[Job, Station] = {}
        unclaimed = devices[::-1]
        self._pool = ThreadPoolExecutor(len(devices), "batchq", lambda: setattr(self._mine, "device", unclaimed.pop()))

    @property
    def slots(self) -> int:
        return len(self._devices)

    def place(self, job: Job, runs: int) -> Placement:
        self._stations[job] = Station(job, self._engine, self._devices[0], math.ceil(runs / self.slots), self.slots)
        return self._stations[job].placement

    def submit(self, task: Task, seconds: float, report: Callable[[Status], None]) -> Future:
        station = self._stations[task.job]
        for device in set(self._devices):  # compile here, while the threads are busy with the job before
            station.runner(task.block, task.size, device)

        def pause(status: Status) -> bool:
            report(status)
            return self._stop.is_set()

        return self._pool.submit(lambda: station.run(task.block, task.size, self._mine.device, seconds, pause))

    def pause(self, futures: Collection[Future]) -> list[Stretch]:
        self.close()
        return [future.result() for future in futures if not future.cancelled() and not future.exception()]

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._stop.set()
        self._pool.shutdown()
