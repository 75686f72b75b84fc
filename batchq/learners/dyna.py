"""Dyna-Q: Sutton (1990), and Sutton and Barto, Chapter 8."""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from batchq.api.chance import Chance
from batchq.api.fields import Range
from batchq.api.learner import Transition
from batchq.api.world import World
from batchq.learners.exploration import random_index
from batchq.learners.masks import allowed_in, remembered_masks, unseen_masks
from batchq.learners.one_step import QLearning
from batchq.learners.targets import q_learning_next_value

UNTRIED = -1
TERMINAL = -2


class DynaModel(NamedTuple):
    """The model of `DynaQ`: what happened the last time that each state and action was tried.

    Attributes:
        next_state: of shape (n_states, n_actions). It is -1 for an untried pair, and -2 if the episode terminated.
        reward, time: the reward of that step, and when it was taken.
        allowed: the action mask of each state, or None if the world has no masks. All actions count as allowed
            in a state that it has not seen.
        seen: the states that have been acted in, in its first `n_seen` entries.
        n_seen: the number of those states.

    >>> model = bq.rollout(bq.worlds.Track(), bq.learners.DynaQ(), seed=0, steps=1).memory.model
    >>> int(model.n_seen), int((model.next_state >= 0).sum())
    (1, 1)
    """

    next_state: Array
    reward: Array
    time: Array
    allowed: Array | None
    seen: Array
    n_seen: Array

    def allowed_in(self, state: Array) -> Array:
        return allowed_in(self.allowed, state, self.reward.shape[1])


class DynaMemory(NamedTuple):
    """The memory of `DynaQ`.

    Attributes:
        q, visits: as in `TDMemory`. Only real steps count as visits.
        model: a `DynaModel`.

    >>> memory = bq.rollout(bq.worlds.Track(), bq.learners.DynaQ(), seed=0, steps=1).memory
    >>> memory.q.shape, memory.model.reward.shape
    ((10, 3), (10, 3))
    """

    q: Array
    visits: Array | None
    model: DynaModel


class DynaQ(QLearning[DynaMemory]):
    """Q-learning that also replays remembered steps: a state that it has seen, then an action tried there.

    Its model keeps only the last outcome of each pair.

    Args:
        alpha, gamma, epsilon, initial_q, ties, explore: as in `TDLearner`.
        planning_steps: the number of replayed steps after each real one.
        bonus: above 0, it is Dyna-Q+. A replayed reward gains bonus * sqrt(steps since the real one), and untried
            actions are replayed too, as staying in place with no reward.

    >>> learner = bq.learners.DynaQ(planning_steps=10, bonus=0.001)
    >>> bq.rollout(bq.worlds.DynaMaze(), learner, seed=0, steps=100).q.shape
    (54, 4)
    """

    planning_steps: Annotated[int, Range(0, 10**6)] = 5
    bonus: Annotated[float, Range(0)] = 0.0

    def init(self, world: World, chance: Chance) -> DynaMemory:
        model = _empty_model(world)
        base = super().init(world, chance)
        return DynaMemory(base.q, base.visits, model)

    def update(self, memory: DynaMemory, transition: Transition, chance: Chance) -> DynaMemory:
        memory = super().update(memory, transition, chance)
        model = _updated_model(memory.model, transition)

        def planning_step(q: Array, chance: Chance) -> Array:
            state = model.seen[chance.integer(model.n_seen)]
            tried = model.next_state[state] != UNTRIED
            action = random_index(tried | (model.allowed_in(state) & (self.bonus > 0)), chance)

            outcome = model.next_state[state][action]
            next_state = jnp.where(outcome < 0, state, outcome)

            def bonus() -> Array:
                steps_since = (transition.time - model.time[state, action]).astype(q.dtype)
                return self.bonus * jnp.sqrt(steps_since)

            reward = model.reward[state, action] + lax.cond(self.bonus > 0, bonus, lambda: jnp.zeros((), q.dtype))
            terminated = outcome == TERMINAL

            next_value = q_learning_next_value(q[next_state], model.allowed_in(next_state))
            target = self.target(reward, terminated, next_value)
            return self.updated_q(memory._replace(q=q), state, action, target, transition.time)

        q = chance.loop(self.planning_steps, planning_step, memory.q)
        return memory._replace(q=q, model=model)


def _empty_model(world: World) -> DynaModel:
    zeros = jnp.zeros((world.n_states, world.n_actions), int)
    seen = jnp.zeros(world.n_states + 1, jnp.int32)  # each step writes at `n_seen`, even once all have been seen
    return DynaModel(
        next_state=jnp.full_like(zeros, UNTRIED, jnp.int32),
        reward=zeros * 0.0,
        time=zeros,
        allowed=unseen_masks(world),
        seen=seen,
        n_seen=jnp.int32(0),
    )


def _updated_model(model: DynaModel, transition: Transition) -> DynaModel:
    state, action, next_state = transition.state, transition.action, transition.next_state
    is_new_state = jnp.all(model.next_state[state] == UNTRIED)
    return DynaModel(
        next_state=model.next_state.at[state, action].set(jnp.where(transition.terminated, TERMINAL, next_state)),
        reward=model.reward.at[state, action].set(transition.reward),
        time=model.time.at[state, action].set(transition.time),
        allowed=remembered_masks(model.allowed, transition),
        seen=model.seen.at[model.n_seen].set(state),
        n_seen=model.n_seen + is_new_state,
    )
