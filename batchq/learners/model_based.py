"""The model-based learners. They differ in the model that they make from their counts."""

from typing import Annotated, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from batchq.api.chance import Chance
from batchq.api.component import Component
from batchq.api.errors import BatchqError
from batchq.api.fields import Finite, Range
from batchq.api.learner import Observation
from batchq.api.world import World
from batchq.learners.bellman import greedy
from batchq.learners.exploration import EpsilonGreedy, Situation
from batchq.learners.parts.index_set import IndexSet
from batchq.learners.planners import MaxTransitions, Planner, PlannerMemory
from batchq.learners.planning import DenseTransitions
from batchq.learners.policy import check_entries, check_shape
from batchq.learners.posterior import DrawnModel
from batchq.learners.sparse_model import SparseModel
from batchq.schedules import Rate

_UNDISCOUNTED_HORIZON = 1000  # steps for which RMax expects `r_max` from an unknown pair at gamma = 1
_ROOM_TO_DRAW = 2**22  # transitions
_ROOM_TO_DRAW_FOR_EACH_PAIR = 32  # at the least


class InitialModel(Component):
    """A prior model for `ModelBased` to start from.

    Args:
        transitions: probabilities (state, action, next state). What a row lacks of 1 is the probability of
            termination.
        rewards: mean rewards (state, action).
        weight: how many visits to each state and action the prior counts for.

    >>> import numpy as np
    >>> prior = bq.learners.InitialModel(np.full((10, 3, 10), 0.1), rewards=np.ones((10, 3)), weight=5)
    >>> learner = bq.learners.ModelBased(gamma=0.5, initial_model=prior)
    >>> round(float(bq.rollout(bq.worlds.Track(), learner, seed=0, steps=1).q.max()), 3)
    2.0
    """

    transitions: np.ndarray
    rewards: np.ndarray
    weight: Annotated[float, Range(0)] = 1.0

    def __post_init__(self) -> None:
        transitions, rewards = self.transitions, self.rewards
        if rewards.ndim != 2 or transitions.shape != (*rewards.shape, len(rewards)):
            raise BatchqError(
                f"InitialModel needs shapes (S, A, S) and (S, A), got {transitions.shape} and {rewards.shape}"
            )
        if isinstance(transitions, np.ndarray):
            invalid = (transitions < 0).any(axis=2) | (transitions.sum(axis=2) > 1 + 1e-6)
            if invalid.any():
                state, action = np.argwhere(invalid)[0]
                raise BatchqError(f"InitialModel: transitions[{state}, {action}] are not probabilities")


class ModelBased(Planner):
    """Estimates transitions and rewards from counts, plans on that model, and acts on the plan.

    This is model-based reinforcement learning as in Mausam's lecture.

    Args:
        gamma: the discount.
        replan_every: the number of steps between plans. It also plans at the start.
        planner: "value_iteration" or "policy_iteration".
        sweeps: the most sweeps in one plan or policy evaluation. It stops sooner once the values converge.
        epsilon: the probability of a random action, a number or a schedule.
        untried: the value of an action that it has never tried and has no initial model for. A high value is
            optimism.
        initial_policy: an action or a distribution for each state. It breaks ties between the best actions, so
            the learner follows it until it has learned something.
        initial_model: an `InitialModel`. With one, each sweep of a plan costs states x actions x states.
        max_transitions: how many distinct transitions a run has room for. Seeing more is an error. The default is all
            that the world can have, up to about a million or 16 for each state and action, whichever is more.

    >>> learner = bq.learners.ModelBased(untried=20, replan_every=10)
    >>> float(bq.rollout(bq.worlds.Track(), learner, seed=0, steps=5).q.min())  # still the first plan
    20.0
    """

    __revision__ = 3

    epsilon: Rate = 0.1
    untried: Finite = 0.0
    initial_policy: np.ndarray | None = None
    initial_model: InitialModel | None = None
    max_transitions: MaxTransitions = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if isinstance(self.initial_policy, np.ndarray):
            check_entries(self.initial_policy, name="initial_policy")

    def init(self, world: World, chance: Chance) -> PlannerMemory:
        shape = world.n_states, world.n_actions
        if self.initial_policy is not None:
            check_shape(self.initial_policy.shape, *shape, name="initial_policy")
        prior = self.initial_model
        if prior is not None and prior.rewards.shape != shape:
            raise BatchqError(f"initial_model has shape {prior.rewards.shape}, but the world has {shape}")
        memory = super().init(world, chance)
        return memory if prior else memory._replace(model=SparseModel.unknown(memory.successors, self.untried))

    def act(self, memory: PlannerMemory, observation: Observation, chance: Chance) -> Array:
        q = memory.q[observation.state]
        if self.initial_policy is not None:
            preferred = jnp.asarray(self.initial_policy)[observation.state]
            q = _break_ties(q, observation.allowed, preferred, chance)
        situation = Situation(*observation, q, memory.visits[observation.state])
        return EpsilonGreedy(self.epsilon).choose(situation, chance)

    def unknown_value(self) -> float:
        return self.untried

    @property
    def plans_first(self) -> bool:  # type: ignore[override]
        return self.initial_model is not None

    def replan(self, memory: PlannerMemory, chance: Chance) -> PlannerMemory:
        prior = self.initial_model
        if prior is None:
            return super().replan(memory, chance)
        visits = memory.visits.astype(memory.q.dtype)
        total_reward = visits * memory.mean_reward + prior.weight * prior.rewards
        arrivals = memory.successors.as_table().astype(memory.q.dtype) + prior.weight * prior.transitions
        visits += prior.weight
        known = visits > 0
        probabilities = jnp.where(known[..., None], arrivals / visits[..., None], 0)
        transitions = DenseTransitions(self.gamma * jnp.moveaxis(probabilities, -1, 0))
        rewards = jnp.where(known, total_reward / visits, self.untried)
        return self.planned(memory, IndexSet.full(len(rewards)), transitions, rewards)


def _break_ties(q: Array, allowed: Array, preferred: Array, chance: Chance) -> Array:
    """A row of Q in which one best action, drawn from `preferred`, is infinite. Unchanged if none is preferred.

    `preferred` is an action, or a distribution over actions.
    """
    best = greedy(q, allowed, "random")
    if preferred.ndim == 0:
        preferred = jnp.arange(q.size) == preferred
    weights = best * preferred
    any_preferred = weights.sum() > 0
    chosen = jnp.arange(q.size) == chance.categorical(weights)
    return jnp.where(any_preferred & chosen, jnp.inf, q)


class RMax(Planner):
    """Takes a pair to pay `r_max` for ever until it has been tried `known_after` times.

    Brafman and Tennenholtz (2002).

    Args:
        gamma, replan_every, planner, sweeps, max_transitions: as in `ModelBased`.
        r_max: at least the world's largest reward. At gamma = 1, "for ever" is 1,000 steps.
        known_after: the number of visits after which it trusts its estimates for a state and action.

    >>> learner = bq.learners.RMax(gamma=0.5, r_max=1)
    >>> float(bq.rollout(bq.worlds.Track(), learner, seed=0, steps=1).q.min())  # r_max / (1 - gamma)
    2.0
    """

    __revision__ = 3

    r_max: Finite = 1.0
    known_after: Annotated[float, Range(1)] = 5.0
    replan_every: int = 10
    max_transitions: MaxTransitions = None

    def init(self, world: World, chance: Chance) -> PlannerMemory:
        memory = super().init(world, chance)
        return memory._replace(model=SparseModel.unknown(memory.successors, self.unknown_value()))

    def is_known(self, visits: Array) -> Array:
        return visits >= self.known_after

    def unknown_value(self) -> Array:
        optimistic_value = self.r_max / jnp.where(self.gamma < 1, 1 - self.gamma, 1 / _UNDISCOUNTED_HORIZON)
        # If every reward is negative, the best that can happen is to terminate after one.
        return jnp.maximum(optimistic_value, self.r_max)


class PSRL(Planner):
    """Posterior sampling: it draws a model from its posterior, and acts as is best there until the next plan.

    Strens (2000).

    Args:
        gamma, replan_every, planner, sweeps, max_transitions: as in `ModelBased`.
        prior_visits: the total weight of the Dirichlet prior on where a pair leads, termination included.
        reward_scale: the standard deviation of the normal prior on a mean reward, and of the noise that it assumes.

    >>> learner = bq.learners.PSRL(replan_every=20, reward_scale=0.5)
    >>> bq.rollout(bq.worlds.Track(), learner, seed=0, steps=100).q.shape
    (10, 3)
    """

    __revision__ = 3

    prior_visits: Annotated[float, Range(1e-6)] = 1.0
    reward_scale: Annotated[float, Range(0)] = 1.0
    max_transitions: MaxTransitions = None

    plans_first = True

    def init(self, world: World, chance: Chance) -> PlannerMemory:
        memory = super().init(world, chance)
        pairs, seen = memory.visits.size, memory.successors
        room = max(self.max_transitions or 0, _ROOM_TO_DRAW, _ROOM_TO_DRAW_FOR_EACH_PAIR * pairs + seen.capacity)
        return memory._replace(model=DrawnModel.empty(seen, room))

    def faults(self, memory: PlannerMemory) -> dict[str, Array]:
        capacity = memory.model.transitions.capacity
        cause = f"drew a model of more than {capacity:,} transitions: "
        cause += "lower prior_visits, or raise max_transitions to states x actions x (3 + 15 x prior_visits)"
        return super().faults(memory) | {cause: memory.model.has_overflowed}

    def replan(self, memory: PlannerMemory, chance: Chance) -> PlannerMemory:
        def reward_posterior(pairs: Array) -> tuple[Array, Array]:
            n = (memory.visits.ravel()[pairs] + 1).astype(float)  # the prior counts for one reward of 0
            return memory.mean_reward.ravel()[pairs] * (n - 1) / n, self.reward_scale / jnp.sqrt(n)

        for_rewards, for_variates, for_sticks = map(tuple, chance.integer(2**31 - 1, shape=(3, 2)).astype(jnp.uint32))
        model: DrawnModel = memory.model.with_rewards(for_rewards, reward_posterior)
        model = model.with_transitions(
            (for_variates, for_sticks), memory.successors, memory.visits, self.prior_visits, self.gamma
        )
        return self.planned(memory._replace(model=model), model.states, model.transitions, model.rewards)
