"""Worlds that users bring: as a class or a file, and what their results say of them."""

import random
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from examples import Conveyor, Corridor, Shop
from numpy.testing import assert_array_equal

import batchq as bq
from batchq.worlds import from_arrays, from_csv


def test_memory_lets_a_blind_learner_tell_two_states_apart():
    class Blind(Conveyor):
        n_states, n_actions = 1, 2

        def observe(self, state):
            return 0

        def step(self, state, action, chance):
            return bq.Step(1 - state, action == state)

    assert bq.evaluate(Blind(), [0]).reward_rate == pytest.approx(0.5)
    assert bq.evaluate(bq.WithMemory(Blind()), [0 + 2, 1 + 2]).reward_rate == pytest.approx(1)


def test_check():
    class Impure(Corridor):
        def step(self, state, action, chance):
            return bq.Step(state, random.random())

    class Rare(Corridor):
        def step(self, state, action, chance):
            return bq.Step(state + 99 * chance.bernoulli(1e-9))

    assert "hidden from the learner" in repr(bq.check(Shop()))
    for world, problem in ((Impure(), "is not pure"), (Rare(), "gave the state 99")):
        with pytest.raises(bq.BatchqError, match=problem):
            bq.check(world)


class Stall(Corridor):
    """The learner sees its two numbers as one, and they decide the mask together with a float field."""

    length: int = 4
    edge: float = 1.0

    def start(self, chance):
        return 0, 0

    def observe(self, state):
        return 2 * state[0] + state[1]

    def allowed(self, state):
        return jnp.array([True, state[0] + state[1] < self.edge])

    def step(self, state, action, chance):
        return bq.Step((chance.integer(2), chance.integer(2)), -1.0)


class Secretive(Stall):
    def observe(self, state):
        return state[0]


class Broken(bq.worlds.Bandit):
    def allowed(self, state):
        return jnp.arange(3) != 1


def forbidden_in(world, **options):
    return np.isneginf(bq.sweep(world, bq.learners.QLearning(), seeds=2, steps=30, **options).q.sel(seed=1)).values


@pytest.mark.slow
def test_a_forbidden_action_is_minus_infinity_wherever_the_learner_can_know():
    table = from_arrays(np.eye(3)[[[1, 2], [0, 2], [2, 2]]], [[-1, -np.inf], [-1, -1], [0, 0]])
    for world in (table, bq.WithMemory(table), bq.worlds.MaximizationBias(), Stall()):
        assert_array_equal(forbidden_in(world), np.isneginf(bq.solve(world, 0.5).q))
    assert_array_equal(forbidden_in(Shop()), np.add.outer(range(4), range(3)) > 3)
    assert forbidden_in(Stall(edge=[1, 2]))[..., 1].tolist() == [[0, 1, 1, 1], [0, 0, 0, 1]]
    assert not forbidden_in(Secretive()).any()
    assert forbidden_in(Broken(arms=3)).tolist() == [[False, True, False]]


def test_names_reach_the_result(tmp_path):
    (tmp_path / "a.csv").write_text("s,a,next,r\nhome,walk,work,-1\nwork,rest,home,-1")
    result = bq.sweep(from_csv(tmp_path / "a.csv"), bq.learners.QLearning(), seeds=2, steps=9, out=tmp_path / "a.nc")
    assert result.q.state_label.values.tolist() == ["home", "work"] and "state_label" not in result.reward.coords
    assert (result.q.swap_dims(state="state_label", action="action_label").loc[:, "home", "rest"] == -np.inf).all()
    assert "state_label" not in bq.sweep(Corridor(), bq.learners.QLearning(), seeds=1, steps=1).coords


@pytest.mark.slow
def test_from_the_command_line(batchq):
    Path("room.txt").write_text("S.G")
    np.savez("loop.npz", P=np.ones((1, 1, 1)), R=[2.0])
    assert "worth -1.000000" in batchq("solve room.txt --gamma 1 --world step_reward=-2 --world memory_bits=1")[1]
    assert "worth 4.000000" in batchq("solve loop.npz --gamma 0.5")[1]
    assert batchq("sweep gymnasium:FrozenLake-v1 --world is_slippery=false --episodes 5 --seeds 2 --out a.nc")[0] == 0
    assert "end as the stored run did" in batchq("replay a.nc --out steps.nc")[1]
