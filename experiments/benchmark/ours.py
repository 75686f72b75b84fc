"""The work of loops.c as a batchq sweep with default settings.

Run:  python ours.py ENGINE POSITIONS MEMORY RUNS STEPS
Prints steps per second with compilation excluded, the mean reward, and the seconds spent compiling.
"""

import sys
import time

import batchq as bq


def timed(engine, positions, memory, runs, steps):
    world = (bq.worlds.MemoryTrack if memory else bq.worlds.Track)(size=positions)
    learner = bq.learners.ExpectedSarsa(alpha=0.015, epsilon=0.1, gamma=0.95)
    began = time.perf_counter()
    result = bq.sweep(world, learner, seeds=runs, steps=steps, engine=engine, progress=False)
    return time.perf_counter() - began, float(result.mean_reward.mean())


if __name__ == "__main__":
    engine, (positions, memory, runs, steps) = sys.argv[1], map(int, sys.argv[2:])
    # Every sweep compiles afresh, so one of a single step measures that. The first also pays for imports.
    compiling = min(timed(engine, positions, memory, runs, 1)[0] for _ in range(3))
    seconds, reward = timed(engine, positions, memory, runs, steps)
    print(f"{runs * steps / (seconds - compiling):.0f} {reward:.4f} {compiling:.2f}")
