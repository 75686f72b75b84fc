"""Dynamic programming on an exact model.

With epsilon, a chosen action is replaced by a random one with that probability, so the results are those of the
best epsilon-greedy policy. All arrays are by node.

At gamma = 1, a policy must be *proper*: sure to terminate, or to *idle*, which is to go on for ever with no
rewards. Either is treated as one more action, "stop", which is worth 0 and has the index `n_actions`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from batchq.api.errors import BatchqError
from batchq.exact import chains
from batchq.exact.model import Model
from batchq.learners.bellman import epsilon_greedy_value

TOLERANCE = 1e-11  # relative
MAX_ITERATIONS = 1_000_000


class Unbounded(BatchqError):
    """At gamma = 1, some total reward has no limit."""


@dataclass(frozen=True)
class Problem:
    """A model, and the discount and the exploration under which it is to be solved."""

    model: Model
    gamma: float
    epsilon: float

    def q(self, v: np.ndarray) -> np.ndarray:
        """Q(s, a) = r(s, a) + gamma E[V(s')]"""
        return self.model.rewards + self.gamma * self.model.expected_next(v)

    def v(self, q: np.ndarray) -> np.ndarray:
        """V(s) = max_a Q(s, a), or its epsilon-greedy counterpart."""
        return epsilon_greedy_value(q, self.model.allowed, self.epsilon)

    def with_exploration(self, x: np.ndarray) -> np.ndarray:
        """(node, action): the expected `x` of the action that is taken, for each action that is chosen."""
        if_exploring = (self.model.uniform * x).sum(axis=1, keepdims=True)
        return (1 - self.epsilon) * x + self.epsilon * if_exploring

    def policy(self, choices: np.ndarray) -> np.ndarray:
        """The policy that chooses uniformly from a mask, and explores. An empty row stays empty."""
        count = choices.sum(axis=1, keepdims=True)
        policy = (1 - self.epsilon) * choices / count.clip(1) + self.epsilon * self.model.uniform
        return (count > 0) * policy

    def evaluate(self, choices: np.ndarray) -> np.ndarray:
        """Policy evaluation: V = r + gamma P V."""
        policy = self.policy(choices)
        rewards = (policy * self.model.rewards).sum(axis=1)
        return chains.values(self.model.chain(policy), rewards, self.gamma)

    def one_hot(self, actions: np.ndarray) -> np.ndarray:
        return actions[:, None] == np.arange(self.model.n_actions)


def policy_iteration(problem: Problem) -> np.ndarray:
    """Evaluate a policy exactly, make it greedy, and repeat. Returns V."""
    allowed = problem.model.allowed
    if problem.gamma == 1:
        can_stop = can_idle(problem)
        actions = _proper_policy(problem, allowed, can_stop)
    else:
        can_stop = problem.model.terminal
        q_of_uniform = problem.q(problem.evaluate(allowed))
        actions = np.where(allowed, q_of_uniform, -np.inf).argmax(axis=1)
    v, _ = _improve(problem, actions, allowed, can_stop)
    return v


def value_iteration(problem: Problem) -> np.ndarray:
    """V(s) <- max_a (r + gamma E[V(s')]), until nothing changes. Returns V."""
    return _converge(problem, lambda v: problem.v(problem.q(v)), _initial_values(problem))


def q_value_iteration(problem: Problem) -> np.ndarray:
    """Q(s, a) <- r + gamma E[max_a' Q(s', a')], until nothing changes. Returns V."""
    q = _converge(problem, lambda q: problem.q(problem.v(q)), problem.q(_initial_values(problem)))
    return problem.v(q)


METHODS = {method.__name__: method for method in (policy_iteration, value_iteration, q_value_iteration)}


def greedy_actions(model: Model, q: np.ndarray) -> np.ndarray:
    """The first best action of each node, where differences at the level of rounding are ties."""
    q = np.where(model.allowed, q, -np.inf)
    best = q.max(axis=1, keepdims=True)
    return np.argmax(q >= best - 1e-12 * abs(best), axis=1)


def proper_greedy_actions(problem: Problem, v: np.ndarray) -> np.ndarray:
    """At gamma = 1, a plain argmax can loop for ever. Of the best actions, take those that end soonest."""
    error = _rounding_error(problem, v)
    try:
        return _quickest_best_actions(problem, v, error / 100)  # more would call a small true loss a tie
    except Unbounded:  # rounding hid the ties that lead to an ending
        return _quickest_best_actions(problem, v, 10 * error)


def _quickest_best_actions(problem: Problem, v: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    """Solve a shortest path problem over the actions that are within `tolerance` of the best."""
    model = problem.model
    best = model.allowed & (problem.with_exploration(problem.q(v)) >= v[:, None] - tolerance)
    can_terminate = np.isfinite(chains.distances(model.chain(problem.policy(best)), model.terminal))
    idle_actions = _idle_actions(problem)
    idling_is_best = idle_actions.any(axis=1) & (v <= tolerance.min(axis=1))
    can_stop = model.terminal | (idling_is_best & ~can_terminate)

    step_costs = np.where(model.terminal[:, None], 0, -1.0 * model.allowed)
    shortest_path = replace(problem, model=replace(model, rewards=step_costs))
    _, actions = _improve(shortest_path, _proper_policy(problem, best, can_stop), best, can_stop)
    stops = actions == model.n_actions
    return np.where(stops, idle_actions.argmax(axis=1), actions)


def _improve(
    problem: Problem, actions: np.ndarray, choices: np.ndarray, can_stop: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Policy iteration from `actions`, over the mask `choices`. Returns V and the final actions.

    An action is replaced only by one that is better by more than rounding could explain.
    """
    model = problem.model
    tried = set()
    while True:
        v = problem.evaluate(problem.one_hot(actions))
        if not np.isfinite(v).all():
            node = model.label(np.isfinite(v).argmin())
            raise unbounded(model, f"from {node}, a policy can collect rewards for ever")

        error = _rounding_error(problem, v)
        action_values = np.where(choices, problem.with_exploration(problem.q(v)), -np.inf) - error
        stop_values = np.where(can_stop, -error.min(axis=1), -np.inf)
        values = np.column_stack([action_values, stop_values])
        improves = values.max(axis=1) > v

        key = hash(actions.tobytes())
        if not improves.any() or key in tried:
            return v, actions
        tried.add(key)
        actions = np.where(improves, values.argmax(axis=1), actions)


def has_positive_loop(problem: Problem) -> bool:
    """Whether some policy can go on for ever at a gain. With every node free to stop, only that is unbounded."""
    model = problem.model
    stop_everywhere = np.full(model.size, model.n_actions)
    try:
        _improve(problem, stop_everywhere, model.allowed, can_stop=np.ones(model.size, bool))
    except Unbounded:
        return True
    return False


def can_idle(problem: Problem) -> np.ndarray:
    """For each node: whether a policy can go on from it with no more rewards. A terminal node can."""
    return np.asarray(_idle_actions(problem).any(axis=1))


def _idle_actions(problem: Problem) -> np.ndarray:
    """(node, action): the choices that pay nothing, and lead only to nodes that have such a choice too."""
    model = problem.model
    idle = model.allowed & (problem.with_exploration(abs(model.rewards)) == 0)
    while True:
        cannot_idle = ~idle.any(axis=1)
        risk = problem.with_exploration(model.expected_next(cannot_idle.astype(float)))
        leaves = idle & (risk > 0)
        if not leaves.any():
            return idle
        idle &= ~leaves


def _proper_policy(problem: Problem, choices: np.ndarray, can_stop: np.ndarray) -> np.ndarray:
    """Each node stops if it can, or takes the choice that most likely leads closer to a node that can."""
    model = problem.model
    distance = chains.distances(model.chain(problem.policy(choices)), can_stop)
    if np.isinf(distance).any():
        node = model.label(np.isinf(distance).argmax())
        raise unbounded(model, f"from {node}, no episode ends and the rewards never stop")

    transitions = model.transitions
    pair = np.repeat(np.arange(choices.size), np.diff(transitions.indptr))
    is_closer = distance[transitions.indices] < distance[pair // model.n_actions]
    progress = np.bincount(pair, transitions.data * is_closer, choices.size).reshape(choices.shape)
    return np.where(can_stop, model.n_actions, np.where(choices, progress, -1).argmax(axis=1))


def _initial_values(problem: Problem) -> np.ndarray:
    """Zero, or at gamma = 1 a proper policy's values: there, iterating from zero can converge too high."""
    if problem.gamma < 1:
        return np.zeros(problem.model.size)
    policy_iteration(problem)  # refuses unbounded values, on which the iteration would never converge
    actions = _proper_policy(problem, problem.model.allowed, can_idle(problem))
    return problem.evaluate(problem.one_hot(actions))


def _converge(problem: Problem, backup: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    """Apply `backup` to V or Q until it no longer changes them."""
    tolerance = max(TOLERANCE * (1 - problem.gamma), 4e-16)
    for _ in range(MAX_ITERATIONS):
        previous = values
        values = backup(previous)
        v = values if values.ndim == 1 else problem.v(values)
        scale = np.maximum(abs(values), abs(v).max())
        if (abs(values - previous) <= tolerance * scale).all():
            return values
    raise BatchqError(
        f"the values had not settled after {MAX_ITERATIONS:,} iterations: use the method policy_iteration"
    )


def _rounding_error(problem: Problem, v: np.ndarray) -> np.ndarray:
    """(node, action): how far rounding may have moved its value. A huge penalty elsewhere hardly adds to it."""
    model = problem.model
    magnitude = problem.with_exploration(abs(model.rewards) + model.expected_next(abs(v))) + abs(v)[:, None]
    return TOLERANCE * magnitude + 1e-13 * abs(v).max()


def unbounded(model: Model, reason: str) -> Unbounded:
    advice = "Use a gamma below 1, or a horizon"
    return Unbounded(f"{model.name} has unbounded values at gamma = 1: {reason}. {advice}")
