"""What long and large sweeps cost: saving, a million runs, and Dask. Needs Linux or macOS, and the dask extra.

Run:  python experiments/benchmark/large.py [million] [saving] [dask] [blocks]

Sweeps are of Neal's track. Rounds are interleaved, and the median counts.
"""

import contextlib
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import psutil

import batchq as bq
from batchq.engines.fused.engine import FusedOnCpu
from batchq.engines.limits import cores
from batchq.store.file_store import FileStore

NEAL = Path(__file__).resolve().parents[1] / "neal_track.toml"
ROUNDS = 3


def command(*arguments):
    """The seconds and the peak MiB of `batchq sweep`, from the shell, with its summary."""
    began = time.perf_counter()
    line = [sys.executable, "-m", "batchq", "sweep", *map(str, arguments)]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {line}")
    seconds = time.perf_counter() - began
    for result in Path().glob("*.nc"):
        result.unlink()
    return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def compare(lines):
    taken = [[command(*line) for line in lines.values()] for _ in range(ROUNDS)]
    for name, measures in zip(lines, zip(*taken, strict=True), strict=True):
        seconds, peaks = zip(*measures, strict=True)
        spread = f"{min(seconds):.1f} to {max(seconds):.1f}"
        print(f"{name:44} {statistics.median(seconds):6.1f} s ({spread}), {max(peaks):5.0f} MiB")


def saving():
    """The difference between two timings would drown in their noise, so this times the saving itself.

    It counts the time before and after the blocks are computed, and the processor time of saving them meanwhile.
    """
    cases = {
        "14,400 runs of 500,000 steps": (10, 14_400, 500_000),
        "4,096 runs of 10,000,000 steps": (10, 4096, 10**7),
        "the same with tables of 500 x 3": (500, 4096, 10**7),
        "1,000,000 runs of 100,000 steps": (10, 10**6, 100_000),
        "1,000,000 runs of 20,000 steps": (10, 10**6, 20_000),
    }
    spent = []

    def timed(function, clock=time.perf_counter):
        def call(*arguments):
            began = clock()
            result = function(*arguments)
            spent.append(clock() - began)
            return result

        return call

    saving = {name: timed(getattr(FileStore, name)) for name in ("start", "finish")}
    saving["put"] = timed(FileStore.put, clock=time.thread_time)
    learner = bq.learners.ExpectedSarsa()
    bq.sweep(bq.worlds.Track(), learner, seeds=1, steps=1, out="a.nc")  # for the imports
    with mock.patch.multiple(FileStore, **saving):
        for name, (size, seeds, steps) in cases.items():
            spent.clear()
            Path("a.nc").unlink()
            began = time.perf_counter()
            bq.sweep(bq.worlds.Track(size=size), learner, seeds=seeds, steps=steps, out="a.nc").close()
            total = time.perf_counter() - began
            print(f"{name:44} {total:6.1f} s, of which saving {sum(spent):.2f} s, {sum(spent) / total:.1%}")
    Path("a.nc").unlink()


def million():
    track = "track", "--learner", "expected-sarsa", "--steps", 20_000, "--out", "a.nc"
    compare({f"{runs:,} runs of 20,000 steps": (*track, "--seeds", runs) for runs in (10**5, 10**6)})
    compare({f"neal_track.toml, {seeds:,} seeds": (NEAL, "--seeds", seeds) for seeds in (400, 4000)})


@contextlib.contextmanager
def cluster():
    """A scheduler and a worker for each core, each a process of its own, on loopback."""
    from distributed import Client

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address, quiet = f"tcp://127.0.0.1:{port}", {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    dask, local = (
        [sys.executable, "-m", "dask"],
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    processes = [
        subprocess.Popen([*dask, "scheduler", "--port", str(port), *local], **quiet),
        subprocess.Popen([*dask, "worker", address, "--nworkers", str(cores()), "--nthreads", "1", *local], **quiet),
    ]
    try:
        with Client(address) as client:
            client.wait_for_workers(cores())
            yield client, psutil.Process(processes[0].pid)
    finally:
        for process in reversed(processes):
            process.terminate()
            process.wait()


def dask():
    with cluster() as (client, _):
        line = NEAL, "--steps", 3_500_000
        compare({"threads": line, "Dask": (*line, "--scheduler", client.scheduler.address)})


def blocks():
    """Processor time for a thousand more blocks, whose runs are short."""

    def seconds(count):
        before = [sum(process.cpu_times()[:2]) for process in (scheduler, psutil.Process())]
        options = {"seeds": count * runs, "steps": 100, "executor": client, "out": "a.nc"}
        with mock.patch("batchq.sweeps.dask.LARGE_ENOUGH_STEPS", runs * 100):
            bq.sweep(bq.worlds.Track(), bq.learners.ExpectedSarsa(), **options).close()
        after = [sum(process.cpu_times()[:2]) for process in (scheduler, psutil.Process())]
        Path("a.nc").unlink()
        return [b - a for a, b in zip(before, after, strict=True)]

    with cluster() as (client, scheduler):
        for runs in (256, FusedOnCpu.largest_block):
            _, few, many = map(seconds, (4, 100, 1100))
            print(f"a block of {runs:5} runs: scheduler {many[0] - few[0]:.1f} ms, client {many[1] - few[1]:.1f} ms")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (million, saving, dask, blocks)}  # a child's peak starts at ours
    if unknown := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"unknown part {unknown.pop()}: choose from {', '.join(parts)}")
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory(dir=".") as folder, contextlib.chdir(folder):
        for name in (name for name in parts if name in (sys.argv[1:] or parts)):
            parts[name]()
