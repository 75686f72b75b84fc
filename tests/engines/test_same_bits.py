"""A run is a function of its seed and its own parameters."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import batchq as bq
from batchq.learners import ExpectedSarsa, QLearning
from batchq.worlds import Cliff, MemoryTrack

CASES = {"steps": (MemoryTrack(), {"steps": 3000}), "episodes": (Cliff(), {"episodes": 30})}


def totals(result):
    return result.drop_dims(["step", "episode"], errors="ignore").reset_coords(drop=True)


@functools.cache
def alone(case):
    world, budget = CASES[case]
    return totals(bq.sweep(world, ExpectedSarsa(alpha=0.3), seeds=[17], engine="scan", **budget))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("threads", "windows"), [(1, [1, 2, 19]), (2, 13)])
def test_in_any_grid_with_any_windows_and_threads(case, threads, windows):
    world, budget = CASES[case]
    learner = ExpectedSarsa(alpha=[0.1, 0.3, 0.9], epsilon=[0.1, 0.2])
    grid = bq.sweep(world, learner, seeds=201, threads=threads, windows=windows, engine="scan", **budget)
    xr.testing.assert_equal(totals(grid.sel(alpha=0.3, epsilon=0.1, seed=[17])), alone(case))


class Mixer(bq.World):
    """Wide sums and matrix products, which XLA would order by the size of the block."""

    n_states, n_actions = 2, 70

    def start(self, chance):
        return 0

    def step(self, state, action, chance):
        x = chance.uniform(9)
        return bq.Step(1 - state, (jnp.outer(x, x + action) @ x).sum() + chance.normal(100).mean())


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.slow
def test_with_wide_arithmetic(dtype):
    one, many = (bq.sweep(Mixer(), ExpectedSarsa(), seeds=n, steps=200, dtype=dtype, engine="scan") for n in (1, 75))
    assert many.q.dtype == dtype and many.mean_reward.dtype == np.float64
    xr.testing.assert_equal(one, many.sel(seed=[0]))


def test_cells_are_paired_by_seed():
    result = bq.sweep(bq.worlds.Track(), QLearning(alpha=[0.1, 0.9], epsilon=1), seeds=4, steps=100)
    np.testing.assert_array_equal(result.reward[0], result.reward[1])
    assert not np.array_equal(result.q[0], result.q[1])


@pytest.mark.parametrize("size", [10, 70])  # solved as dense matrices, and as sparse ones
@pytest.mark.slow
def test_exact_curves_too(size):
    run = functools.partial(bq.sweep, bq.worlds.Track(size=size), QLearning(), steps=900, windows=9, record=["regret"])
    xr.testing.assert_equal(run(seeds=30).sel(seed=[17]), run(seeds=[17]))
