"""batchq beside the loops that its users would write, in one go. Needs Linux or macOS, numba and gcc.

Run:  python experiments/benchmark [--rounds 3] [--scaling]

Every contender runs in a process of its own, on all cores. Rounds are interleaved, and the median counts.
"""

import argparse
import importlib.metadata
import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
WORKLOADS = {
    "track": "track, 10 x 3",
    "memory": "memory track, 20 x 6",
    "long": "track, 500 x 3",
    "cliff": "cliff, in episodes",
    "taxi": "Taxi, 500 x 6",
    "decay": "track, 1/n^0.8",
}
TRACKS = {"track": (10, 0), "memory": (10, 1), "long": (500, 0)}  # as loops.c and loops.py take them
ENGINES = ["scan", "fused"]
RATIOS = ["numba", "plain C", "hand-vectorised C"]
TUTORIAL_STEPS = 5000  # it holds a key for every step of every run, and is too slow for more
NUMBA_STEPS = 100_000


class Measure(NamedTuple):
    rate: float
    reward: float
    compiling: float
    megabytes: float


def measure(command, compiling=0.0):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        printed = [float(word) for word in process.stdout.read().split()]
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    rate, reward, compiling = [*printed, compiling][:3]
    return Measure(rate, reward, compiling, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def contenders(workload, asked, folder):
    """Each contender's name, and a function that measures it once. One that is not installed is left out."""
    runs, steps, found = asked.runs, asked.steps, {}

    def python(script, *arguments, interpreter=sys.executable):
        return lambda: measure([interpreter, HERE / script, *arguments])

    def c(source, *arguments, flags=()):
        binary, began = Path(folder, source).with_suffix(""), time.perf_counter()
        subprocess.run(
            ["gcc", "-O3", "-march=native", "-fopenmp", *flags, HERE / source, "-o", binary, "-lm"], check=True
        )
        compiling = time.perf_counter() - began
        return lambda: measure([binary, *arguments, runs, steps], compiling)

    if workload == "cliff" and importlib.util.find_spec("gymnasium"):
        found["Gymnasium loop"] = python("libraries.py", "gymnasium", steps)
    if workload == "cliff" and asked.mushroom:
        found["MushroomRL"] = python("libraries.py", "mushroom", steps, interpreter=asked.mushroom)
    if track := TRACKS.get(workload):
        found["tutorial JAX"] = python("loops.py", "jax", *track, runs, min(steps, TUTORIAL_STEPS))
        if importlib.util.find_spec("numba"):
            found["numba"] = python("loops.py", "numba", *track, runs, min(steps, NUMBA_STEPS))
        if shutil.which("gcc"):
            flags = f"-DPOSITIONS={track[0]}", f"-DMEMORY={track[1]}"
            found["plain C"], found["hand-vectorised C"] = (c("loops.c", x, flags=flags) for x in ("plain", "lanes"))
    elif workload == "taxi":
        found["numba"] = python("taxi.py", runs, min(steps, NUMBA_STEPS))
    elif shutil.which("gcc"):
        found["plain C"] = c("more.c", workload)
    return found | {f"batchq {engine}": python("ours.py", engine, workload, runs, steps) for engine in ENGINES}


def compare(asked):
    for workload in asked.workloads:
        title = WORKLOADS[workload]
        with tempfile.TemporaryDirectory() as folder:
            entrants = contenders(workload, asked, folder)
            taken = [{name: once() for name, once in entrants.items()} for _ in range(asked.rounds)]
        medians = {
            name: Measure(*map(statistics.median, zip(*(one[name] for one in taken), strict=True))) for name in entrants
        }
        ratios = [name for name in RATIOS if name in medians]
        heading = "".join(f"  x {name}" for name in ratios)
        print(f"\n{title:22} M steps/s{heading}  compile s  peak MB  mean reward")
        for name, m in medians.items():
            times = "".join(f"{m.rate / medians[other].rate:{len(other) + 4}.2f}" for other in ratios)
            print(f"{name:22} {m.rate / 1e6:9.2f}{times} {m.compiling:10.2f} {m.megabytes:8.0f} {m.reward:12.4f}")
        for name in sorted(set(RATIOS) - set(ratios)) if workload in TRACKS else ():
            print(f"{name:22} not run: it needs {'numba' if name == 'numba' else 'gcc'}")


def scaling(runs, steps):
    print(f"\n{'engine':7} {'runs':>7} {'steps':>10} {'seconds':>8} {'x time':>7} {'peak MB':>8}")
    for engine in ENGINES:
        first = None
        for n, length in ((runs, steps), (10 * runs, steps), (runs, 10 * steps)):
            m = measure([sys.executable, HERE / "ours.py", engine, "track", n, length])
            seconds = n * length / m.rate
            first = first or seconds
            print(f"{engine:7} {n:7} {length:10} {seconds:8.1f} {seconds / first:7.1f} {m.megabytes:8.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=4096, help="a multiple of 16")
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--mushroom", metavar="PYTHON", help="the interpreter of an environment that has MushroomRL")
    parser.add_argument("--scaling", action="store_true", help="time ten times the runs, and ten times the steps")
    asked = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{asked.runs} runs of {asked.steps} steps, {os.cpu_count()} cores, JAX {importlib.metadata.version('jax')}")
    if asked.scaling:
        scaling(asked.runs, asked.steps)
    else:
        compare(asked)
