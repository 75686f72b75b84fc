"""Dyna-Q: Sutton (1990), and Sutton and Barto, Chapter 8."""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
from jax import Array

from batchq.api.chance import Chance
from batchq.api.fields import Range
from batchq.api.learner import Transition
from batchq.api.world import World
from batchq.learners.bellman import greedy_value
from batchq.learners.exploration import any_of
from batchq.learners.td import Memory, QLearning

UNTRIED, END = -1, -2


class Model(NamedTuple):
    """What happened the last time that each state and action was tried."""

    next_state: Array
    reward: Array
    time: Array
    allowed: Array
    seen: Array
    """The states that have been acted in, of which there are `n_seen`."""
    n_seen: Array


class DynaQ(QLearning):
    """Q-learning that also replays remembered steps: a state that it has seen, then an action tried there.

    With a `bonus` it is Dyna-Q+: a replayed reward gains bonus * sqrt(steps since the real one), and untried
    actions are replayed too, as staying put for nothing. It remembers only each pair's last outcome.
    """

    planning_steps: Annotated[int, Range(0, 10**6)] = 5
    bonus: Annotated[float, Range(0)] = 0.0

    def init(self, world: World, chance: Chance) -> Memory:
        zeros, seen = jnp.zeros((world.n_states, world.n_actions), int), jnp.zeros(world.n_states + 1, jnp.int32)
        model = Model(jnp.full_like(zeros, UNTRIED, jnp.int32), zeros * 0.0, zeros, zeros == 0, seen, jnp.int32(0))
        return super().init(world, chance)._replace(more=model)

    def update(self, memory: Memory, t: Transition, chance: Chance) -> Memory:
        memory = super().update(memory, t, chance)
        model = _remembered(memory.more, t)

        def replay(q: Array, chance: Chance) -> Array:
            s = model.seen[chance.integer(model.n_seen)]
            a = any_of((model.next_state[s] != UNTRIED) | (model.allowed[s] & (self.bonus > 0)), chance)
            outcome = model.next_state[s][a]
            after = jnp.where(outcome < 0, s, outcome)
            reward = model.reward[s, a] + self.bonus * jnp.sqrt((t.time - model.time[s, a]).astype(q.dtype))
            target = self.target(reward, outcome == END, greedy_value(q[after], model.allowed[after]))
            return self.moved(memory._replace(q=q), s, a, target, t.time)

        return memory._replace(q=chance.loop(self.planning_steps, replay, memory.q), more=model)


def _remembered(model: Model, t: Transition) -> Model:
    pair, is_new = (t.state, t.action), jnp.all(model.next_state[t.state] == UNTRIED)
    ahead = jnp.where(t.terminated, model.allowed[t.next_state], t.next_allowed)
    return Model(
        next_state=model.next_state.at[pair].set(jnp.where(t.terminated, END, t.next_state)),
        reward=model.reward.at[pair].set(t.reward),
        time=model.time.at[pair].set(t.time),
        allowed=model.allowed.at[t.next_state].set(ahead).at[t.state].set(t.allowed),
        seen=model.seen.at[model.n_seen].set(t.state),
        n_seen=model.n_seen + is_new,
    )
