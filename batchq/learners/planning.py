"""Value iteration and policy iteration on a learner's own model.

Unlike the exact solvers, they are written for one run. They change their arrays in place, so that they lower.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array

from batchq.learners.bellman import greedy_value
from batchq.learners.masks import allowed_in
from batchq.learners.parts.index_set import IndexSet
from batchq.tracing.loops import Carry, Chunk, when

# In horizons, which are 1 / (1 - gamma) sweeps:
_TO_CONVERGE = 30  # from anywhere, by plain sweeps
_TO_EXTRAPOLATE = 10
_LEAST_GAIN = 4  # by which an extrapolation must shrink the next change


class Transitions(Protocol):
    def add_expected(self, ahead: Array, value_of: Callable[[Array], Array]) -> Array:
        """ahead(s, a) + gamma E[value_of(s')]"""


class DenseTransitions(NamedTuple):
    weights: Array
    """gamma P, as (next state, state, action)."""

    def add_expected(self, ahead: Array, value_of: Callable[[Array], Array]) -> Array:
        return ahead + jnp.sum(self.weights * value_of(jnp.arange(len(ahead)))[:, None, None], axis=0)


class Problem(NamedTuple):
    """An MDP. A plan changes only the values of its `states`."""

    states: IndexSet
    transitions: Transitions
    rewards: Array
    allowed: Array | None
    gamma: Array | float
    max_sweeps: int

    def allowed_in(self, states: Array) -> Array:
        return allowed_in(self.allowed, states, self.rewards.shape[1])

    def may_extrapolate(self, sweeps_made: Array) -> Array:
        """An extrapolation can overshoot. So it is tried only for a while, and if plain sweeps can still mend it."""
        has_time = (self.max_sweeps - sweeps_made) * (1 - self.gamma) > _TO_CONVERGE
        return has_time & (sweeps_made * (1 - self.gamma) < _TO_EXTRAPOLATE)

    def greedy_values(self, states: Array, rows: Array) -> Array:
        return greedy_value(rows, self.allowed_in(states))


class Plan(NamedTuple):
    q: Array
    v: Array
    changes: Array
    """Of `v`, in the latest sweep."""
    ahead: Array
    """Where a sweep adds up gamma E[V(s')]. Between sweeps it is zero."""
    policy: Array | None
    """Only policy iteration has one."""
    has_converged: Array

    @classmethod
    def flat(cls, shape: tuple[int, int], value: Array | float, has_policy: bool) -> Self:
        q = jnp.full(shape, value, float)
        policy = jnp.zeros(len(q), jnp.uint32) if has_policy else None
        return cls(q, q[:, 0], jnp.zeros(len(q)), jnp.zeros(shape), policy, jnp.bool_(True))


def value_iteration(problem: Problem, plan: Plan) -> Plan:
    """Back up the greedy values until they converge."""
    return _sweep_until_converged(problem, plan, problem.greedy_values)


def policy_iteration(problem: Problem, plan: Plan) -> Plan:
    """Evaluate the policy, make it greedy, and repeat until it is stable. A tie keeps the current action.

    Evaluation is by sweeps, because at gamma = 1 the equations of a policy that never terminates are singular.
    """

    def evaluate_and_improve(plan: Plan, iteration: Array) -> tuple[Plan, Array]:
        policy = _policy_of(plan)
        plan = _sweep_until_converged(problem, plan, lambda states, rows: _chosen(rows, policy[states]))
        return _improved(problem, plan, margin=100 * _tolerance(_largest_value(problem, plan)))

    plan, _ = _improved(problem, plan, margin=None)
    plan, is_stable = _repeat_while_changing(evaluate_and_improve, plan, problem.max_sweeps)
    return plan._replace(has_converged=plan.has_converged & is_stable)


def lower_bound(problem: Problem, plan: Plan) -> Plan:
    """The values that there would be with only the negative rewards."""
    v = problem.states.for_each(lambda chunk, states, v: v.at[chunk.targets(states)].set(0), plan.v)
    return _sweep_until_converged(problem, plan._replace(v=v), problem.greedy_values, lambda x: jnp.minimum(x, 0))


class _Largest(NamedTuple):
    """The largest magnitudes in a sweep."""

    value: Array
    change: Array
    surprise: Array
    """By which a change differs from the one before it, times the ratio at which changes have been shrinking."""


def _sweep_until_converged(
    problem: Problem,
    plan: Plan,
    state_values: Callable[[Array, Array], Array],
    counted: Callable[[Array], Array] = lambda x: x,
) -> Plan:
    """Each sweep is Q = counted(r) + gamma E[counted(V(s'))], and then V = state_values(states, Q).

    Once all changes shrink at one ratio, the rest of their geometric series is added at once.
    """
    zero = jnp.zeros((), plan.v.dtype)

    def sweep(carry: tuple[Plan, Array, Array], iteration: Array) -> tuple[tuple[Plan, Array, Array], Array]:
        plan, last_change, ratio = carry

        def back_up(chunk: Chunk, states: Array, carry: tuple[Plan, _Largest]) -> tuple[Plan, _Largest]:
            plan, largest = carry
            rows = counted(problem.rewards[states]) + plan.ahead[states]
            values = state_values(states, rows)
            changes = values - plan.v[states]
            found = values, changes, changes - ratio * plan.changes[states]
            targets = chunk.targets(states)
            plan = plan._replace(
                q=plan.q.at[targets].set(rows),
                v=plan.v.at[targets].set(values),
                changes=plan.changes.at[targets].set(changes),
                ahead=plan.ahead.at[targets].set(0),
            )
            return plan, _Largest._make(_largest(chunk, *pair) for pair in zip(largest, found, strict=True))

        ahead = problem.transitions.add_expected(plan.ahead, lambda states: counted(plan.v[states]))
        plan, largest = problem.states.for_each(back_up, (plan._replace(ahead=ahead), _Largest(zero, zero, zero)))

        is_changing = largest.change > _tolerance(largest.value)
        is_geometric = _LEAST_GAIN * largest.surprise < (1 - ratio) * largest.change
        extrapolates = is_changing & is_geometric & problem.may_extrapolate(iteration)
        plan = when(extrapolates, lambda plan: _extrapolated(problem, plan, ratio / (1 - ratio)), plan)
        return (plan, largest.change, jnp.where(last_change > 0, largest.change / last_change, 0)), is_changing

    (plan, _, _), has_converged = _repeat_while_changing(sweep, (plan, zero, zero), problem.max_sweeps)
    return plan._replace(has_converged=has_converged)


def _extrapolated(problem: Problem, plan: Plan, factor: Array) -> Plan:
    def add_some(chunk: Chunk, states: Array, v: Array) -> Array:
        return v.at[chunk.targets(states)].add(factor * plan.changes[states])

    return plan._replace(v=problem.states.for_each(add_some, plan.v))


def _improved(problem: Problem, plan: Plan, margin: Array | None) -> tuple[Plan, Array]:
    """With greedy actions wherever they are better by a margin, if one is given. And whether there were any."""

    def improve_some(chunk: Chunk, states: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        policy, has_changed = carry
        rows = jnp.where(problem.allowed_in(states), plan.q[states], -jnp.inf)
        is_better = True if margin is None else rows.max(axis=1) > _chosen(rows, policy[states]) + margin
        policy = policy.at[chunk.targets(states, is_better)].set(rows.argmax(axis=1).astype(policy.dtype))
        return policy, has_changed | jnp.any(chunk.is_inside & is_better)

    policy, has_changed = problem.states.for_each(improve_some, (_policy_of(plan), jnp.bool_(False)))
    return plan._replace(policy=policy), has_changed


def _policy_of(plan: Plan) -> Array:
    assert plan.policy is not None
    return plan.policy


def _chosen(rows: Array, actions: Array) -> Array:
    return jnp.take_along_axis(rows, actions[:, None], axis=1, mode="clip")[:, 0]


def _largest_value(problem: Problem, plan: Plan) -> Array:
    zero = jnp.zeros((), plan.v.dtype)
    return problem.states.for_each(lambda chunk, states, size: _largest(chunk, size, plan.v[states]), zero)


def _largest(chunk: Chunk, so_far: Array, values: Array) -> Array:
    """In magnitude. NaN is left out."""
    return jnp.where(chunk.is_inside & (abs(values) > so_far), abs(values), so_far).max()


def _tolerance(size: Array) -> Array:
    return max(1e-10, 2 * float(jnp.finfo(size.dtype).eps)) * size


def _repeat_while_changing(
    iterate: Callable[[Carry, Array], tuple[Carry, Array]], carry: Carry, max_iterations: int
) -> tuple[Carry, Array]:
    """`carry, changed = iterate(carry, iteration)` until `changed` is false, or too often. Also gives which it was."""

    def should_continue(loop: tuple[Carry, Array, Array]) -> Array:
        _, changed, iteration = loop
        return changed & (iteration < max_iterations)

    def body(loop: tuple[Carry, Array, Array]) -> tuple[Carry, Array, Array]:
        carry, _, iteration = loop
        carry, changed = iterate(carry, iteration)
        return carry, changed, iteration + 1

    carry, changed, _ = jax.lax.while_loop(should_continue, body, (carry, jnp.bool_(True), jnp.int32(0)))
    return carry, ~changed
