"""Budgets, resets, windows and recorders, on a world simple enough to work out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import Conveyor, Scribe, Shop, within
from numpy.testing import assert_array_equal

import batchq as bq

NAN = np.nan
LEARNER = bq.learners.QLearning(alpha=1, gamma=1, initial_q=100)


def one_run(world=None, learner=LEARNER, **options):
    return bq.sweep(world or Conveyor(), learner, seeds=1, **options).isel(seed=0)


def test_a_reset_costs_no_step_and_hides_no_successor():
    t = bq.rollout(Conveyor(), LEARNER, 0, 7).transitions
    assert_array_equal(t.state, [0, 1, 2, 0, 1, 2, 0])
    assert_array_equal(t.next_state, [1, 2, 3, 1, 2, 3, 1])


def test_termination_stops_bootstrapping_even_at_the_step_limit():
    run = one_run(episodes=3, max_episode_steps=3)
    assert_array_equal(run.q[:, 0], [6, 5, 3, 100])
    assert (run.steps_run, run.episodes_run, run.truncations) == (9, 3, 0)


def test_truncation_does_not():
    run = one_run(episodes=3, max_episode_steps=2)
    assert_array_equal(run.q[:, 0], [103, 102, 100, 100])
    assert (run.steps_run, run.episodes_run, run.truncations) == (6, 3, 3)


def test_windows_of_steps():
    record = {
        "first": bq.Snapshot(lambda q: q[0].max()),
        "column": bq.Snapshot(lambda q: q[:, 0]),
        "starts": bq.Sum(lambda t: t.state == 0),
        "squares": bq.Sum(lambda t: t.reward**2),
    }
    run = one_run(steps=11, windows=[2, 4, 9], record=["visits", record])
    assert_array_equal(run.step, [2, 4, 9])
    assert_array_equal(run.reward, [3 / 2, 4 / 2, 11 / 5])
    assert_array_equal(run.episode_return, [NAN, 6, 6])
    assert_array_equal(run.episode_length, [NAN, 3, 3])
    assert_array_equal(run.first, [101, 103, 6])
    assert_array_equal(run.column[0], [101, 102, 100, 100])
    assert_array_equal(run.starts, [1, 1, 1])
    assert_array_equal(run.squares, [5, 10, 27])
    assert_array_equal(run.visits[:, 0], [4, 4, 3, 0])
    assert run.starts.dtype == run.visits.dtype == np.int64
    assert (run.steps_run, run.mean_reward) == (11, 21 / 11)


def test_windows_of_episodes_under_a_cap_on_steps():
    run = one_run(episodes=5, steps=7, record={"first": bq.Snapshot(lambda q: q[0, 0])})
    assert_array_equal(run.episode, [1, 2, 3, 4, 5])
    assert_array_equal(run.episode_return, [6, 6, NAN, NAN, NAN])
    assert_array_equal(run.reward, [2, 2, 1, NAN, NAN])
    assert_array_equal(run.window_steps, [3, 3, 1, 0, 0])
    assert_array_equal(run.first, [101, 103, 6, NAN, NAN])
    assert (run.steps_run, run.episodes_run) == (7, 2)


def test_each_run_closes_its_own_windows(x64):
    result = bq.sweep(Shop(), LEARNER, seeds=50, episodes=20, record={"steps": bq.Sum(lambda t: 1)})
    t = bq.rollout(Shop(), LEARNER, 31, 20 * 12).transitions
    ends = np.flatnonzero(t.terminated | t.truncated)[:20] + 1
    run = result.sel(seed=31)
    assert_array_equal(run.episode_length, np.diff(ends, prepend=0))
    assert_array_equal(run.steps, run.episode_length)
    np.testing.assert_allclose(run.episode_return, [part.sum() for part in np.split(np.array(t.reward), ends)[:-1]])
    assert result.episode_length.max() == 12 and result.truncations.sum() > 0


def test_restart_lets_state_outlive_an_episode():
    class Seasons(Conveyor):
        def restart(self, state, chance):
            return state - 2

    assert_array_equal(one_run(Seasons(), episodes=3).episode_return, [6, 5, 5])


def test_an_episode_that_never_ends_is_cut_off_at_100_000_steps():
    run = one_run(bq.worlds.Cliff(), Scribe(), episodes=2)
    assert_array_equal(run.episode_length, [100_000] * 2)
    assert run.truncations == 2 and run.v.dims == ("state",)


def test_a_step_limit_gives_episodes_to_a_world_with_no_ending():
    assert_array_equal(one_run(bq.worlds.Track(), episodes=2, max_episode_steps=5).episode_length, [5, 5])
    assert "episode_return" not in one_run(bq.worlds.Track(), steps=5)


@pytest.mark.parametrize("never", [lambda: False, lambda: jnp.zeros((), bool), lambda: jnp.arange(2).sum() > 5])
def test_an_episode_budget_needs_an_ending_or_a_limit(never):
    class Endless(Conveyor):
        def step(self, state, action, chance):
            return bq.Step(state, terminated=never())

    with pytest.raises(bq.BatchqError, match=r"episodes=5.*neither an ending nor a step limit"):
        one_run(Endless(), episodes=5)


def test_reward_noise():
    class Noisy(Conveyor):
        def step(self, state, action, chance):
            return bq.Step(state, 1.0, reward_std=2.0)

    n = 50_000
    run = one_run(Noisy(), steps=n, windows=1, record={"spread": bq.Sum(lambda t: (t.reward - 1) ** 2)})
    assert within(run.mean_reward, 1, 2 / n**0.5)
    assert within(run.spread / n, 4, 4 * (2 / n) ** 0.5)


def test_rollout_s_mean_does_not_stall_in_float32():
    class Dime(Conveyor):
        def step(self, state, action, chance):
            return bq.Step(state, 0.1)

    mean = jax.jit(lambda: bq.rollout(Dime(), Scribe(), 0, 1_000_000).mean_reward)()
    assert mean.dtype == np.float32 and mean == pytest.approx(0.1, rel=1e-6)  # a plain sum gives 0.10096
