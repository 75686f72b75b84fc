"""`Planner`, the base of the model-based learners, and the dynamic programming that it runs on its model.

Unlike the exact solvers, these algorithms are written for one run, and are batched with the runs.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from batchq.api.chance import Carry, Chance
from batchq.api.fields import Probability, Range
from batchq.api.learner import FixedPoint, Learner, Observation, Transition
from batchq.api.world import World
from batchq.learners.bellman import greedy, greedy_value
from batchq.learners.exploration import random_index

Backup = Callable[[Array], Array]
"""V -> Q: the model's r + gamma E[V(s')]."""


class PlannerMemory(NamedTuple):
    """The memory of `ModelBased`, `RMax` and `PSRL`. Each array but `arrivals` has the shape (n_states, n_actions).

    Attributes:
        q: the values of the latest plan.
        visits: how often each state and action has been taken.
        arrivals: how often each (state, action, next state) was seen, in a step that did not terminate.
        mean_reward: the mean of the rewards of each state and action.
        allowed: the action mask of each state. All actions count as allowed in a state that it has not seen.

    >>> memory = bq.rollout(bq.worlds.Track(), bq.learners.ModelBased(), seed=0, steps=5).memory
    >>> memory.arrivals.shape, int(memory.visits.sum())
    ((10, 3, 10), 5)
    """

    q: Array
    visits: Array
    arrivals: Array
    mean_reward: Array
    allowed: Array


class Planner(Learner):
    """Counts what happens, plans on a model made from the counts, and acts greedily on the plan.

    It plans at the start and after every `replan_every` steps. A subclass defines `model`.
    """

    gamma: Probability = 0.95
    replan_every: Annotated[int, Range(1)] = 100
    planner: Literal["value_iteration", "policy_iteration"] = "value_iteration"
    sweeps: Annotated[int, Range(1, 10**9)] = 1000

    @abstractmethod
    def model(self, memory: PlannerMemory, chance: Chance) -> tuple[Array, Array]:
        """Transition probabilities (state, action, next state), and rewards (state, action).

        A row of probabilities sums to 1 minus the probability of termination.
        """

    def init(self, world: World, chance: Chance) -> PlannerMemory:
        shape = world.n_states, world.n_actions
        zeros = jnp.zeros(shape)
        arrivals = jnp.zeros((*shape, world.n_states), int)
        memory = PlannerMemory(
            q=zeros,
            visits=zeros.astype(int),
            arrivals=arrivals,
            mean_reward=zeros,
            allowed=jnp.ones(shape, bool),
        )
        return self.replan(memory, chance)

    def act(self, memory: PlannerMemory, observation: Observation, chance: Chance) -> Array:
        return random_index(greedy(memory.q[observation.state], observation.allowed, "random"), chance)

    def update(self, memory: PlannerMemory, transition: Transition, chance: Chance) -> PlannerMemory:
        state, action, next_state = transition.state, transition.action, transition.next_state
        visits = memory.visits[state, action] + 1
        mean = memory.mean_reward[state, action]
        next_allowed = jnp.where(transition.terminated, memory.allowed[next_state], transition.next_allowed)
        return memory._replace(
            visits=memory.visits.at[state, action].set(visits),
            arrivals=memory.arrivals.at[state, action, next_state].add(~transition.terminated),
            mean_reward=memory.mean_reward.at[state, action].set(mean + (transition.reward - mean) / visits),
            allowed=memory.allowed.at[next_state].set(next_allowed).at[state].set(transition.allowed),
        )

    def replan(self, memory: PlannerMemory, chance: Chance) -> PlannerMemory:
        probabilities, rewards = self.model(memory, chance)
        probabilities = probabilities.astype(memory.q.dtype)
        rewards = rewards.astype(memory.q.dtype)

        def backup(rewards: Array, v: Array) -> Array:
            return rewards + self.gamma * jnp.sum(probabilities * v, axis=-1)

        # At gamma = 1, a loop with no reward keeps any value that is too high. So the plan then starts from a lower
        # bound, not from the last plan: from the values of the model with only its negative rewards.
        costs = jnp.where(self.gamma < 1, 0, jnp.minimum(rewards, 0))
        lower_bound = value_iteration(partial(backup, costs), jnp.zeros_like(rewards), memory.allowed, self.sweeps)
        start = jnp.where(self.gamma < 1, memory.q, lower_bound)

        plan = value_iteration if self.planner == "value_iteration" else policy_iteration
        return memory._replace(q=plan(partial(backup, rewards), start, memory.allowed, self.sweeps))

    def values(self, memory: PlannerMemory) -> Array:
        return memory.q

    def fixed_point(self) -> FixedPoint:
        return FixedPoint(self.gamma)


def value_iteration(backup: Backup, q: Array, allowed: Array, sweeps: int) -> Array:
    """Back up the greedy values until they converge."""
    return _sweep_until_converged(lambda q: backup(greedy_value(q, allowed)), q, sweeps)


def policy_iteration(backup: Backup, q: Array, allowed: Array, sweeps: int) -> Array:
    """Evaluate the policy, make it greedy, and repeat until it is stable. A tie keeps the current action.

    Evaluation is by sweeps, because at gamma = 1 the equations of a policy that never terminates are singular.
    """

    def greedy_policy(q: Array) -> Array:
        return jnp.argmax(jnp.where(allowed, q, -jnp.inf), axis=1)

    def policy_values(q: Array, policy: Array) -> Array:
        return jnp.take_along_axis(q, policy[:, None], axis=1)[:, 0]

    def evaluate_and_improve(carry: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        q, policy = carry
        q = _sweep_until_converged(lambda q: backup(policy_values(q, policy)), q, sweeps)
        can_improve = greedy_value(q, allowed) > policy_values(q, policy) + 100 * _tolerance(q)
        policy = jnp.where(can_improve, greedy_policy(q), policy)
        return (q, policy), can_improve.any()

    q, _ = _repeat_while_changing(evaluate_and_improve, (q, greedy_policy(q)), sweeps)
    return q


def _tolerance(q: Array) -> Array:
    relative = max(1e-10, 2 * float(jnp.finfo(q.dtype).eps))
    return relative * abs(q).max()


def _sweep_until_converged(sweep: Callable[[Array], Array], q: Array, max_sweeps: int) -> Array:
    def iterate(q: Array) -> tuple[Array, Array]:
        new_q = sweep(q).astype(q.dtype)
        return new_q, abs(new_q - q).max() > _tolerance(new_q)

    return _repeat_while_changing(iterate, q, max_sweeps)


def _repeat_while_changing(iterate: Callable[[Carry], tuple[Carry, Array]], carry: Carry, max_iterations: int) -> Carry:
    """Apply `carry, changed = iterate(carry)` until `changed` is false, at most `max_iterations` times."""

    def should_continue(loop: tuple[Carry, Array, Array]) -> Array:
        _, changed, iteration = loop
        return changed & (iteration < max_iterations)

    def body(loop: tuple[Carry, Array, Array]) -> tuple[Carry, Array, Array]:
        carry, _, iteration = loop
        carry, changed = iterate(carry)
        return carry, changed, iteration + 1

    carry, _, _ = jax.lax.while_loop(should_continue, body, (carry, jnp.bool_(True), jnp.int32(0)))
    return carry
