"""Exact answers, against published figures, hand-worked cases and brute force."""

import itertools

import numpy as np
import pytest
from examples import Arrays, Conveyor, Corridor, Shop, maze, within
from numpy.testing import assert_allclose, assert_array_equal

import batchq as bq
from batchq.exact.planning import METHODS
from batchq.worlds import Cliff, MarkedTrack, Track, Trap

methods = pytest.mark.parametrize("method", METHODS)


@methods
def test_published_values(method):
    assert bq.solve(Track(), 0.95, method=method).q[0].round(4).tolist() == [18.1993, 17.2668, 16.7534]
    assert bq.solve(Track(), 0.95, 0.1, method=method).q[0].round(4).tolist() == [17.2841, 16.3211, 15.7945]
    assert bq.solve(Trap(), 1, method=method).start_value == pytest.approx(97)
    assert bq.solve(Cliff(), 1, method=method).start_value == pytest.approx(-13)
    assert round(bq.solve(Cliff(), 1, 0.1, method=method).start_value, 1) == -20.7  # expected Sarsa's, in Figure 6.3

    wait, cut = [[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3  # pymdptoolbox's forest
    forest = Arrays(np.stack([wait, cut], axis=1), [[0.0, 0], [0, 1], [4, 2]], [False] * 3)
    assert_allclose(bq.solve(forest, 0.9, method=method).v, [26.244, 29.484, 33.484])


@pytest.mark.slow
def test_the_marked_track():
    his = [2] * 4 + [0] * 6
    assert round(bq.evaluate(MarkedTrack(), his).reward_rate, 6) == 0.343515
    assert round(bq.best_reward_rate(MarkedTrack()), 6) == 0.802741
    solution = bq.solve(MarkedTrack(), 0.999)
    assert solution.q.shape == (5120, 3) and solution.states.marks.shape == (5120, 1)
    assert bq.evaluate(MarkedTrack(), solution).reward_rate == pytest.approx(0.802741, abs=1e-6)
    assert bq.evaluate(MarkedTrack(size=6, slip=0), [2] * 3 + [0] * 3).reward_rate == pytest.approx(0.3, abs=1e-12)


@pytest.mark.parametrize(("gamma", "epsilon"), [(0, 0), (0.9, 0), (0.9, 0.3), (1, 0), (1, 0.3)])
def test_against_trying_every_policy(gamma, epsilon):
    random = np.random.default_rng(1)
    p, r = random.dirichlet(np.ones(5), (5, 3)), random.normal(size=(5, 3))
    world, live = Arrays(p, r, np.arange(5) == 4), np.arange(4)

    def value(actions):
        policy = (1 - epsilon) * np.eye(3)[list(actions)] + epsilon / 3
        chain = np.einsum("sa,sat->st", policy, p[:4, :, :4])
        return np.linalg.solve(np.eye(4) - gamma * chain, (policy * r[live]).sum(axis=1))

    best = np.max([value(actions) for actions in itertools.product(range(3), repeat=4)], axis=0)
    for method in METHODS:
        solution = bq.solve(world, gamma, epsilon, method=method)
        assert_allclose(solution.v, [*best, 0], atol=1e-9)
        assert_allclose(value(solution.policy[live]), best, atol=1e-9)
    evaluation = bq.evaluate(world, [0, 1, 2, 0, 0], gamma, epsilon)
    assert_allclose(evaluation.v[live], value([0, 1, 2, 0]))
    assert_allclose(evaluation.q[live], r[live] + gamma * p[live] @ evaluation.v)


@methods
def test_at_gamma_one_the_policy_really_ends(method):
    solution = bq.solve(Corridor(), 1, method=method)  # every action is worth 1, and the first never arrives
    assert_allclose(solution.q[:7], 1)
    assert_array_equal(solution.policy[:7], 1)
    assert bq.evaluate(Corridor(), solution.policy).p_terminated == pytest.approx(1)


@methods
def test_at_gamma_one_idling_is_worth_nothing_and_a_cost_cannot_be_put_off(method):
    # In state 0 one can wait for free, or take 1 and then pay 3. Value iteration from zero would say 1.
    world = maze([[(1, 1), (0, 0)], [(2, -3), (2, -3)], [(2, 0), (2, 0)]], ends=[2])
    solution = bq.solve(world, 1, method=method)
    assert solution.v.tolist() == [0, -3, 0] and solution.policy[0] == 1


@methods
@pytest.mark.parametrize(
    ("world", "reason"),
    [
        (Track(), "collect rewards for ever"),
        (maze([[(0, -1)]]), "from state 0, no episode ends"),
        (maze([[(1, 0), (0, 1)], [(1, 0), (1, 0)]], ends=[1]), "from state 0, a policy can collect rewards for ever"),
    ],
)
def test_unbounded_values_are_refused(world, reason, method):
    with pytest.raises(bq.BatchqError, match=f"unbounded values at gamma = 1: .*{reason}"):
        bq.solve(world, 1, method=method)


def test_finite_horizons():
    world = maze([[(0, 1), (1, 0)], [(1, 3), (1, 3)]])  # 1 a step at once, or 3 a step after a step of nothing
    solution = bq.solve(world, 1, horizon=3)
    assert solution.q[0].tolist() == [4, 6] and solution.policies[:, 0].tolist() == [1, 1, 0]
    assert bq.evaluate(world, [0, 0], 0.5, horizon=3).q[0].tolist() == [1.75, 2.25]
    assert bq.evaluate(Corridor(), [1] * 8, horizon=8).p_terminated == pytest.approx(0.9**7 * (1 + 7 * 0.1))


def test_rows_that_are_terminal_unreachable_or_forbidden():
    solution = bq.solve(Cliff(), 1)
    assert solution.v[47] == 0 and np.isnan(solution.v[37:47]).all()
    shop = bq.solve(Shop(), 0.9)
    forbidden = (shop.states["stock"][:, None] + np.arange(3) > 3) & ~shop.model.terminal[:, None]
    assert_array_equal(shop.q == -np.inf, forbidden)


def test_policies_that_never_end():
    loops = maze([[(0, -1), (1, 0), (2, 0)], [(1, 2), (1, 0), (2, 1)], [(2, 0), (1, -1), (2, 0)]])
    assert bq.evaluate(loops, [0, 0, 0]).v.tolist() == [-np.inf, np.inf, 0]
    assert np.isnan(bq.evaluate(loops, [1, 2, 1]).v).all()  # 1, -1, 1, -1, ... has no sum
    split = bq.evaluate(loops, [[0.5, 0.125, 0.375], [1, 0, 0], [1, 0, 0]])
    assert split.reward_rate == pytest.approx(2 / 4) and split.p_terminated == 0


def test_reward_rates_of_episodes():
    class Seasons(Conveyor):
        def restart(self, state, chance):
            return state - 2

    class Hurried(Conveyor):
        max_episode_steps = 2

    rates = [bq.evaluate(world, [0] * 4).reward_rate for world in (Conveyor(), Seasons(), Hurried())]
    assert_allclose(rates, [6 / 3, 5 / 2, 3 / 2])
    assert bq.best_reward_rate(Trap()) == pytest.approx(97 / 3)


def test_the_exact_rate_is_what_runs_earn_with_hidden_state_masks_and_noise():
    class Endless(Shop):
        max_episode_steps = None

    policy = bq.FixedPolicy(np.full((4, 3), 1 / 3))
    earned = bq.sweep(Endless(), bq.learners.TD0(policy), seeds=1000, steps=2000).mean_reward
    assert within(earned.mean(), bq.evaluate(Endless(), policy).reward_rate, earned.std() / 1000**0.5, slack=2 / 2000)


def test_a_long_thin_world():
    solution = bq.solve(Corridor(slip=0, length=1200), 0.9)
    assert_allclose(solution.v[:-1], 0.9 ** np.arange(1199)[::-1])
    assert (solution.policy[:-1] == 1).all()


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([0] * 9, r"shape \(10,\) for an action in each state"),
        ([3] * 10, "policy has 3 for state"),
        ([0.5] * 10, "one of the world's actions"),
        (np.ones((10, 3)), "probabilities that sum to 1"),
        ("up", "must have shape"),
    ],
)
def test_a_bad_policy(policy, message):
    with pytest.raises(bq.BatchqError, match=message):
        bq.evaluate(Track(), policy)


@methods
def test_a_huge_penalty_does_not_drown_small_differences(method):
    world = maze(
        [[(3, 1), (1, 0), (3, -1e12)], [(3, 0), (2, 0), (2, 0)], [(3, 5), (3, -50), (3, -50)], [(3, 0)] * 3], [3]
    )
    for gamma in (0.9, 1):
        solution = bq.solve(world, gamma, method=method)
        assert solution.start_value == pytest.approx(5 * gamma**2) and solution.policy[0] == 1


def test_a_solution_of_a_hidden_world_is_read_by_true_state():
    class Foggy(Conveyor):
        n_states, n_actions = 3, 2

        def observe(self, state):
            return 2 * (state == 2)

        def step(self, state, action, chance):
            return bq.Step(state + 1, action == state, state == 1)

    assert bq.evaluate(Foggy(), bq.solve(Foggy(), 1)).start_value == 2


def test_what_cannot_be_answered_is_refused():
    with pytest.raises(bq.BatchqError, match="changes its policy as time runs out"):
        bq.evaluate(Track(), bq.solve(Track(), 1, horizon=3))
    with pytest.raises(bq.BatchqError, match="lost in rounding"):
        bq.solve(Track(), 1 - 1e-15)
