"""The benchmark's workloads as batchq sweeps with default settings.

Run:  python ours.py ENGINE WORKLOAD RUNS STEPS
Prints steps per second with compilation excluded, the mean reward, and the seconds spent compiling.
"""

import gc
import statistics
import sys
import time
import warnings

import batchq as bq
from batchq.learners import ExpectedSarsa, QLearning
from batchq.worlds import Cliff, MemoryTrack, Track

WORKLOADS = {
    "track": (Track(), ExpectedSarsa(alpha=0.015)),
    "memory": (MemoryTrack(), ExpectedSarsa(alpha=0.015)),
    "long": (Track(size=500), ExpectedSarsa(alpha=0.015)),
    "cliff": (Cliff(), QLearning(alpha=0.1, gamma=1)),
    "taxi": (None, QLearning(alpha=0.1)),
    "decay": (Track(), QLearning(alpha=bq.schedules.VisitDecay(power=0.8))),
}
warnings.simplefilter("ignore", bq.RunWarning)  # the cliff's runs are meant to meet their cap on steps


def timed(engine, workload, runs, steps, **options):
    (world, learner), budget = WORKLOADS[workload], {"steps": steps}
    world = world or bq.worlds.from_gymnasium("Taxi-v4")
    if workload == "cliff":
        budget = {"episodes": steps // 20} if steps > 1 else {"episodes": 1, "steps": 1}
    gc.collect()  # or a pause of a tenth of a second falls into some timings and not others
    began = time.perf_counter()
    result = bq.sweep(world, learner, seeds=runs, engine=engine, progress=False, **budget, **options)
    return time.perf_counter() - began, result


def measure(engine, workload, runs, steps, **options):
    # Every sweep compiles afresh, so one of a single step measures that. The first also pays for imports.
    compiling = statistics.median([timed(engine, workload, runs, 1, **options)[0] for _ in range(4)][1:])
    seconds, result = timed(engine, workload, runs, steps, **options)
    return int(result.steps_run.sum()) / (seconds - compiling), float(result.mean_reward.mean()), compiling


if __name__ == "__main__":
    print("{:.0f} {:.4f} {:.2f}".format(*measure(*sys.argv[1:3], *map(int, sys.argv[3:]))))
