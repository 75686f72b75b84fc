"""The update rules and tie rules, by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import within
from test_chance import sampler

import batchq as bq
from batchq.learners import ExpectedSarsa, QLearning, Sarsa

Q = [[1.0, 2.0, 3.0], [4.0, 10.0, 1.0]]


def memory_of(learner, q=Q):
    return learner.init(bq.worlds.Track(size=len(q)), sampler())._replace(q=jnp.array(q))


def transition(allowed=(True, True, True), terminated=False, truncated=False):
    fields = (0, 1, 1.0, 1, allowed, terminated, truncated, 0)
    return bq.Transition(*map(jnp.asarray, fields))


@pytest.mark.parametrize(
    ("rule", "changes", "target"),
    [
        (QLearning, {}, 1 + 0.5 * 10),
        (QLearning, {"allowed": (True, False, True)}, 1 + 0.5 * 4),
        (QLearning, {"truncated": True}, 1 + 0.5 * 10),
        (QLearning, {"terminated": True, "allowed": (False,) * 3}, 1),
        (ExpectedSarsa, {}, 1 + 0.5 * (0.2 * 5 + 0.8 * 10)),
        (ExpectedSarsa, {"allowed": (True, False, True)}, 1 + 0.5 * (0.2 * 2.5 + 0.8 * 4)),
        (ExpectedSarsa, {"terminated": True, "allowed": (False,) * 3}, 1),
        (Sarsa, {"allowed": (False, False, True)}, 1 + 0.5 * 1),
        (Sarsa, {"terminated": True}, 1),
    ],
)
def test_one_update(rule, changes, target):
    learner = rule(alpha=0.25, gamma=0.5, epsilon=0.2)
    after = learner.update(memory_of(learner), transition(**changes), sampler())
    np.testing.assert_allclose(learner.values(after), [[1, 2 + 0.25 * (target - 2), 3], Q[1]], rtol=1e-6)


@pytest.mark.parametrize("ending", [{}, {"truncated": True}])
def test_sarsa_takes_the_action_that_it_backed_up_unless_the_episode_is_over(ending):
    learner = Sarsa(alpha=1, gamma=1, epsilon=1)

    def backed_up_and_taken(time):
        memory = learner.update(memory_of(learner), transition(**ending), sampler(0, time))
        action = learner.act(memory, bq.Observation(1, jnp.ones(3, bool), 1), sampler(1, time))
        return memory.q[0, 1] - 1 == jnp.array(Q[1])[action]

    same = jax.vmap(backed_up_and_taken)(jnp.arange(3000)).mean()
    assert within(same, 1 / 3, (2 / 9 / 3000) ** 0.5) if ending else same == 1


@pytest.mark.parametrize(
    ("ties", "row", "allowed", "greedy"),
    [
        ("first", [5, 1, 5], [1, 1, 1], [1, 0, 0]),
        ("last", [5, 1, 5], [1, 1, 1], [0, 0, 1]),
        ("random", [5, 1, 5], [1, 1, 1], [0.5, 0, 0.5]),
        ("last", [1, 1, 5], [1, 1, 0], [0, 1, 0]),
        ("random", [np.nan, 1, 5], [0, 1, 0], [0, 1, 0]),
        ("random", [np.nan] * 3, [1, 0, 1], [0.5, 0, 0.5]),
    ],
)
def test_how_often_each_action_is_taken(ties, row, allowed, greedy):
    learner, n, allowed = QLearning(epsilon=0.3, ties=ties), 20_000, np.array(allowed, bool)
    memory, seen = memory_of(learner, [row, Q[1]]), bq.Observation(0, jnp.array(allowed), 0)
    actions = jax.vmap(lambda time: learner.act(memory, seen, sampler(0, time)))(jnp.arange(n))
    p = 0.3 * allowed / allowed.sum() + 0.7 * np.array(greedy)
    assert within(np.bincount(actions, minlength=3) / n, p, np.sqrt(p * (1 - p) / n))
