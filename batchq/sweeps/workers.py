"""What the scheduler asks of the workers that run its tasks, and those that are this machine's threads."""

import math
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from batchq.api.errors import BatchqError, unknown
from batchq.engines.choose import ENGINES
from batchq.engines.devices import thread_devices
from batchq.sweeps.compiled import CompiledVariant, EngineChoice, compile_variant
from batchq.sweeps.running import run_task
from batchq.sweeps.task import Listener, Task, TaskResult
from batchq.sweeps.variant import Variant


class Workers(ABC):
    """Leaving their `with` statement stops all work."""

    retire_seconds = 0.2
    """How long a task must have run for it to be worth coming back to retire its finished runs."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()

    @property
    @abstractmethod
    def threads(self) -> int:
        """How many tasks can run at once, just now."""

    @abstractmethod
    def prepare(self, variant: Variant, runs: int) -> EngineChoice:
        """Choose an engine for this many runs of a variant."""

    @abstractmethod
    def submit(self, variant: Variant, task: Task, listener: Listener) -> Any:
        """A future of the task's result. The `listener` hears its status, at the latest when that is fetched."""

    @abstractmethod
    def result(self, future: Any) -> TaskResult: ...

    @abstractmethod
    def stop(self, futures: Collection[Any]) -> dict[Any, TaskResult]:
        """Stop all work, and give the results of the tasks that had started."""

    @abstractmethod
    def close(self) -> None: ...


class Threads(Workers):
    """Each calls the same compiled function on a block of its own: one big `vmap` leaves cores idle."""

    def __init__(self, devices: list[Any], engine: str) -> None:
        """`devices` has an entry for each thread."""
        self._devices, self._engine = devices, engine
        self._compiled: dict[Variant, CompiledVariant] = {}
        self._stop = threading.Event()
        self._this_thread = threading.local()
        self._unclaimed = devices[::-1]
        self._pool = ThreadPoolExecutor(len(devices), "batchq", initializer=self._claim_a_device)

    def _claim_a_device(self) -> None:
        self._this_thread.device = self._unclaimed.pop()

    @property
    def threads(self) -> int:
        return len(self._devices)

    def prepare(self, variant: Variant, runs: int) -> EngineChoice:
        runs_a_thread = math.ceil(runs / self.threads)
        self._compiled[variant] = compile_variant(variant, self._engine, self._devices[0], runs_a_thread, self.threads)
        return self._compiled[variant].choice

    def submit(self, variant: Variant, task: Task, listener: Listener) -> Future:
        compiled = self._compiled[variant]
        for device in set(self._devices):  # compile here, while the threads are busy with other variants
            compiled.functions(device, task.size)
        return self._pool.submit(lambda: run_task(compiled, self._this_thread.device, task, listener, self._stop))

    def result(self, future: Future) -> TaskResult:
        result: TaskResult = future.result()
        return result

    def stop(self, futures: Collection[Future]) -> dict[Any, TaskResult]:
        self.close()
        return {future: future.result() for future in futures if not future.cancelled() and not future.exception()}

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._stop.set()
        self._pool.shutdown()


def choose_workers(engine: str, device: Any, threads: int | None, client: Any) -> Workers:
    """From the arguments of `sweep`. Nothing is started yet."""
    if engine not in ENGINES:
        raise unknown("engine", engine, ENGINES)
    if client is None:
        return Threads(thread_devices(device, threads), engine)
    if "distributed" not in sys.modules or not isinstance(client, sys.modules["distributed"].Client):
        raise BatchqError(f"executor must be a Dask client, as from dask.distributed.Client(address), got {client!r}")
    if threads is not None:
        raise BatchqError("with an executor, each worker has its own threads: leave threads out")
    from batchq.sweeps.dask import DaskWorkers  # here, because Dask is optional

    return DaskWorkers(client, engine, device)
