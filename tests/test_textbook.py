"""The textbook's learners and worlds, by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import Conveyor, Corridor, maze, within
from numpy.testing import assert_allclose
from test_chance import sampler
from test_learners import transition

import batchq as bq
from batchq.learners import PSRL, DoubleQ, DynaQ, NStepSarsa, QLambda, RMax, Sarsa, SarsaLambda
from batchq.learners.exploration import Situation
from batchq.learners.optimists import dirichlet
from batchq.worlds import Chain, DeepSea, DynaMaze, Garnet, RiverSwim, Windy

HALF = {"alpha": 1, "gamma": 0.5, "initial_q": 8}


def table(learner, steps, world=None, **options):
    return np.asarray(bq.rollout(world or Conveyor(), learner, 0, steps, **options).q)


def test_double_q_chooses_with_one_table_and_values_with_the_other():
    learner, q = DoubleQ(alpha=1, gamma=0.5), jnp.array([[[0.0] * 3, [4, 10, 1]], [[0.0] * 3, [6, 2, 3]]])
    memory = learner.init(bq.worlds.Track(size=2), sampler())._replace(q=q)
    after = jax.jit(jax.vmap(lambda t: learner.update(memory, transition(), sampler(0, t)).q[:, 0, 1]))(jnp.arange(20))
    assert set(map(tuple, after.tolist())) == {(1 + 0.5 * 2, 0), (0, 1 + 0.5 * 4)}


def test_n_step_returns_at_an_ending_and_at_a_cut():
    assert table(NStepSarsa(n=2, **HALF), 3)[:, 0].tolist() == [1 + 1 + 2, 2 + 1.5, 3, 8]
    assert table(NStepSarsa(n=5, **HALF), 2, max_episode_steps=2)[:, 0].tolist() == [1 + 1 + 2, 2 + 4, 8, 8]


def test_traces_by_hand():
    # The errors are -3, -2 and -5, and a trace fades to a quarter in each step.
    for rule in (SarsaLambda, QLambda):
        assert table(rule(lam=0.5, **HALF), 3)[:, 0].tolist() == [8 - 3 - 2 / 4 - 5 / 16, 8 - 2 - 5 / 4, 3, 8]
    loop = [
        table(SarsaLambda(0.5, 0.5, lam=1, traces=x), 2, maze([[(0, 2)]])).item() for x in ("replacing", "accumulating")
    ]
    assert loop == [1 + 0.75, 1 + 0.75 * 1.5]


def test_q_lambda_cuts_its_traces_when_it_explores():
    world, first = maze([[(1, 0)] * 2, [(2, 4)] * 2, [(2, 0)] * 2], ends=[2]), np.array([[0, 0], [0, 1], [0, 0]])
    learner = QLambda(alpha=1, gamma=1, lam=1, initial_q=first, explore=bq.FixedPolicy([0, 0, 0]))
    assert table(learner, 2, world)[:2, 0].tolist() == [1, 4]


def test_looking_further_back_learns_a_long_corridor_sooner():
    learners = [Sarsa(), NStepSarsa(n=8), SarsaLambda(), QLambda()]
    lengths = bq.sweep(Corridor(length=12), learners, seeds=100, episodes=8, windows=[3, 8]).episode_length[..., 1]
    assert (
        lengths[0].mean() - lengths[1:].mean("seed") > 4 * np.sqrt((lengths[0].var() + lengths[1:].var("seed")) / 100)
    ).all()


def test_dyna_plans_its_way_to_the_exact_values_and_its_bonus_draws_it_to_the_untried():
    assert table(DynaQ(planning_steps=100, **HALF), 3)[:, 0].tolist() == [1 + 1.75, 2 + 1.5, 3, 8]
    learner = DynaQ(epsilon=0, ties="first", bonus=[0, 0.1])
    rewards = bq.sweep(maze([[(0, 1), (0, 3)]]), learner, seeds=3, steps=2000).reward[..., -1]
    assert (rewards[0] == 1).all() and (rewards[1] > 2).all()


def test_r_max_hopes_until_it_knows():
    learner = RMax(gamma=0.5, r_max=4, known_after=2, replan_every=1)
    assert_allclose(table(learner, 4)[:, 0], [1 + 8 / 2, 8, 8, 8])
    assert_allclose(table(learner.replace(r_max=-1), 1), -1)


@pytest.mark.slow
def test_the_posterior_s_moments(x64):
    n, weights = 50_000, np.array([0.01, 0.5, 3, 20])
    p, mean = jax.jit(lambda: dirichlet(jnp.tile(weights, (n, 1)), sampler()))(), weights / weights.sum()
    variance = mean * (1 - mean) / (weights.sum() + 1)
    assert within(p.mean(axis=0), mean, np.sqrt(variance / n))
    assert within(((p - mean) ** 2).mean(axis=0), variance, ((p - mean) ** 2).std(axis=0) / n**0.5)
    q = bq.sweep(Conveyor(), PSRL(gamma=0, replan_every=9, reward_scale=2), seeds=4000, steps=9).q.sel(state=2)
    assert within(q.mean(), 3 * 3 / 4, 1 / 4000**0.5) and within(q.std(), 1, 1 / 8000**0.5)


def test_boltzmann_and_ucb():
    here = Situation(0, jnp.array([1, 1, 1, 0], bool), 0, jnp.log(jnp.array([1.0, 4, 9, 99])), jnp.array([1, 4, 94, 0]))
    actions = jax.vmap(lambda time: bq.Boltzmann(2).choose(here, sampler(0, time)))(jnp.arange(6000))
    p = np.array([1, 2, 3, 0]) / 6
    assert within(np.bincount(actions, minlength=4) / 6000, p, np.sqrt(p * (1 - p) / 6000))
    assert_allclose([bq.Boltzmann(t).value(here) for t in (2, 0)], [p @ here.q, np.log(9)], rtol=1e-6)
    # The bonuses are c * (2.146, 1.073, 0.221), and the values 0, 1.386 and 2.197.
    assert [bq.UCB(c).choose(here, sampler()) for c in (0.9, 1, 1.4)] == [2, 1, 0]
    assert bq.UCB(0).choose(here._replace(visits=jnp.array([0, 1, 1, 0])), sampler()) == 0


def test_the_worlds_exact_values():
    assert bq.solve(Windy(), 1).start_value == pytest.approx(-15)
    assert bq.solve(DynaMaze(), 0.95).start_value == pytest.approx(0.95**13)
    assert bq.evaluate(Chain(), [0] * 5).reward_rate == pytest.approx(3.6768)
    assert bq.solve(DeepSea(), 1).start_value == pytest.approx(0.99)
    visits = np.array([1, 3, 9, 27, 81, 81 * 3 / 7])  # swimming right, each flow up equals the flow back down
    assert bq.evaluate(RiverSwim(), [1] * 6).reward_rate == pytest.approx(3000 * visits[-1] / visits.sum())
    garnet = bq.solve(Garnet(30, 2, branching=4), 0.9).model
    assert (np.diff(garnet.transitions.indptr) == 4).all() and np.unique(garnet.rewards).size == garnet.rewards.size
