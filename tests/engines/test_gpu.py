"""The GPU engines. All but the last test run without a GPU."""

import os
import re
import subprocess
import sys

import gpu_check
import jax
import pytest
import xarray as xr
from examples import Shop, name
from simulated_gpu import simulated
from test_fused import Barren, Bazaar

import batchq as bq
from batchq.learners import ExpectedSarsa, QLearning

HAS_GPU = jax.default_backend() == "gpu"


@pytest.mark.parametrize("case", gpu_check.CASES)
@pytest.mark.slow
def test_the_one_lane_kernel_and_its_launch_code_equal_the_cpu_on_the_host(case):
    expected = gpu_check.run(case, "fused")
    with simulated() as driver:
        xr.testing.assert_equal(gpu_check.run(case, "fused"), expected)
    assert driver.launches > 0


def test_a_gpu_s_kernel_flushes_tiny_values_as_the_cpu_does():
    def run():
        learner = QLearning(alpha=0.9, gamma=0.1, initial_q=1)
        return bq.sweep(Barren(), learner, seeds=2, steps=1000, engine="fused", device="cpu", threads=1)

    with simulated():
        result = run()
    assert (result.q[:, 0] < 1e-300).all()
    xr.testing.assert_equal(result, run())


@pytest.mark.parametrize("budget", [{"steps": 150, "windows": [3, 140]}, {"episodes": 20}])
@pytest.mark.slow
def test_auto_is_the_unrolled_scan_on_a_gpu_and_equals_the_cpu(budget):
    def run():
        return bq.sweep(Shop(), ExpectedSarsa(), seeds=9, device="cpu", threads=1, **budget)

    with simulated():
        result = run()
    assert result.engine == "scan" and "real GPU" in result.engine_reason
    xr.testing.assert_equal(result, run())


def test_the_scan_engine_lowers_for_cuda_with_a_fixed_trip_count_and_no_tf32():
    class Wide(Shop):
        def step(self, state, action, chance):
            x = chance.uniform((70, 70)).astype("float32")
            return bq.Step(state, (x @ x)[0, 0])

    code = gpu_check.scan_for_cuda(Wide(), QLearning())
    assert code.count("stablehlo.while") == 1 and "custom_call" not in code
    assert all("HIGHEST" in line for line in code.splitlines() if "dot_general" in line) and "dot_general" in code


@pytest.mark.skipif(not gpu_check.find_ptxas(), reason="ptxas is not installed")
@pytest.mark.parametrize(
    ("world", "learner"),
    [*gpu_check.built_ins(), (Bazaar(), ExpectedSarsa())],
    ids=name,
)
@pytest.mark.slow
def test_the_ptx_assembles_and_rounds_every_operation(world, learner):
    most_spilt = {False: 0, True: 128} if learner.replan_every else {False: 0}  # a plan may move a few registers out
    for with_plans, most in most_spilt.items():
        ptx = gpu_check.ptx_of(world, learner, with_plans)
        assert not re.search(r"\b(fma|mad)\.\S*f\d\d|\b(add|sub|mul)\.f\d\d|approx|\.extern", ptx)
        for architecture in ("sm_80", "sm_90"):
            registers, spilt = gpu_check.assemble(ptx, architecture)
            print(architecture, registers, "registers,", spilt, "bytes spilt")
            assert spilt <= most


@pytest.mark.slow
def test_several_devices_share_the_blocks():
    script = """if True:
        import threading, jax, batchq as bq
        from batchq.sweeps.running import RunningBlock
        used, together, advance = set(), threading.Barrier(3, timeout=60), RunningBlock.advance
        def advance_and_record(block):
            advance(block)
            if not block._state.run.memory.q.devices() <= used:
                used.update(block._state.run.memory.q.devices())
                together.wait()
        def run(**options):
            return bq.sweep(bq.worlds.Track(), bq.learners.Sarsa(), seeds=4000, steps=50, **options)
        alone, RunningBlock.advance = run(device="cpu"), advance_and_record
        print(run(device=jax.devices("cpu")[1:], engine="scan").equals(alone), sorted(device.id for device in used))
    """
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    printed = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert printed.stdout.strip() == "True [1, 2, 3]", printed.stderr


@pytest.mark.skipif(HAS_GPU, reason="this machine has a GPU")
def test_asking_for_a_gpu_that_is_not_there():
    with pytest.raises(bq.BatchqError, match=r"device='gpu', but JAX finds no GPU.*\[cuda\]"):
        bq.sweep(Shop(), QLearning(), steps=1, device="gpu")


@pytest.mark.skipif(not HAS_GPU, reason="JAX finds no GPU")
def test_both_engines_on_a_real_gpu():
    assert gpu_check.check_on_the_gpu()
