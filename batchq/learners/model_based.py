"""Model-based reinforcement learning, as in Mausam's lecture: estimate, plan, act, and repeat."""

from abc import abstractmethod
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from batchq.api.chance import Chance
from batchq.api.component import Component
from batchq.api.errors import BatchqError
from batchq.api.fields import Finite, Probability, Range
from batchq.api.learner import FixedPoint, Learner, Observation, Transition
from batchq.api.world import World
from batchq.learners.bellman import greedy
from batchq.learners.exploration import EpsilonGreedy, Situation, any_of
from batchq.learners.planners import PLANNERS, value_iteration
from batchq.learners.policy import check_entries, check_shape
from batchq.schedules import Rate


class InitialModel(Component):
    """A belief to start from, which counts for `weight` visits to each state and action.

    `transitions` is (state, action, next state); what a row lacks of 1 is the probability of an ending.
    `rewards` is (state, action).
    """

    transitions: np.ndarray
    rewards: np.ndarray
    weight: Annotated[float, Range(0)] = 1.0

    def __post_init__(self) -> None:
        p, r = self.transitions, self.rewards
        if r.ndim != 2 or p.shape != (*r.shape, len(r)):
            raise BatchqError(f"InitialModel needs shapes (S, A, S) and (S, A), got {p.shape} and {r.shape}")
        if isinstance(p, np.ndarray):
            for state, action in np.argwhere((p < 0).any(axis=2) | (p.sum(axis=2) > 1 + 1e-6)):
                raise BatchqError(f"InitialModel: transitions[{state}, {action}] are not probabilities")


class Memory(NamedTuple):
    q: Array
    """From the latest plan."""
    visits: Array
    arrivals: Array
    """(state, action, next state): how often each was seen, in an episode that went on."""
    mean_reward: Array
    allowed: Array


class Planner(Learner):
    """Counts what happens, plans on a model made from the counts, and acts greedily on the plan.

    It plans at the start and after every `replan_every` steps, with at most `sweeps` sweeps at a time.
    """

    gamma: Probability = 0.95
    replan_every: Annotated[int, Range(1)] = 100
    planner: Literal["value_iteration", "policy_iteration"] = "value_iteration"
    sweeps: Annotated[int, Range(1, 10**9)] = 1000

    @abstractmethod
    def model(self, memory: Memory, chance: Chance) -> tuple[Array, Array]:
        """Probabilities (state, action, next state), short of 1 by the chance of an ending, and rewards."""

    def init(self, world: World, chance: Chance) -> Memory:
        shape = world.n_states, world.n_actions
        zeros, arrivals = jnp.zeros(shape), jnp.zeros((*shape, world.n_states), int)
        return self.replan(Memory(zeros, zeros.astype(int), arrivals, zeros, jnp.ones(shape, bool)), chance)

    def act(self, memory: Memory, observation: Observation, chance: Chance) -> Array:
        return any_of(greedy(memory.q[observation.state], observation.allowed, "random"), chance)

    def update(self, memory: Memory, t: Transition, chance: Chance) -> Memory:
        s, a, after = t.state, t.action, t.next_state
        visits, mean = memory.visits[s, a] + 1, memory.mean_reward[s, a]
        allowed_after = jnp.where(t.terminated, memory.allowed[after], t.next_allowed)
        return memory._replace(
            visits=memory.visits.at[s, a].set(visits),
            arrivals=memory.arrivals.at[s, a, after].add(~t.terminated),
            mean_reward=memory.mean_reward.at[s, a].set(mean + (t.reward - mean) / visits),
            allowed=memory.allowed.at[after].set(allowed_after).at[s].set(t.allowed),
        )

    def replan(self, memory: Memory, chance: Chance) -> Memory:
        p, r = (x.astype(memory.q.dtype) for x in self.model(memory, chance))

        def backup(r: Array, v: Array) -> Array:
            return r + self.gamma * jnp.sum(p * v, axis=-1)

        # With no discount, a loop that pays nothing keeps any value that is too high. So there we rise from
        # below: from what the model would be worth if it had only its costs.
        costs = jnp.where(self.gamma < 1, 0, jnp.minimum(r, 0))
        floor = value_iteration(partial(backup, costs), jnp.zeros_like(r), memory.allowed, self.sweeps)
        q = jnp.where(self.gamma < 1, memory.q, floor)
        return memory._replace(q=PLANNERS[self.planner](partial(backup, r), q, memory.allowed, self.sweeps))

    def values(self, memory: Memory) -> Array:
        return memory.q

    def fixed_point(self) -> FixedPoint:
        return FixedPoint(self.gamma)


class ModelBased(Planner):
    """Estimates transitions and rewards from counts, plans on that model, and acts on the plan.

    An action that it has never tried, and has no initial model for, is worth `untried`: a high value is
    optimism. Among equally good actions it takes the one in `initial_policy`, and so it follows that
    policy until it has learned something.
    """

    __revision__ = 2

    epsilon: Rate = 0.1
    untried: Finite = 0.0
    initial_policy: np.ndarray | None = None
    initial_model: InitialModel | None = None

    def __init__(self, *ordered: Any, **named: Any) -> None:
        super().__init__(*ordered, **named)
        if isinstance(self.initial_policy, np.ndarray):
            check_entries(self.initial_policy, name="initial_policy")

    def init(self, world: World, chance: Chance) -> Memory:
        shape = world.n_states, world.n_actions
        if self.initial_policy is not None:
            check_shape(self.initial_policy.shape, *shape, name="initial_policy")
        if self.initial_model and self.initial_model.rewards.shape != shape:
            raise BatchqError(f"initial_model has shape {self.initial_model.rewards.shape}, but the world has {shape}")
        return super().init(world, chance)

    def act(self, memory: Memory, observation: Observation, chance: Chance) -> Array:
        s = observation.state
        row = memory.q[s]
        if self.initial_policy is not None:
            own, best = jnp.asarray(self.initial_policy)[s], greedy(row, observation.allowed, "random")
            weights = best * (own if own.ndim else jnp.arange(row.size) == own)
            row = jnp.where((weights.sum() > 0) & (jnp.arange(row.size) == chance.categorical(weights)), jnp.inf, row)
        return EpsilonGreedy(self.epsilon).choose(Situation(*observation, row, memory.visits[s]), chance)

    def model(self, memory: Memory, chance: Chance) -> tuple[Array, Array]:
        visits, arrivals = memory.visits.astype(memory.q.dtype), memory.arrivals.astype(memory.q.dtype)
        rewards = visits * memory.mean_reward
        if prior := self.initial_model:
            visits, arrivals = visits + prior.weight, arrivals + prior.weight * prior.transitions
            rewards += prior.weight * prior.rewards
        known = visits > 0
        p = jnp.where(known[..., None], arrivals / visits[..., None], 0)
        return p, jnp.where(known, rewards / visits, self.untried)
