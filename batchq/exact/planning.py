"""Dynamic programming on an exact model.

With epsilon, every choice is carried out epsilon-greedily, so the results are those of the best
epsilon-greedy policy. All arrays are by node.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from batchq.api.errors import BatchqError
from batchq.exact import chains
from batchq.exact.model import Model
from batchq.learners.bellman import epsilon_greedy_value

TOLERANCE = 1e-11  # relative
MAX_SWEEPS = 1_000_000


class Unbounded(BatchqError):
    """At gamma = 1, some total reward has no limit."""


@dataclass(frozen=True)
class Problem:
    model: Model
    gamma: float
    epsilon: float

    def q(self, v: np.ndarray) -> np.ndarray:
        """Q(s, a) = r(s, a) + gamma E[V(s')]"""
        return self.model.rewards + self.gamma * self.model.ahead(v)

    def v(self, q: np.ndarray) -> np.ndarray:
        """V(s) = max_a Q(s, a), or its epsilon-greedy counterpart."""
        return epsilon_greedy_value(q, self.model.allowed, self.epsilon)

    def carried_out(self, x: np.ndarray) -> np.ndarray:
        """The expected `x` of the action that is taken, for each action that is chosen."""
        return (1 - self.epsilon) * x + self.epsilon * (self.model.uniform * x).sum(axis=1, keepdims=True)

    def behaviour(self, choices: np.ndarray) -> np.ndarray:
        """The distribution of actions that comes of choosing evenly from a mask. An empty row stays empty."""
        count = choices.sum(axis=1, keepdims=True)
        return (count > 0) * ((1 - self.epsilon) * choices / count.clip(1) + self.epsilon * self.model.uniform)

    def value_of(self, choices: np.ndarray) -> np.ndarray:
        """Policy evaluation: V = r + gamma P V."""
        policy = self.behaviour(choices)
        return chains.values(self.model.chain(policy), (policy * self.model.rewards).sum(axis=1), self.gamma)

    def mask(self, actions: np.ndarray) -> np.ndarray:
        return actions[:, None] == np.arange(self.model.n_actions)


def policy_iteration(problem: Problem) -> np.ndarray:
    """Evaluate a policy exactly, make it greedy, and repeat. Gives V."""
    allowed = problem.model.allowed
    if problem.gamma == 1:
        can_stop = can_idle(problem)
        return _improve(problem, _heading_out(problem, allowed, can_stop), allowed, can_stop)[0]
    first = np.where(allowed, problem.q(problem.value_of(allowed)), -np.inf).argmax(axis=1)
    return _improve(problem, first, allowed, problem.model.terminal)[0]


def value_iteration(problem: Problem) -> np.ndarray:
    """V(s) <- max_a (r + gamma E[V(s')]), until nothing changes. Gives V."""
    return _iterate(lambda v: problem.v(problem.q(v)), _first_guess(problem), problem)


def q_value_iteration(problem: Problem) -> np.ndarray:
    """Q(s, a) <- r + gamma E[max_a' Q(s', a')], until nothing changes. Gives V."""
    return problem.v(_iterate(lambda q: problem.q(problem.v(q)), problem.q(_first_guess(problem)), problem))


METHODS = {method.__name__: method for method in (policy_iteration, value_iteration, q_value_iteration)}


def best_actions(model: Model, q: np.ndarray) -> np.ndarray:
    """The first best action of each node, where differences at the level of rounding are ties."""
    q = np.where(model.allowed, q, -np.inf)
    best = q.max(axis=1, keepdims=True)
    return np.argmax(q >= best - 1e-12 * abs(best), axis=1)


def ending_actions(problem: Problem, v: np.ndarray) -> np.ndarray:
    """At gamma = 1, a plain argmax can loop for ever. Of the best actions, take those that end soonest."""
    try:
        return _soonest(problem, v, _noise(problem, v) / 100)  # a wider slack would call a small true loss a tie
    except Unbounded:  # rounding hid the ties that lead out
        return _soonest(problem, v, 10 * _noise(problem, v))


def _soonest(problem: Problem, v: np.ndarray, slack: np.ndarray) -> np.ndarray:
    model, worth = problem.model, problem.carried_out(problem.q(v))
    best = model.allowed & (worth >= v[:, None] - slack)
    can_end = np.isfinite(chains.distances(model.chain(problem.behaviour(best)), model.terminal))
    idling = _idling(problem)
    can_stop = model.terminal | (idling.any(axis=1) & (v <= slack.min(axis=1)) & ~can_end)
    timed = replace(problem, model=replace(model, rewards=np.where(model.terminal[:, None], 0, -1.0 * model.allowed)))
    _, actions = _improve(timed, _heading_out(problem, best, can_stop), best, can_stop)
    return np.where(actions < model.n_actions, actions, idling.argmax(axis=1))


def _improve(
    problem: Problem, actions: np.ndarray, choices: np.ndarray, can_stop: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Policy iteration from `actions`, keeping the incumbent on ties. Stopping is one more action, worth 0."""
    model, tried = problem.model, set()
    while True:
        v = problem.value_of(problem.mask(actions))
        for node in np.flatnonzero(~np.isfinite(v)):
            raise unbounded(model, f"from {model.label(node)}, a policy can collect rewards for ever")
        worth, noise = np.where(choices, problem.carried_out(problem.q(v)), -np.inf), _noise(problem, v)
        worth = np.column_stack([worth - noise, np.where(can_stop, -noise.min(axis=1), -np.inf)])
        better = worth.max(axis=1) > v
        if not better.any() or hash(actions.tobytes()) in tried:
            return v, actions
        tried.add(hash(actions.tobytes()))
        actions = np.where(better, worth.argmax(axis=1), actions)


def has_a_gaining_loop(problem: Problem) -> bool:
    """Whether some policy can go on for ever at a gain. It is found by letting every node stop."""
    model = problem.model
    try:
        _improve(problem, np.full(model.size, model.n_actions), model.allowed, np.ones(model.size, bool))
    except Unbounded:
        return True
    return False


def _idling(problem: Problem) -> np.ndarray:
    """The choices with which a policy can go on and on while nothing more is paid. That is as good as an end."""
    idling = problem.model.allowed & (problem.carried_out(abs(problem.model.rewards)) == 0)
    while (leaving := idling & (problem.carried_out(problem.model.ahead(1.0 * ~idling.any(axis=1))) > 0)).any():
        idling &= ~leaving
    return idling


def can_idle(problem: Problem) -> np.ndarray:
    return np.asarray(_idling(problem).any(axis=1))


def _heading_out(problem: Problem, choices: np.ndarray, can_stop: np.ndarray) -> np.ndarray:
    """A policy that surely ends: each node stops if it can, or takes the likeliest way closer to one that can."""
    model, transitions = problem.model, problem.model.transitions
    distance = chains.distances(model.chain(problem.behaviour(choices)), can_stop)
    for node in np.flatnonzero(np.isinf(distance)):
        raise unbounded(model, f"from {model.label(node)}, no episode ends and the rewards never stop")
    row = np.repeat(np.arange(choices.size), np.diff(transitions.indptr))
    closer = transitions.data * (distance[transitions.indices] < distance[row // model.n_actions])
    progress = np.bincount(row, closer, choices.size).reshape(choices.shape)
    return np.where(can_stop, model.n_actions, np.where(choices, progress, -1).argmax(axis=1))


def _first_guess(problem: Problem) -> np.ndarray:
    """Zero. But at gamma = 1, zero can settle above the truth, so there we rise from a policy that ends."""
    if problem.gamma < 1:
        return np.zeros(problem.model.size)
    policy_iteration(problem)  # refuses unbounded values, which the iteration would chase for ever
    actions = _heading_out(problem, problem.model.allowed, can_idle(problem))
    return problem.value_of(problem.mask(actions))


def _iterate(backup: Callable[[np.ndarray], np.ndarray], x: np.ndarray, problem: Problem) -> np.ndarray:
    for _ in range(MAX_SWEEPS):
        x, before = backup(x), x
        largest = abs(x if x.ndim == 1 else problem.v(x)).max()
        if (abs(x - before) <= max(TOLERANCE * (1 - problem.gamma), 4e-16) * np.maximum(abs(x), largest)).all():
            return x
    raise BatchqError(f"the values had not settled after {MAX_SWEEPS:,} sweeps: use the method policy_iteration")


def _noise(problem: Problem, v: np.ndarray) -> np.ndarray:
    """How far rounding may have moved the worth of each choice. A huge penalty elsewhere hardly adds to it."""
    size = problem.carried_out(abs(problem.model.rewards) + problem.model.ahead(abs(v))) + abs(v)[:, None]
    return TOLERANCE * size + 1e-13 * abs(v).max()


def unbounded(model: Model, reason: str) -> Unbounded:
    return Unbounded(f"{model.name} has unbounded values at gamma = 1: {reason}. Use a gamma below 1, or a horizon")
