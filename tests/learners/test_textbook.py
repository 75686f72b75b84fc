"""What the textbook's learners and worlds are known for: orderings, distributions and exact values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import Conveyor, sampler, within
from numpy.testing import assert_allclose

import batchq as bq
from batchq.learners import PSRL, RMax, Situation
from batchq.worlds import Chain, DeepSea, DynaMaze, RiverSwim, Windy


def test_where_every_step_costs_r_max_expects_to_terminate():
    assert_allclose(bq.rollout(Conveyor(), RMax(gamma=0.5, r_max=-1, replan_every=1), 0, 1).q, -1)


@pytest.mark.slow
def test_the_posterior_of_a_reward(x64):
    q = bq.sweep(Conveyor(), PSRL(gamma=0, replan_every=9, reward_scale=2), seeds=4000, steps=9).q.sel(state=2)
    assert within(q.mean(), 3 * 3 / 4, 1 / 4000**0.5) and within(q.std(), 1, 1 / 8000**0.5)


def test_how_often_boltzmann_takes_each_action():
    here = Situation(0, jnp.array([1, 1, 1, 0], bool), 0, jnp.log(jnp.array([1.0, 4, 9, 99])))
    actions = jax.vmap(lambda time: bq.Boltzmann(2).choose(here, sampler(0, time)))(jnp.arange(6000))
    p = np.array([1, 2, 3, 0]) / 6
    assert within(np.bincount(actions, minlength=4) / 6000, p, np.sqrt(p * (1 - p) / 6000))


def test_the_worlds_exact_values():
    assert bq.solve(Windy(), 1).start_value == pytest.approx(-15)
    assert bq.solve(DynaMaze(), 0.95).start_value == pytest.approx(0.95**13)
    assert bq.evaluate(Chain(), [0] * 5).reward_rate == pytest.approx(3.6768)
    assert bq.solve(DeepSea(), 1).start_value == pytest.approx(0.99)
    visits = np.array([1, 3, 9, 27, 81, 81 * 3 / 7])  # swimming right, each flow up equals the flow back down
    assert bq.evaluate(RiverSwim(), [1] * 6).reward_rate == pytest.approx(3000 * visits[-1] / visits.sum())
