"""Fixed behaviour and initial tables, and mistakes in them and in schedules."""

import re

import numpy as np
import pytest
from examples import maze, within
from numpy.testing import assert_array_equal

import batchq as bq
from batchq.learners import TD0, ExpectedSarsa, FixedPolicy, QLearning, RandomTable
from batchq.schedules import VisitDecay
from batchq.worlds import Track


def test_initial_tables():
    table = np.arange(30.0).reshape(10, 3)
    learners = {"given": QLearning(alpha=0, initial_q=table), "drawn": QLearning(alpha=0, initial_q=RandomTable(2, 5))}
    q = bq.sweep(Track(), learners, seeds=200, steps=1).q
    assert (q.sel(learner="given") == table).all()
    drawn = q.sel(learner="drawn").values
    assert drawn.min() > 2 and drawn.max() < 5 and np.unique(drawn).size == drawn.size
    assert within(drawn.mean(), 3.5, (9 / 12 / drawn.size) ** 0.5)


def test_under_a_fixed_policy_q_learning_finds_the_best_and_expected_sarsa_that_policy_s_values():
    world = maze([[(1, 0), (1, 0)], [(2, 4), (2, 8)], [(2, 0), (2, 0)]], ends=[2])
    settings = {"alpha": 1, "gamma": 0.5, "explore": FixedPolicy([[0.5, 0.5], [0.75, 0.25], [1, 0]])}
    result = bq.sweep(world, [QLearning(**settings), ExpectedSarsa(**settings)], seeds=1, steps=400, record="q_error")
    assert_array_equal(result.q.sel(state=0).squeeze(), [[4, 4], [2.5, 2.5]])
    assert_array_equal(result.q_error.sel(step=400), 0)


MISTAKES = {
    "give epsilon or explore, not both": lambda: QLearning(epsilon=0.1, explore=FixedPolicy()),
    "policy has [0.5 0.4] for state 0": lambda: FixedPolicy([[0.5, 0.4]]),
    "policy must have shape (10,)": lambda: bq.rollout(Track(), TD0([0, 1]), 0, 1),
    "chose the action 7": lambda: bq.rollout(Track(), TD0([7] * 10), 0, 1),
    "initial_q must be a number or have the table's shape, (10, 3)": lambda: bq.rollout(
        Track(), QLearning(initial_q=np.zeros((1, 3))), 0, 1
    ),
    "power must be at least 0": lambda: VisitDecay(power=-1),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake(message):
    with pytest.raises(bq.BatchqError, match=re.escape(message)):
        MISTAKES[message]()
