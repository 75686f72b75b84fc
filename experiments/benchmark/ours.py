"""The benchmark's tracks as batchq sweeps with default settings.

Run:  python ours.py ENGINE WORKLOAD GRID RUNS STEPS
Prints steps per second, the mean reward, and the seconds spent compiling.
"""

import gc
import math
import os
import sys
import tempfile
import time
import warnings
from unittest import mock

import numpy as np

import batchq as bq
from batchq.engines.fused import cpu
from batchq.learners import ExpectedSarsa, QLearning
from batchq.worlds import Cliff, MemoryTrack, Track

WORKLOADS = {
    "track": (Track(), ExpectedSarsa(alpha=0.015)),
    "memory": (MemoryTrack(), ExpectedSarsa(alpha=0.015)),
    "long": (Track(size=500), ExpectedSarsa(alpha=0.015)),
    "cliff": (Cliff(), QLearning(alpha=0.1, gamma=1)),
    "decay": (Track(), QLearning(alpha=bq.schedules.VisitDecay(power=0.8))),
}
AXES = {"alpha": (0.01, 0.02), "epsilon": (0.05, 0.15), "gamma": (0.93, 0.97), "slip": (0.03, 0.07)}
warnings.simplefilter("ignore", bq.RunWarning)

if os.environ.get("BENCHMARK_AVX2"):
    host = cpu.Machine.host()
    cpu.Machine.host = lambda: host._replace(features=host.features.replace("+avx512", "-avx512"))


def measure(world, learner, **options):
    """The quicker of two whole sweeps. One before them has an empty cache, and takes longer by its compiling."""
    seconds = []
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, BATCHQ_CACHE_DIR=folder):
        bq.sweep(Track(size=2), QLearning(), seeds=1, steps=1, progress=False)  # which pays for the imports
        for _ in range(3):
            result = None
            gc.collect()  # or a pause of a tenth of a second falls into some timings and not others
            began = time.perf_counter()
            result = bq.sweep(world, learner, progress=False, **options)
            seconds.append(time.perf_counter() - began)
    first, best = seconds[0], min(seconds[1:])
    return int(result.steps_run.sum()) / best, float(result.mean_reward.mean()), max(0, first - best)


def measure_workload(engine, workload, grid, runs, steps, **options):
    """`grid` gives the lengths of the `AXES`, as "4x4" or "1x1x1x20". The runs are shared out among its cells."""
    (world, learner), lengths = WORKLOADS[workload], list(map(int, grid.split("x")))
    axes = {name: np.linspace(*AXES[name], n).tolist() for name, n in zip(AXES, lengths, strict=False) if n > 1}
    if "slip" in axes:
        world = world.replace(slip=axes.pop("slip"))
    budget = {"episodes": steps // 20} if workload == "cliff" else {"steps": steps}
    seeds = round(runs / math.prod(lengths))
    return measure(world, learner.replace(**axes), seeds=seeds, engine=engine, **budget, **options)


if __name__ == "__main__":
    print("{:.0f} {:.4f} {:.2f}".format(*measure_workload(*sys.argv[1:4], *map(int, sys.argv[4:]))))
