"""`solve`: the best that can be done in a world."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from batchq.api.calls import Call
from batchq.api.errors import BatchqError, unknown
from batchq.api.fields import probability, whole_number
from batchq.api.world import World
from batchq.exact import dead_ends, planning, search
from batchq.exact.model import Model

MAX_HORIZON = 1_000_000
MAX_POLICY_ENTRIES = 500_000_000


@dataclass(frozen=True, eq=False)
class Solution:
    """Rows are the world's states or, if it hides something, its true `states`.

    A terminal state is worth 0, a state that cannot be reached NaN, and a forbidden action minus infinity.
    At gamma = 1, so is whatever risks a dead end that costs for ever.
    """

    q: np.ndarray
    v: np.ndarray
    policy: np.ndarray
    """A best action in each state."""
    start_value: float
    policies: np.ndarray | None = field(repr=False)
    """With a horizon, the best actions at each time: (time, state). `q`, `v` and `policy` are for time 0."""
    model: Model = field(repr=False)
    gamma: float
    epsilon: float
    method: str = field(repr=False)
    world: World | None = field(default=None, repr=False)
    """What was solved, as are `gamma` and `epsilon`."""

    @property
    def horizon(self) -> int | None:
        return None if self.policies is None else len(self.policies)

    @property
    def made_by(self) -> Call:
        return Call("solve", (self.world, self.gamma, self.epsilon), {"horizon": self.horizon, "method": self.method})

    @property
    def states(self) -> Any:
        """The state of each row."""
        return self.model.states if self.model.hidden else np.arange(self.model.n_states)


def solve(
    world: World, gamma: float, epsilon: float = 0, *, horizon: int | None = None, method: str = "policy_iteration"
) -> Solution:
    """The optimal values and policy, exactly, in float64.

    >>> import batchq as bq
    >>> bq.solve(bq.worlds.Cliff(), gamma=1).start_value
    -13.0

    Args:
        world: any world whose draws can be enumerated.
        gamma: the discount. At 1, the policy really ends wherever a best policy can.
        epsilon: gives the best epsilon-greedy policy's values, which expected Sarsa converges to.
        horizon: counts only this many steps. The world's own step limit is not applied unless you give it here.
        method: "policy_iteration", "value_iteration" or "q_value_iteration". All give the same answer.
    """
    if method not in planning.METHODS:
        raise unknown("method", method, planning.METHODS)
    gamma, epsilon, horizon = probability("gamma", gamma), probability("epsilon", epsilon), checked_horizon(horizon)
    return replace(solve_model(search.model(world, whole=True), gamma, epsilon, horizon, method), world=world)


def checked_horizon(horizon: Any) -> int | None:
    return None if horizon is None else whole_number("horizon", horizon, 1, MAX_HORIZON)


def solve_model(
    model: Model, gamma: float, epsilon: float, horizon: int | None = None, method: str = "policy_iteration"
) -> Solution:
    problem, policies = planning.Problem(model, gamma, epsilon), None
    if horizon is None and gamma == 1 and (doomed := dead_ends.doomed(problem)).any():
        return _around_dead_ends(problem, doomed, method)
    if horizon is None:
        v = planning.METHODS[method](problem)
        q = problem.q(v)
        actions = planning.ending_actions(problem, v) if gamma == 1 else planning.best_actions(model, q)
    else:
        rows = model.size if model.hidden else model.n_states
        if horizon * rows > MAX_POLICY_ENTRIES:
            raise BatchqError(f"horizon x states is {horizon * rows:,}, and the limit is {MAX_POLICY_ENTRIES:,}")
        v, policies = np.zeros(model.size), np.empty((horizon, rows), np.int32)
        for time in reversed(range(horizon)):
            q = problem.q(v)
            v, actions = problem.v(q), planning.best_actions(model, q)
            policies[time] = model.by_state(actions, 0)
    v = problem.v(q)
    return Solution(
        q=model.by_state(np.where(model.allowed, q, -np.inf)),
        v=model.by_state(v),
        policy=model.by_state(actions, 0),
        start_value=float(model.start @ v),
        policies=policies,
        model=model,
        gamma=gamma,
        epsilon=epsilon,
        method=method,
    )


def _around_dead_ends(problem: planning.Problem, doomed: np.ndarray, method: str) -> Solution:
    """Solve the world without the actions that risk a dead end. Those are worth minus infinity."""
    safe = replace(problem, model=dead_ends.avoiding(problem, doomed))
    v, model = planning.METHODS[method](safe), problem.model
    q = np.where(safe.model.allowed & ~doomed[:, None], safe.q(v), -np.inf)
    actions = np.where(doomed, model.allowed.argmax(axis=1), planning.ending_actions(safe, v))
    return Solution(
        q=model.by_state(q),
        v=model.by_state(np.where(doomed, -np.inf, v)),
        policy=model.by_state(actions, 0),
        start_value=float(model.start @ v),
        policies=None,
        model=model,
        gamma=problem.gamma,
        epsilon=problem.epsilon,
        method=method,
    )


def best_reward_rate(world: World, epsilon: float = 0) -> float:
    """The most reward per step that a policy can earn in the long run, if it sees the true state.

    Episodes follow one another, and the world's step limit is not applied. This is relative value iteration:
    the rate lies between the least and the most that a sweep adds to any state.
    """
    epsilon, model = probability("epsilon", epsilon), search.model(world)
    problem, v, live = planning.Problem(model, 1, epsilon), np.zeros(model.size), ~model.terminal
    for _ in range(max(5000, 2 * 10**9 // (model.transitions.nnz + 20_000))):
        added = (problem.v(problem.q(v + model.resets @ v)) - v)[live]
        if np.ptp(added) <= 1e-10 * abs(model.rewards).max():
            return float(added.min() + added.max()) / 2
        v[live] += 0.8 * (added - added[0])  # a full step would never settle in a periodic world
    raise BatchqError(
        f"the best reward rate of {model.name} lies between {added.min():.6g} and {added.max():.6g}, and did not "
        "settle: it differs from state to state, or the world mixes very slowly"
    )
