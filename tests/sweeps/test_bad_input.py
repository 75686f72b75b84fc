"""Each mistake gets one message that names its cause."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import Conveyor, Corridor, Scribe, Shop

import batchq as bq
from batchq.learners import QLearning, Sarsa
from batchq.worlds import Track


def sweep(world=None, learner=None, **options):
    return bq.sweep(world or Track(), QLearning() if learner is None else learner, **{"seeds": 2, "steps": 9} | options)


def broken(base=Conveyor, **methods):
    return type("Broken", (base,), methods)()


MISTAKES = {
    "alpha must be between 0 and 1, got 1.5": lambda: QLearning(alpha=[0.1, 1.5]),
    "gamma must be a number, got NaN": lambda: QLearning(gamma=np.nan),
    "slip must be a number, got NaN": lambda: Corridor(slip=np.array([0.1, np.nan])),
    "initial_q must be finite": lambda: QLearning(initial_q=np.inf),
    "gamma must be a number, got '0.9'": lambda: QLearning(gamma="0.9"),
    "gamma must be a number, got True": lambda: QLearning(gamma=True),
    "gamma must be a number, got [0.1]": lambda: QLearning(gamma=[[0.1]]),
    "size must be a whole number, got 2.5": lambda: Track(size=2.5),
    "size must be at least 2, got 0": lambda: Track(size=0),
    "epsilon is an empty list": lambda: QLearning(epsilon=[]),
    "size has 100,000,000,000,000,000,000 values": lambda: Track(size=range(10**20)),
    "'alhpa'. Did you mean 'alpha'?": lambda: QLearning(alhpa=0.1),
    "unknown ties 'frist'. Did you mean 'first'?": lambda: QLearning(ties="frist"),
    "demand holds NaN at [1]": lambda: Shop(demand=[1, np.nan]),
    "demand is data that all runs share": lambda: Shop(demand=bq.Axis("d", [1, 2])),
    "alpha must not repeat, but 0.1 is given 2 times": lambda: sweep(learner=QLearning(alpha=[0.1, 0.2, 0.1])),
    "share the Axis 'c', but have 1 and 2 values": lambda: sweep(
        Track(slip=bq.Axis("c", [0])), QLearning(alpha=bq.Axis("c", [0, 1]))
    ),
    "is called 'seed'": lambda: sweep(Track(slip=bq.Axis("seed", [0]))),
    "size would need 1,998 compilations": lambda: sweep(Track(size=range(2, 2000))),
    "learner is empty": lambda: sweep(learner=[]),
    "tell them apart": lambda: sweep(learner=[Sarsa(), Sarsa()]),
    "make one with Track()": lambda: sweep(Track),
    "world must be a bq.World": lambda: sweep(Sarsa(), Track()),
    "give steps, episodes or both": lambda: sweep(steps=None),
    "steps must be between 1 and": lambda: sweep(steps=0),
    "steps must be a whole number, got nan": lambda: sweep(steps=np.nan),
    "seeds is empty": lambda: sweep(seeds=[]),
    "seeds repeats 1": lambda: sweep(seeds=[1, 2, 1]),
    "each of seeds must be between 0 and": lambda: sweep(seeds=[2**63]),
    "windows must increase, but 5 is followed by 5": lambda: sweep(windows=[5, 5]),
    "each end in windows must be between 1 and 9": lambda: sweep(windows=[10]),
    "max_episode_steps must be between 1": lambda: sweep(max_episode_steps=0),
    "Did you mean 'visits'?": lambda: sweep(record=["vists"]),
    "a recorder cannot be called 'reward'": lambda: sweep(record={"reward": bq.Sum(lambda t: 1)}),
    "record['x'] must be bq.Snapshot": lambda: sweep(record={"x": len}),
    "Did you mean 'float32'?": lambda: sweep(dtype="flaot32"),
    "Did you mean 'scan'?": lambda: sweep(engine="scna"),
    "1,000,000,000,000 runs needs at least": lambda: sweep(seeds=10**12),
    "100,000 runs needs at least": lambda: sweep(Track(size=10**9), seeds=10**5),
    "rollout makes one run, but alpha is a list": lambda: bq.rollout(Track(), Sarsa(alpha=[0.1]), 0, 1),
    "Broken.step must return a bq.Step, got tuple": lambda: sweep(broken(step=lambda *_: (0, 0.0))),
    "Broken.step returned float64, but the state from start is int": lambda: sweep(
        broken(step=lambda *_: bq.Step(0.5))
    ),
    "the reward from Broken.step must be one number": lambda: sweep(broken(step=lambda *_: bq.Step(0, jnp.ones(2)))),
    "Broken.observe (by default, the state itself) must be one integer": lambda: sweep(broken(start=lambda *_: (0, 0))),
    "Broken.allowed must be 1 bools": lambda: sweep(broken(allowed=lambda *_: jnp.ones(3, bool))),
    "sets slip, which would not follow": lambda: broken(Corridor, __post_init__=lambda w: vars(w).update(slip=0.3)),
    "Corridor.n_actions is no field": lambda: Corridor(n_actions=3),
    "returned int32, but the state from start is int8": lambda: sweep(
        broken(start=lambda *_: jnp.int8(0), step=lambda _, state, action, chance: bq.Step(state + action))
    ),
    "'x_dim_0' is used twice": lambda: sweep(record={"x": bq.Snapshot(lambda q: q[0]), "x_dim_0": bq.Sum(lambda t: 1)}),
    "Broken.n_states must be between 1": lambda: sweep(broken(n_states=0)),
    "Broken.values must have shape (10, 3)": lambda: sweep(learner=broken(Scribe, values=lambda *_: jnp.ones(2))),
    "Broken.update must return the same structure": lambda: sweep(learner=broken(Scribe, update=lambda *_: None)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake(message):
    with pytest.raises(bq.BatchqError, match=re.escape(message)):
        MISTAKES[message]()


FAULTS = {
    "gave the state 3, but n_states is 3": (broken(n_states=3), Scribe(), 2),
    "gave the state -1": (broken(start=lambda *_: -1), Scribe(), 0),
    "gave the state 7": (broken(restart=lambda *_: 7), Scribe(), 3),
    "gave the state 2147483647": (broken(step=lambda self, state, *_: bq.Step(state + np.int64(2**32))), Scribe(), 0),
    "allows no action in state 2": (broken(allowed=lambda self, state: (state != 2)[None]), QLearning(), 1),
    "chose the action 1, but n_actions is 1": (Conveyor(), Scribe(action=1), 0),
    "which Broken.allowed forbids": (broken(n_actions=2, allowed=lambda self, s: jnp.arange(2) >= s), Scribe(), 1),
    "Broken gave chance a probability": (
        broken(step=lambda _, s, a, c: bq.Step(s + c.bernoulli(1.0 + s))),
        Scribe(),
        1,
    ),
    "Broken gave chance a probability outside": (
        Conveyor(),
        broken(Scribe, act=lambda *a: a[-1].loop(2, lambda _, c: 0 * c.categorical(jnp.log(jnp.ones(2) / 2)), 0)),
        0,
    ),
    "chose the action 7": (Conveyor(), broken(Scribe, act=lambda *_: 7, values=lambda _, m: m["sum"] / m["count"]), 0),
    "reward that is NaN or infinite": (broken(step=lambda self, s, *_: bq.Step(s + 1, 1 / (1 - s))), QLearning(), 1),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_raised_with_its_seed_and_step(message):
    world, learner, step = FAULTS[message]
    with pytest.raises(bq.Fault, match=rf"{message}.*\(seed 42, step {step}\)"):
        sweep(world, learner, seeds=[42])


def test_a_fault_names_the_one_cell_that_has_it():
    class Leaky(Corridor):
        def step(self, state, action, chance):
            return bq.Step(jnp.where(chance.bernoulli(self.slip), 99, state))

    with pytest.raises(bq.Fault, match=r"slip=0\.01\)") as raised:
        sweep(Leaky(slip=[0, 0.01]), seeds=range(100, 120), steps=10**12, threads=2)
    with pytest.raises(bq.Fault, match=f"step {raised.value.step}"):
        bq.rollout(Leaky(slip=0.01), QLearning(), raised.value.seed, 1000)


def test_under_jit_a_fault_spoils_the_rollout():
    run = jax.jit(lambda: bq.rollout(broken(n_states=3), Scribe(), 0, 9))()
    assert run.fault.time == 2 and np.isnan(run.q).all() and np.isnan(run.mean_reward)


def test_a_run_that_diverges_is_counted_and_the_others_finish():
    class Runaway(QLearning):
        boost: float = 1.0

        def next_value(self, memory, transition):
            return self.boost * super().next_value(memory, transition)

    with pytest.warns(RuntimeWarning, match="2 of 4 runs diverged"):
        result = sweep(learner=Runaway(boost=[1, 1e100]), steps=500)
    assert result.diverged.values.tolist() == [[False, False], [True, True]]
    assert (result.steps_run == 500).all()
