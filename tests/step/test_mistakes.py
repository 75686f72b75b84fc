"""Impure code is refused, and a newcomer's mistakes in JAX get their own line and a remedy."""

import inspect
import itertools
import math
import random
import threading
import time

import jax.numpy as jnp
import numpy as np
import pytest
from examples import Conveyor, Scribe

import batchq as bq

RNG = np.random.default_rng(0)
COUNTER = itertools.count()
IMPURE = {
    "numpy": lambda: np.random.normal(),
    "a rare event": lambda: np.random.rand() < 1e-9,
    "random": lambda: random.random() < 1e-9,
    "a generator": lambda: RNG.random() < 1e-9,
    "a clock": lambda: time.perf_counter(),
    "a counter": lambda: next(COUNTER),
}


def paying(draw):
    class Paying(Conveyor):
        def step(self, state, action, chance):
            return bq.Step(state, draw())

    return Paying()


def run(world=None, learner=None, **options):
    return bq.sweep(world or Conveyor(), learner or bq.learners.QLearning(), seeds=2, steps=5, **options)


@pytest.mark.parametrize("kind", IMPURE)
def test_an_impure_world_is_refused(kind):
    with pytest.raises(bq.BatchqError, match=r"^Paying is not pure.*`chance`"):
        run(paying(IMPURE[kind]))


def test_wherever_it_is_used():
    world, learner = paying(np.random.normal), bq.learners.QLearning()
    uses = [
        lambda: run(bq.WithMemory(world)),
        lambda: bq.solve(world, 0.5),
        lambda: bq.rollout(world, learner, 0, 5),
        lambda: bq.estimate(world, learner, steps=5),
    ]
    for use in uses:
        with pytest.raises(bq.BatchqError, match="is not pure"):
            use()


def test_so_is_an_impure_learner_schedule_or_recorder():
    class Restless(Scribe):
        def act(self, memory, observation, chance):
            return np.random.randint(1) + random.choice([0, 0])

    class Scattered(bq.learners.QLearning):
        def init(self, world, chance):
            return super().init(world, chance)._replace(q=np.random.rand(4, 1))

    class Jitter(bq.schedules.VisitDecay):
        def __call__(self, *arguments):
            return super().__call__(*arguments) * np.random.rand()

    for learner in (Restless(), Scattered(), bq.learners.Sarsa(alpha=Jitter())):
        with pytest.raises(bq.BatchqError, match=f"^{type(learner).__name__} is not pure"):
            run(learner=learner)
    for kind in (bq.Sum, bq.Snapshot):
        with pytest.raises(bq.BatchqError, match=r"^The recorder 'noise' is not pure"):
            run(record={"noise": kind(lambda _: np.random.rand())})


def test_a_seeded_constant_is_pure_whatever_other_threads_draw():
    def seeded():
        np.random.seed(3)
        return np.random.rand() + np.random.default_rng(3).random()

    assert run(paying(seeded)).mean_reward.values == pytest.approx(seeded())

    done = threading.Event()

    def draw():
        while not done.wait(0.001):
            random.random()

    thread = threading.Thread(target=draw)
    thread.start()
    try:
        assert run(paying(lambda: 2.0)).mean_reward.values.tolist() == [2, 2]
    finally:
        done.set()
        thread.join()


def branch(self, q, t):
    if t.terminated:
        pass


def conjunction(self, q, t):
    return t.terminated and t.truncated


def python_max(self, q, t):
    return max(t.reward, 0)


def in_place(self, q, t):
    q[t.state, t.action] += 1


def numpy_function(self, q, t):
    return np.argmax(np.array([t.reward, 0]))


def numpy_table(self, q, t):
    return np.zeros(4)[t.state]


def list_lookup(self, q, t):
    return [1, 2, 3][t.state]


def dict_lookup(self, q, t):
    return {0: 1}[t.state]


def conversion(self, q, t):
    return int(t.state)


def math_function(self, q, t):
    return math.sqrt(t.reward)


def mask(self, q, t):
    return q[t.state][t.allowed].max()


def slicing(self, q, t):
    return q[: t.state]


def shape(self, q, t):
    return jnp.zeros(t.state)


def float_index(self, q, t):
    return q[t.state / 2]


def on_self(self, q, t):
    self.count = 1


def on_a_tuple(self, q, t):
    t.reward = 0


def dropped(self, q, t):
    q.at[t.state, t.action].add(1)


REMEDIES = {
    branch: "jnp.where(condition",
    conjunction: "&, | and ~",
    python_max: "jnp.maximum",
    in_place: "q = q.at[s, a].add(x)",
    numpy_function: "jnp in place of np",
    numpy_table: "jnp.asarray(array)[index]",
    list_lookup: "jnp.array(items)[index]",
    dict_lookup: "jnp.array(values)[index]",
    conversion: "x.astype(int)",
    math_function: "jnp in place of math",
    mask: "jnp.where(mask",
    slicing: "dynamic_slice",
    shape: "A shape must be a constant",
    float_index: "index.astype(int)",
    on_self: "cannot store anything on self",
    on_a_tuple: "_replace",
    dropped: "Assign it",
}


@pytest.mark.parametrize("mistake", REMEDIES, ids=lambda mistake: mistake.__name__)
def test_a_mistake_gets_its_line_and_what_to_write(mistake):
    class Beginner(bq.learners.QLearning):
        attempt = mistake

        def update(self, memory, t, chance):
            self.attempt(memory.q, t)
            return memory

    with pytest.raises(bq.BatchqError) as raised:
        run(learner=Beginner())
    (_, code, *_), first = inspect.getsourcelines(mistake)
    assert str(raised.value).startswith(f"{__file__}, line {first + 1}: ")
    assert REMEDIES[mistake] in str(raised.value) and str(raised.value).endswith(code.strip())


def test_in_a_world_a_plan_a_table_and_a_recorder_too():
    class Branching(Conveyor):
        def step(self, state, action, chance):
            return bq.Step(0 if state == 3 else state + 1)

    class Planning(Scribe):
        replan_every = 2

        def replan(self, memory, chance):
            return memory if memory["sum"].any() else None

    class Reporting(Scribe):
        def values(self, memory):
            return np.asarray(memory["sum"])

    uses = [
        lambda: run(Branching()),
        lambda: bq.solve(Branching(), 0.5),
        lambda: bq.check(Branching()),
        lambda: run(learner=Planning()),
        lambda: run(learner=Reporting()),
        lambda: run(record={"a": bq.Sum(lambda t: 1 if t.terminated else 0)}),
        lambda: run(record={"a": bq.Snapshot(lambda q: float(q.max()))}),
    ]
    for use in uses:
        with pytest.raises(bq.BatchqError, match=r"test_mistakes\.py, line \d+: "):
            use()


def test_a_forgotten_return():
    class Forgetful(Scribe):
        def update(self, memory, t, chance):
            pass

    with pytest.raises(bq.BatchqError, match=r"Forgetful\.update must return .* is `return` missing"):
        run(learner=Forgetful())
