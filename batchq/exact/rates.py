"""The most reward per step, where one episode follows another."""

from dataclasses import replace

import numpy as np

from batchq.api.errors import BatchqError
from batchq.exact import chains, planning, progress
from batchq.exact.problem import Problem

_QUICK_ITERATIONS = 500
_ROUGH_GAMMA, _FINE_GAMMA = 1 - 1e-5, 1 - 1e-9
_MAX_ROUNDS = 10


def best_rate(problem: Problem) -> float:
    tolerance = 1e-11 * abs(problem.model.rewards).max()
    rate = _by_relative_value_iteration(problem, tolerance)
    return _by_discounted_problems(problem, tolerance) if rate is None else rate


def _by_relative_value_iteration(problem: Problem, tolerance: float) -> float | None:
    """The rate lies between the least and the most that a backup adds to any node. None if they are slow to meet."""
    model = problem.model
    live = ~model.terminal
    v = np.zeros(model.size)
    for _ in range(_QUICK_ITERATIONS):
        backed_up = problem.v(problem.q(v + model.resets @ v))
        added = (backed_up - v)[live]
        if np.ptp(added) <= tolerance:
            return float(added.min() + added.max()) / 2
        v[live] += 0.8 * (added - added[0])  # a full step would never converge in a periodic world
        progress.advance("iterations", 1)
    return None


def _by_discounted_problems(problem: Problem, tolerance: float) -> float:
    """The exact rate of a policy that is best at a gamma very near 1.

    The best rate so far is taken off each reward, which keeps the values small enough to tell the actions apart.
    """
    model = problem.model
    steps = (~model.terminal).astype(float)
    transitions = model.transitions + model.resets[np.arange(model.size).repeat(model.n_actions)]
    endless = replace(model, transitions=transitions, factors=None, terminal=np.zeros(model.size, bool))

    def rates_of_best_policy(gamma: float, rate: float) -> np.ndarray:
        discounted = Problem(replace(endless, rewards=model.rewards - rate * steps[:, None]), gamma, problem.epsilon)
        actions = planning.greedy_actions(endless, discounted.q(planning.auto(discounted)))
        policy = problem.policy(problem.one_hot(actions))
        return chains.gains(endless.chain(policy), (policy * model.rewards).sum(axis=1), steps, count=1)

    rates = rates_of_best_policy(_ROUGH_GAMMA, 0)
    for _ in range(_MAX_ROUNDS):
        before, rates = rates, np.maximum(rates, rates_of_best_policy(_FINE_GAMMA, rates.max()))
        if (rates <= before + tolerance).all():
            break
    if not np.ptp(rates) <= 10 * tolerance:
        raise BatchqError(
            f"the best reward rate of {model.name} differs from state to state: "
            f"it lies between {rates.min():.6g} and {rates.max():.6g}"
        )
    return float(rates.max())
