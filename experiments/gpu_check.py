"""Does batchq work on this machine's GPU, and how fast? Without a GPU, the checks that need none.

Run:  python experiments/gpu_check.py
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the baselines need the GPU's RAM too

import jax
import numpy as np
import xarray as xr
from benchmark import ours
from simulated_gpu import FakeGpu, simulated

import batchq as bq
from batchq.cli.catalogue import built_in
from batchq.engines.base import BlockState, Job, Unsupported
from batchq.engines.fused import cuda
from batchq.engines.fused.advance import lower_loop
from batchq.engines.fused.engine import loop_of, plan_suits_a_kernel
from batchq.engines.scan import UnrolledScan
from batchq.learners import ExpectedSarsa, ModelBased, QLearning, Sarsa
from batchq.step.program import PER_RUN, Limit, trace_program
from batchq.step.step import Rules
from batchq.step.windows import Window
from batchq.worlds import Cliff, MemoryTrack, Track, Trap

BENCHMARK = Path(__file__).parent / "benchmark"
SEEDS = 101  # no multiple of anything
CASES = {
    "memory track": (MemoryTrack(), ExpectedSarsa(alpha=[0.1, 0.9]), {"steps": 2000, "windows": 7}),
    "long track, 1/n^0.8": (Track(size=200), QLearning(alpha=bq.schedules.VisitDecay(power=0.8)), {"steps": 2000}),
    "cliff, in episodes": (Cliff(), Sarsa(gamma=1), {"episodes": 10, "record": ["visits"], "dtype": "float32"}),
    "trap, model-based": (Trap(), ModelBased(replan_every=50), {"steps": 200, "windows": 3}),
}
RUNS = (4096, 32_768, 262_144, 1_048_576)
SECONDS_FOR_SPEEDS = 300


def run(case, engine, device="cpu"):
    world, learner, options = CASES[case]
    return bq.sweep(world, learner, seeds=SEEDS, engine=engine, device=device, threads=1, progress=False, **options)


def agreement(result, expected):
    """Bit for bit, or else how many standard errors apart the mean rewards are."""
    if result.equals(expected):
        return "the same bits"
    ours, theirs = xr.align(result.mean_reward, expected.mean_reward)
    error = np.sqrt((ours.var("seed") + theirs.var("seed")) / SEEDS)
    distance = float((abs((ours - theirs).mean("seed")) / error).max())
    return f"{'within' if distance < 4 else 'WRONG by'} {distance:.1f} standard errors"


def built_ins():
    pairs = [(world(), ExpectedSarsa()) for world in built_in(bq.World).values()]
    return pairs + [(Trap(), learner()) for learner in built_in(bq.Learner).values()]


def ptx_of(world, learner, with_plans=True):
    with jax.enable_x64(True):
        program = trace_program(world, learner, Rules(np.float64))
        plans = with_plans and plan_suits_a_kernel(program)
        loop = loop_of(program, lockstep=not program.can_terminate, plans=plans)
        return cuda.ptx(*lower_loop(loop, cuda.TARGET))


def find_ptxas():
    package = importlib.util.find_spec("nvidia")
    from_pip = (
        path
        for root in (package.submodule_search_locations if package else ())
        for path in Path(root).glob("*/bin/ptxas")
    )
    return next(from_pip, None) or shutil.which("ptxas")


def assemble(ptx, architecture):
    """The registers that a thread needs, and the bytes that it spills."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [find_ptxas(), "-v", f"-arch={architecture}", "kernel.ptx"]
        printed = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    return tuple(
        int(re.search(pattern, printed)[1]) for pattern in (r"Used (\d+) registers", r"(\d+) bytes spill stores")
    )


def scan_for_cuda(world, learner):
    """The scan engine's program for a GPU, as StableHLO."""
    with jax.enable_x64(True):
        program = trace_program(world, learner, Rules(np.float64))
        inputs = program.inputs._replace(
            key=(np.zeros(8, "uint32"),) * 2, numbers=tuple(np.full(8, x) for x in program.inputs.numbers)
        )
        block = jax.eval_shape(jax.vmap(program.begin, (PER_RUN,)), inputs)
        state = BlockState(block, Window(*[block.time] * 4), {"reward": np.zeros((8, 1))})
        job = Job(program, True, np.array([100, 2**50]), 100, runs_a_thread=8, min_steps=100, cells=1, swept=())
        traced = jax.jit(UnrolledScan(job, FakeGpu()).one_call).trace(
            inputs, state, Limit(block.time, block.time), (job.ends, np.int64(100))
        )
        return traced.lower(lowering_platforms=("cuda",)).as_text()


def check_without_a_gpu():
    passed = True
    print("The GPU engines' code, run on the host, against the scan engine:")
    for case in CASES:
        expected = run(case, "scan")
        with simulated():
            agreements = {engine: agreement(run(case, engine), expected) for engine in ("scan", "fused")}
        passed &= set(agreements.values()) == {"the same bits"}
        print(f"  {case:22} {agreements}")
    for world, learner in built_ins()[::7]:
        scan_for_cuda(world, learner)
    print("The scan engine lowers for CUDA.")

    if not find_ptxas():
        print("NOT CHECKED: that the PTX assembles. That needs ptxas: pip install nvidia-cuda-nvcc")
        return passed
    print(f"{'PTX of':36} registers and spilt bytes for sm_80, sm_90")
    for world, learner in built_ins():
        try:
            ptx = ptx_of(world, learner)
            outcome = "  ".join(str(assemble(ptx, architecture)) for architecture in ("sm_80", "sm_90"))
        except Unsupported:
            outcome = "does not lower"
        print(f"  {type(world).__name__ + ', ' + type(learner).__name__:34} {outcome}")
    return passed


def check_on_the_gpu():
    passed = True
    print("Each engine on the GPU, against the CPU:")
    for case in CASES:
        expected = run(case, "scan")
        scan, fused = (agreement(run(case, engine, "gpu:0"), expected) for engine in ("scan", "fused"))
        passed &= fused == "the same bits" and "WRONG" not in scan
        print(f"  {case:22} scan: {scan:28} fused: {fused}")
    return passed


def speeds():
    def printed(*command):
        return float(subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout.split()[0])

    def batchq(engine, steps):
        return lambda runs: ours.measure_workload(engine, "track", "1", runs, steps(runs), device="gpu:0")[0]

    with tempfile.TemporaryDirectory() as folder:
        contenders = {
            "batchq fused": batchq("fused", lambda runs: max(50_000, min(2_000_000, 5 * 10**10 // runs))),
            "batchq scan": batchq("scan", lambda runs: max(6400, min(100_000, 5 * 10**9 // runs))),
            "tutorial JAX": lambda runs: printed(sys.executable, BENCHMARK / "loops.py", "jax", 10, 0, runs, 500),
        }
        if shutil.which("nvcc"):
            subprocess.run(["nvcc", "-O3", "-arch=native", BENCHMARK / "loops.cu", "-o", f"{folder}/loops"], check=True)
            contenders["hand-written"] = lambda runs: printed(f"{folder}/loops", runs, 100_000)
        else:
            print("NOT MEASURED: the hand-written kernel. That needs nvcc.")
        print(f"\nBillions of steps a second on the track\n{'runs':>9}", *(f"{name:>13}" for name in contenders))
        deadline = time.monotonic() + SECONDS_FOR_SPEEDS
        for runs in RUNS:
            rates = (
                f"{measure(runs) / 1e9:13.3f}" if time.monotonic() < deadline else "  out of time"
                for measure in contenders.values()
            )
            print(f"{runs:9}", *rates)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    if jax.default_backend() == "gpu":
        print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}")
        passed = check_on_the_gpu()
        if passed:
            speeds()
    else:
        passed = check_without_a_gpu()
        print(
            "NOT CHECKED, because JAX finds no GPU: the launch on a real driver, the results on a GPU, and any speed."
        )
    sys.exit(0 if passed else "A check failed.")
