"""The experiments whose results are kept in `data/`. Stored files name this module and its classes, so both stay."""

import contextlib
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import batchq as bq

SEEDS = 4


class Orchard(bq.World):
    """Pick, prune or wait. A bare tree cannot be picked, and frost ends the season."""

    yields: np.ndarray = np.array([0.0, 1.0, 2.5, 4.0])
    frost: float = 0.1
    n_states, n_actions, max_episode_steps = 4, 3, 15

    def start(self, chance):
        return chance.integer(2)

    def allowed(self, state):
        return (jnp.arange(3) > 0) | (state > 0)

    def step(self, state, action, chance):
        grown = jnp.minimum(state + chance.bernoulli(0.3 * action), 3)
        reward = jnp.where(action == 0, self.yields[state], -0.1 * action)
        return bq.Step(jnp.where(action == 0, 0, grown), reward, chance.bernoulli(self.frost))


class Hopeful(bq.learners.TDLearner):
    """Takes the next state to be worth a little more than its best action."""

    hope: float = 0.2

    def next_value(self, memory, transition):
        return self.hope + jnp.max(jnp.where(transition.next_allowed, memory.q[transition.next_state], -jnp.inf))


def price(action):
    return np.asarray(1.0 + action, np.float32)


class Market(bq.World):
    """Asks Python for its rewards."""

    n_states, n_actions = 2, 2

    def start(self, chance):
        return 0

    def step(self, state, action, chance):
        shape = jax.ShapeDtypeStruct((), jnp.float32)
        reward = jax.pure_callback(lambda action: price(action), shape, action, vmap_method="expand_dims")
        return bq.Step(chance.integer(2), reward)


def ladder():
    """A CSV file of 150 rungs, in a folder. Only every third rung has a lift."""
    rows = ["state,action,next_state,probability,reward,terminated"]
    for rung in range(150):
        rows.append(f"r{rung},climb,r{(rung + 1) % 150},0.75,{rung % 7},false")
        rows.append(f"r{rung},climb,r0,0.25,-1,true")
        if rung % 3 == 0:
            rows.append(f"r{rung},lift,r{(rung + 5) % 150},1,-0.5,false")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("private").mkdir()
        Path("private/ladder.csv").write_text("\n".join(rows))
        return bq.worlds.from_csv("private/ladder.csv", start="r0")


def built_in():
    learners = [bq.learners.Sarsa(alpha=[0.1, 0.5]), bq.learners.DoubleQ(alpha=[0.1, 0.5])]
    return bq.worlds.Cliff(rows=2, columns=4), learners, {"steps": 400, "record": ["visits", "regret"]}


def imported():
    return ladder(), bq.learners.QLearning(alpha=[0.1, 0.5]), {"steps": 400}


def own():
    record = {"picked": bq.Sum(lambda t: t.action == 0), "top": bq.Snapshot(lambda q: q[3].max())}
    return Orchard(frost=[0.1, 0.3]), Hopeful(alpha=0.3), {"episodes": 60, "steps": 400, "record": record}


def callback():
    return Market(), bq.learners.QLearning(alpha=[0.1, 0.5]), {"steps": 80}


EXPERIMENTS = {experiment.__name__: experiment for experiment in (built_in, imported, own, callback)}


def sweep(name, **changes):
    world, learner, options = EXPERIMENTS[name]()
    return bq.sweep(world, learner, **{"seeds": SEEDS, "windows": 8} | options | changes)
