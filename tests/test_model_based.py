import jax
import numpy as np
import pytest
from examples import Arrays, Conveyor
from numpy.testing import assert_allclose, assert_array_equal

import batchq as bq
from batchq.learners import InitialModel, ModelBased

planners = pytest.mark.parametrize("planner", ["value_iteration", "policy_iteration"])


@planners
@pytest.mark.parametrize("gamma", [0.9, 1])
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
def test_an_initial_model_counts_for_its_weight(planner):
    belief = InitialModel(np.zeros((4, 1, 4)), np.full((4, 1), 10.0), weight=[0, 1, 3])  # everything pays 10 and ends
    learner = ModelBased(gamma=1, replan_every=3, initial_model=belief, planner=planner)
    q = bq.sweep(Conveyor(), learner, seeds=1, steps=3).q.squeeze()
    assert_allclose(q.sel(state=2), [3, 13 / 2, 33 / 4])
    assert_allclose(q.sel(state=1), [2 + 3, (12 + 13 / 2) / 2, (32 + 33 / 4) / 4])
