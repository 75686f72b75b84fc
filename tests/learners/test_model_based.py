import jax
import numpy as np
import pytest
from examples import Arrays, Conveyor, maze
from numpy.testing import assert_allclose, assert_array_equal

import batchq as bq
from batchq.learners import ModelBased

planners = pytest.mark.parametrize("planner", ["value_iteration", "policy_iteration"])


@planners
@pytest.mark.parametrize("gamma", [0.9, 1])
@pytest.mark.slow
def test_its_plan_is_the_exact_solution_of_what_it_has_counted(planner, gamma, x64):
    learner = ModelBased(gamma, epsilon=1, replan_every=500, planner=planner)
    run = bq.rollout(bq.worlds.Trap() if gamma == 1 else bq.worlds.Track(), learner, 0, 2000)
    t, (n, m) = jax.device_get(run.transitions), run.q.shape
    counts, paid = np.zeros((n + 1, m, n + 1)), np.zeros((n + 1, m))
    np.add.at(counts, (t.state, t.action, np.where(t.terminated, n, t.next_state)), 1)
    np.add.at(paid, (t.state, t.action), t.reward)
    tried = counts.sum(axis=2) > 0
    counts[~tried, n] = 1
    exact = bq.solve(Arrays(counts, np.where(tried, paid / counts.sum(axis=2), -1e6), np.arange(n + 1) == n), gamma).q
    seen = tried[:n] & np.isfinite(exact[:n])
    assert seen.sum() >= 6
    assert_allclose(np.asarray(run.q)[seen], exact[:n][seen], rtol=1e-7)


def test_it_plans_on_its_clock_and_values_the_untried():
    learner = ModelBased(gamma=1, untried=[0, 50], replan_every=2)
    result = bq.sweep(Conveyor(), learner, seeds=1, steps=4, record={"start": bq.Snapshot(lambda q: q[0, 0])})
    assert_array_equal(result.start[:, 0], [[0, 3, 3, 6], [50, 53, 53, 6]])


@planners
def test_loops_that_pay_nothing_at_gamma_one(planner):
    # State 0 can wait for free. Going on pays 1 and then costs 5, and waiting in state 1 costs 1.
    world = maze([[(1, 0), (0, 0)], [(1, -1), (2, 1)], [(3, -5), (3, -5)], [(3, 0), (3, 0)]], ends=[3])
    result = bq.sweep(world, ModelBased(gamma=1, epsilon=0.5, planner=planner), seeds=3, steps=500)
    assert (result.q.values[:, :2] == [[-4, 0], [-5, -4]]).all()


def test_its_greedy_policy_keeps_to_the_initial_one_among_equals():
    world, learner = maze([[(1, 0), (1, 1)], [(1, 0), (1, 0)]], ends=[1]), ModelBased(epsilon=0, initial_policy=[0, 0])
    result = bq.sweep(world, learner, seeds=1, steps=5, record=["policy_value"])
    assert result.mean_reward == bq.evaluate(world, result).start_value == result.policy_value.max() == 0
