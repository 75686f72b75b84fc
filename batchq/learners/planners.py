"""`Planner`, the base of the model-based learners. It counts what happens, and plans on a model of that."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from batchq.api.chance import Chance
from batchq.api.fields import Probability, Range
from batchq.api.learner import FixedPoint, Learner, Observation, Transition
from batchq.api.world import World
from batchq.learners import planning
from batchq.learners.bellman import greedy
from batchq.learners.exploration import random_index
from batchq.learners.masks import remembered_masks, unseen_masks
from batchq.learners.parts.index_set import IndexSet
from batchq.learners.parts.successors import NO_ENTRY, Successors
from batchq.learners.planning import Plan, Problem
from batchq.learners.sparse_model import SparseModel
from batchq.step.branching import most_successors
from batchq.tracing.loops import when

_USUAL_ROOM = 2**20  # transitions, unless the world is known to have fewer
_ROOM_FOR_EACH_PAIR = 16  # at the least

MaxTransitions = Annotated[int, Range(1, 2**30)] | None


class PlannerMemory(NamedTuple):
    """The memory of `ModelBased`, `RMax` and `PSRL`.

    Attributes:
        visits: how often each state and action has been taken.
        mean_reward: the mean of the rewards of each state and action.
        successors: a `Successors`, with the steps that did not terminate.
        allowed: the action mask of each state, or None if the world has no masks. All actions count as allowed
            in a state that it has not seen.
        plan, model: the planner's working arrays. `q` has the values of the latest plan.

    >>> memory = bq.rollout(bq.worlds.Track(), bq.learners.ModelBased(), seed=0, steps=5).memory
    >>> memory.q.shape, int(memory.visits.sum())
    ((10, 3), 5)
    """

    visits: Array
    mean_reward: Array
    successors: Successors
    allowed: Array | None
    plan: Plan
    model: Any

    @property
    def q(self) -> Array:
        return self.plan.q


class Planner(Learner):
    """Counts what happens, plans on a model made from the counts, and acts greedily on the plan.

    It plans after every `replan_every` steps. If a subclass gives it a `SparseModel`, it keeps that up to date.
    Otherwise the subclass makes a model in `replan`.
    """

    gamma: Probability = 0.95
    replan_every: Annotated[int, Range(1)] = 100
    planner: Literal["value_iteration", "policy_iteration"] = "value_iteration"
    sweeps: Annotated[int, Range(1, 10**9)] = 1000

    if TYPE_CHECKING:  # the last field of each subclass

        @property
        def max_transitions(self) -> int | None: ...

    def init(self, world: World, chance: Chance) -> PlannerMemory:
        """With no model. A subclass adds its own."""
        shape = world.n_states, world.n_actions
        pairs = world.n_states * world.n_actions
        room = self.max_transitions or min(
            pairs * most_successors(world), max(_USUAL_ROOM, _ROOM_FOR_EACH_PAIR * pairs)
        )
        return PlannerMemory(
            visits=jnp.zeros(shape, int),
            mean_reward=jnp.zeros(shape),
            successors=Successors.empty(*shape, capacity=min(room, pairs * world.n_states)),
            allowed=unseen_masks(world),
            plan=Plan.flat(shape, self.unknown_value(), has_policy=self.planner == "policy_iteration"),
            model=None,
        )

    def is_known(self, visits: Array) -> Array:
        """Whether the estimates of a pair are trusted."""
        return visits > 0

    def unknown_value(self) -> Array | float:
        """What any other pair is worth."""
        return 0.0

    def faults(self, memory: PlannerMemory) -> dict[str, Array]:
        capacity = memory.successors.capacity
        cause = f"has seen more than {capacity:,} distinct transitions: give it a higher max_transitions"
        return {cause: memory.successors.has_overflowed}

    def act(self, memory: PlannerMemory, observation: Observation, chance: Chance) -> Array:
        return random_index(greedy(memory.q[observation.state], observation.allowed, "random"), chance)

    def update(self, memory: PlannerMemory, transition: Transition, chance: Chance) -> PlannerMemory:
        state, action, next_state = transition.state, transition.action, transition.next_state
        visits = memory.visits[state, action] + 1
        old_mean = memory.mean_reward[state, action]
        mean = old_mean + (transition.reward - old_mean) / visits
        has_always_terminated = memory.successors.latest[state, action] == NO_ENTRY
        successors, count = memory.successors.add(state, action, next_state, where=~transition.terminated)

        # A step that goes as the pair always has leaves the model as it was, and needs no new plan.
        is_as_always = (mean == old_mean) & jnp.where(transition.terminated, has_always_terminated, count == visits)
        is_news = self.is_known(visits) & ~(is_as_always & self.is_known(visits - 1))
        model = memory.model
        if isinstance(model, SparseModel):
            model = when(is_news, lambda old: old.with_pair(state, action, mean, visits, successors, self.gamma), model)

        allowed = remembered_masks(memory.allowed, transition)
        if allowed is not None and memory.allowed is not None:
            for seen in (state, next_state):
                is_news |= jnp.any(allowed[seen] != memory.allowed[seen])

        return PlannerMemory(
            visits=memory.visits.at[state, action].set(visits),
            mean_reward=memory.mean_reward.at[state, action].set(mean),
            successors=successors,
            allowed=allowed,
            plan=memory.plan._replace(has_converged=memory.plan.has_converged & ~is_news),
            model=model,
        )

    def replan(self, memory: PlannerMemory, chance: Chance) -> PlannerMemory:
        """On a `SparseModel`, if that has changed."""
        states, rewards, transitions, _ = memory.model

        def planned(plan: Plan) -> Plan:
            return self.planned(memory._replace(plan=plan), states, transitions, rewards).plan

        return memory._replace(plan=when(~memory.plan.has_converged, planned, memory.plan))

    def planned(
        self, memory: PlannerMemory, states: IndexSet, transitions: planning.Transitions, rewards: Array
    ) -> PlannerMemory:
        """With a plan for these states."""
        problem = Problem(states, transitions, rewards, memory.allowed, self.gamma, self.sweeps)
        # At gamma = 1, a loop with no reward keeps any value that is too high. So the plan then starts from a lower
        # bound, not from the last plan.
        plan = when(jnp.asarray(self.gamma == 1), lambda plan: planning.lower_bound(problem, plan), memory.plan)
        method = planning.value_iteration if self.planner == "value_iteration" else planning.policy_iteration
        return memory._replace(plan=method(problem, plan))

    def values(self, memory: PlannerMemory) -> Array:
        return memory.q

    def fixed_point(self) -> FixedPoint:
        return FixedPoint(self.gamma)
