"""Running a sweep's blocks on the workers of a Dask cluster.

A task is a stretch of work on one block, and holds all that the block needs. So the scheduler can run it again
anywhere, and a worker keeps nothing but compiled code.
"""

import contextlib
import importlib.metadata
import itertools
import logging
import math
import pickle
import secrets
import threading
import time
import warnings
from collections.abc import Callable, Collection
from concurrent.futures import CancelledError
from typing import Any

import distributed
import jax

from batchq.core.errors import BatchqError
from batchq.engines import devices
from batchq.store.block import Block
from batchq.store.describe import tracing_versions
from batchq.sweeps.executor import Executor, Task
from batchq.sweeps.job import Job
from batchq.sweeps.runner import Status
from batchq.sweeps.shipping import pickled
from batchq.sweeps.station import Placement, Station, Stretch

PAUSE_SECONDS = 5  # how long a sweep that is stopped waits for its workers' blocks
log = logging.getLogger("batchq")


class Parcel(distributed.WorkerPlugin):
    """A sweep's jobs. As a plugin it reaches each worker once, even one that joins or restarts later."""

    def __init__(self, jobs: list[Job], engine: str, device: str, sender: str) -> None:
        self.name, self._engine, self._device = f"batchq/{sender}/{secrets.token_hex(8)}", engine, device
        self._recipes, self._codes = pickled([job.recipe for job in jobs]), [job.own_code for job in jobs]
        self._release, self._versions = importlib.metadata.version("batchq"), tracing_versions()

    def setup(self, worker: Any) -> None:
        self.stop, self._lock, self._threads = threading.Event(), threading.Lock(), worker.state.nthreads
        self._unpacked: list[Any] = []
        self._stations: dict[int, Station] = {}

    def teardown(self, worker: Any) -> None:
        self.stop.set()

    def station(self, index: int, share: int) -> tuple[Station, Any]:
        """A job's station on this worker, and its device."""
        device = devices.workers(self._device, 1)[0]
        with self._lock, jax.enable_x64(True):
            if index not in self._stations:
                self._stations[index] = Station(self._job(index), self._engine, device, share, self._threads)
        return self._stations[index], device

    def _job(self, index: int) -> Job:
        if importlib.metadata.version("batchq") != self._release:
            raise BatchqError(
                f"a worker has {tracing_versions()}, and this machine {self._versions}: install one batchq on both"
            )
        try:
            self._unpacked = self._unpacked or pickle.loads(self._recipes)
            job = Job(*self._unpacked[index])
        except (ImportError, AttributeError, OSError) as error:
            raise BatchqError(
                f"a worker cannot load the world or learner: {error}. Provide that there, or import or read it at "
                "the top of your file, so that it travels with your code"
            ) from None
        if job.own_code != self._codes[index]:
            raise BatchqError(
                "a worker traces other code for this experiment than this machine does, so their runs must not mix. "
                f"It has {tracing_versions()}, and this machine {self._versions}. If those agree, restart the workers, "
                "and try the world with `batchq check`"
            )
        return job


def _abandoned(dask_scheduler: Any) -> list[str]:
    """The parcels of clients that were killed."""
    ours = [name for name in dask_scheduler.worker_plugins if name.startswith("batchq/")]
    return [name for name in ours if name.split("/")[1] not in dask_scheduler.clients]


def _place(name: str, index: int, share: int) -> Placement:
    parcel: Any = distributed.get_worker().plugins[name]
    return parcel.station(index, share)[0].placement  # type: ignore[no-any-return]


def _stretch(name: str, index: int, share: int, block: Block, size: int, seconds: float) -> Stretch | None:
    parcel: Any = distributed.get_worker().plugins.get(name)
    if parcel is None:  # the sweep was stopped
        return None
    station, device = parcel.station(index, share)
    return station.run(block, size, device, seconds, lambda _: parcel.stop.is_set())  # type: ignore[no-any-return]


class Cluster(Executor):
    remote = True

    def __init__(self, client: Any, engine: str, device: Any) -> None:
        if not isinstance(device, str):
            raise BatchqError(f"with an executor, each worker finds its device by name, such as 'gpu'; got {device!r}")
        if client.asynchronous or client.status != "running":
            raise BatchqError("executor must be a Dask client that is connected, and not asynchronous")
        self._client, self._engine, self._device = client, engine, device
        self._name, self._open, self._tasks = "", False, itertools.count()
        self._slots, self._counted = 0, -math.inf
        self._has_workers: bool | None = None
        self._indices: dict[Job, int] = {}
        self._shares: dict[Job, int] = {}
        self._futures: set[Any] = set()

    @property
    def slots(self) -> int:
        if not self._slots or time.monotonic() > self._counted + 1:
            self._count_slots()
        return max(1, self._slots)

    def _count_slots(self) -> None:
        """With no workers the sweep waits, since a queue may start their jobs again."""
        with _explained():
            self._slots, self._counted = sum(self._client.nthreads().values()), time.monotonic()
        if not self._slots and self._has_workers is None:
            log.warning("The cluster has no workers yet: waiting for the first.")
        elif not self._slots and self._has_workers:
            log.warning("All of the cluster's workers are gone: waiting for new ones. Start some, or stop the sweep.")
        self._has_workers = bool(self._slots)

    def open(self, jobs: list[Job]) -> None:
        self._recall()
        parcel = Parcel(jobs, self._engine, self._device, self._client.id)
        self._indices = {job: index for index, job in enumerate(jobs)}
        self._name, self._open = parcel.name, True
        with _explained():
            try:
                self._client.register_plugin(parcel)
            except ImportError as error:
                raise BatchqError(f"install batchq on the scheduler and every worker: {error}") from None
            for name in self._client.run_on_scheduler(_abandoned):
                with contextlib.suppress(ValueError):  # another sweep was quicker
                    self._client.unregister_worker_plugin(name)

    def place(self, job: Job, runs: int) -> Placement:
        self._shares[job] = math.ceil(runs / self.slots)
        return self.result(self._submit(_place, job))  # type: ignore[return-value]

    def submit(self, task: Task, seconds: float, report: Callable[[Status], None]) -> Any:
        return self._submit(_stretch, task.job, task.block, task.size, seconds)

    def _submit(self, function: Callable, job: Job, *arguments: Any) -> Any:
        key = f"batchq{function.__name__}-{self._name[-16:]}{next(self._tasks):08x}"
        with _explained(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # a block's state: nothing else could restore it
            future = self._client.submit(
                function, self._name, self._indices[job], self._shares[job], *arguments, key=key
            )
        self._futures.add(future)
        return future

    def result(self, future: Any) -> Stretch:
        with _explained():
            while not future.done():
                with contextlib.suppress(TimeoutError):
                    distributed.wait(future, timeout=1)
                self._count_slots()
            stretch: Stretch = future.result()
        self._futures.discard(future)
        future.release()
        return stretch

    def pause(self, futures: Collection[Any]) -> list[Stretch]:
        self._recall()
        deadline, stretches = time.monotonic() + PAUSE_SECONDS, []
        for future in self._futures.intersection(futures):
            with contextlib.suppress(Exception):  # its worker may have been stopped too
                stretches.append(future.result(timeout=max(0.01, deadline - time.monotonic())))
        return list(filter(None, stretches))

    def close(self) -> None:
        self._recall()
        with contextlib.suppress(Exception):
            self._client.cancel(list(self._futures))

    def _recall(self) -> None:
        """Without the parcel, workers pause their blocks."""
        if self._open:
            self._open = False
            with contextlib.suppress(Exception):  # the scheduler may be gone, which has been raised already
                self._client.unregister_worker_plugin(self._name)


@contextlib.contextmanager
def _explained() -> Any:
    try:
        yield
    except distributed.KilledWorker as error:
        raise BatchqError(
            f"{error.allowed_failures + 1} workers died on one block, the last at {error.last_worker.address}. "
            "See their logs: they may lack memory"
        ) from None
    except (CancelledError, OSError, distributed.client.ClosedClientError) as error:
        raise BatchqError(f"the cluster was lost: {error}") from None
