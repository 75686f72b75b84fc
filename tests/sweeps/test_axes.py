"""Every kind of axis. The world pays its own fields, so each cell shows what it was given."""

import enum

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import Corridor, Scribe
from numpy.testing import assert_array_equal

import batchq as bq
from batchq.learners import ExpectedSarsa, QLearning, Sarsa


class Bonus(bq.Component):
    size: float = 0.0


class Echo(bq.World):
    pay: float = 1.0
    times: int = 1
    negate: bool = False
    bonus: Bonus = Bonus()
    table: jax.Array = (0.0, 0.0)
    n_actions = 1

    @property
    def n_states(self):
        return self.times

    def start(self, chance):
        return 0

    def step(self, state, action, chance):
        reward = self.pay * self.times + self.bonus.size + self.table[action + 1]
        return bq.Step(state, -reward if self.negate else reward)


def sweep(world, learner=None, **options):
    return bq.sweep(world, learner or Scribe(), **{"seeds": 2, "steps": 1} | options)


def test_lists_ranges_and_arrays_cross_in_the_order_written():
    world = Echo(pay=range(1, 4), bonus=Bonus(size=jnp.array([10, 20])), table=[0, 100])
    result = sweep(world, QLearning(gamma=(0, 1), alpha=np.array([0.5, 0.25])), seeds=[9, 2**63 - 1])
    assert result.q.dims == ("pay", "bonus_size", "gamma", "alpha", "seed", "state", "action")
    assert result.seed.values.tolist() == [9, 2**63 - 1]
    assert (result.q == result.alpha * (result.pay + result.bonus_size + 100)).all()


def test_static_fields_and_tables_of_different_sizes():
    result = sweep(Echo(times=[1, 3], pay=[1, 2], negate=[False, True]), QLearning(alpha=1, ties=["first"]))
    assert (result.mean_reward == result.times * result.pay * (1 - 2 * result.negate)).all()
    assert_array_equal(result.q.sel(pay=2, negate=False, seed=0).squeeze(), [[2, np.nan, np.nan], [6, 0, 0]])


def test_components_as_values():
    result = sweep(Echo(bonus=[Bonus(1), Bonus(2)]))
    assert result.mean_reward.sel(bonus="Bonus(size=2.0)", seed=0) == 3


def test_fields_that_share_an_axis_are_zipped():
    world = Echo(pay=bq.Axis("config", [1, 1, 3]), times=bq.Axis("config", [2, 1, 2]))
    result = sweep(world, QLearning(alpha=bq.Axis("config", [1, 0.5, 0.25]), gamma=[0, 1]))
    assert result.mean_reward.dims == ("config", "gamma", "seed")
    assert_array_equal(result.alpha, [1, 0.5, 0.25])
    assert_array_equal(result.q[:, 0, 0, 0, 0], [2, 0.5, 1.5])


def test_learners_with_one_grid_make_a_learner_dimension():
    alpha, start = [0.5, 1], [0, 4]
    learners = [QLearning(alpha=alpha, initial_q=start, gamma=0), Sarsa(initial_q=start, alpha=alpha, gamma=0)]
    result = sweep(Echo(pay=[1, 2]), learners)
    assert result.mean_reward.dims == ("pay", "learner", "alpha", "initial_q", "seed")
    assert result.learner.values.tolist() == ["QLearning", "Sarsa"]
    assert (result.q == result.initial_q + result.alpha * (result.pay - result.initial_q)).all()


def test_learners_with_different_grids_make_a_config_dimension(tmp_path):
    learners = {"q": QLearning(alpha=[0.5, 1]), "s": Sarsa(alpha=0.25, ties=["first"]), "plain": Scribe()}
    result = sweep(Echo(pay=[1, 2]), learners, out=tmp_path / "flat.nc")
    assert result.mean_reward.dims == ("pay", "config", "seed")
    assert result.learner.values.tolist() == ["q", "q", "s", "plain"]
    assert_array_equal(result.alpha, [0.5, 1, 0.25, np.nan])
    assert_array_equal(result.q.sel(pay=2, seed=0).squeeze(), [1, 2, 0.5, np.nan])
    assert_array_equal(result.v.sel(pay=2, seed=0).squeeze(), [np.nan] * 3 + [2])
    assert bq.load(tmp_path / "flat.nc").identical(result)


def test_a_grid_is_traced_and_compiled_as_often_as_one_run(caplog, empty_cache):
    traces = []

    class Counted(Corridor):
        def step(self, state, action, chance):
            traces.append(self)
            return super().step(state, action, chance)

    def cost(world, learner, **options):
        traces.clear()
        caplog.clear()
        with jax.log_compiles():
            sweep(world, learner, engine="scan", **options)
        return len(traces), caplog.text.count("Finished XLA compilation of jit(on_leaves)")

    draws = bq.Axis("config", np.linspace(0, 1, 500))
    grid = Counted(slip=[0, 0.1]), ExpectedSarsa(alpha=draws, epsilon=draws, gamma=[0.5, 1])
    # One trace to survey the step, two to see that it is pure, one for its fingerprint, and one to compile it.
    # What is compiled is a run's start, and its steps.
    assert cost(*grid, seeds=3, steps=50, windows=7) == (5, 2)
    assert cost(Counted(), ExpectedSarsa(), seeds=1) == (3, 2), "the same code is not checked again"


def test_post_init_sees_every_cell():
    class Picky(Echo):
        def __post_init__(self):
            if self.pay > self.times:
                raise ValueError(f"{self.pay} is too much")

    with pytest.raises(ValueError, match=r"3\.0 is too much"):
        sweep(Picky(pay=[1, 3], times=2))


def test_a_name_of_its_own_settles_a_collision():
    class Discounted(Echo):
        gamma: float = 0.0

    with pytest.raises(bq.BatchqError, match="the learner's gamma and the world's gamma would both be called"):
        sweep(Discounted(gamma=[0, 1]), QLearning(gamma=[0, 1]))
    result = sweep(Discounted(gamma=bq.Axis("decay", [0.2, 0.3])), QLearning(gamma=[0, 1]))
    assert_array_equal(result.decay, [0.2, 0.3])
    assert_array_equal(result.gamma, [0, 1])


def test_enums_and_numpy_scalars_are_scalar_fields():
    Sign = enum.Enum("Sign", {"plus": 1, "minus": -1})

    class Signed(Echo):
        sign: Sign = Sign.plus
        size: np.float64 = 1.0

        def step(self, state, action, chance):
            return bq.Step(state, self.sign.value * self.size)

    assert_array_equal(sweep(Signed(sign=list(Sign), size=[1, 2])).mean_reward[..., 0], [[1, 2], [-1, -2]])
