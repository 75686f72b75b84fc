"""Value iteration: V(s) <- max_a (r + gamma E[V(s')]), until every value has settled to its own last digits."""

import functools

import numpy as np

from batchq.exact import progress
from batchq.exact.problem import Problem

_ACCURACY = 1e-12  # relative, of the values
_ROUNDING = 1e-15  # relative, of one backup
_CHECK_EVERY = 4  # iterations
_FEW_ACTIONS = 16  # up to which NumPy is quicker along the nodes than along each node's actions


class Backups:
    """A node takes the best of its `choices`, (node, action), or 0 if it `can_stop`."""

    def __init__(self, problem: Problem, choices: np.ndarray, can_stop: np.ndarray) -> None:
        model = problem.model
        self._problem = problem
        self._rewards = np.ascontiguousarray(model.rewards)
        self._penalties = None if choices.all() else np.ascontiguousarray(np.where(choices, 0, -np.inf))
        self._stops = np.flatnonzero(can_stop & ~model.terminal)
        self._uniform = np.ascontiguousarray(model.uniform) if problem.epsilon else None
        self._can_extrapolate = problem.gamma < 1 and not can_stop.any()

    def run(self, v: np.ndarray, iterations: int, tolerance: float | None = None) -> tuple[np.ndarray, bool]:
        """Returns V, and whether it has settled: a backup changes no value by more than `tolerance` of its terms."""
        gamma = self._problem.gamma
        tolerance = tolerance or max(_ACCURACY * (1 - gamma), _ROUNDING)
        for iteration in range(iterations):
            previous = v
            v = self._back_up(previous)
            progress.advance("iterations", 1)
            if iteration % _CHECK_EVERY:
                continue
            change = v - previous
            least, most = change.min(), change.max()
            largest = abs(v).max()
            if max(most, -least) <= 2 * tolerance * largest and self._has_settled(previous, v, tolerance):
                return v, True
            if self._can_extrapolate:
                # The limit lies between those of the least and the most change, kept up for ever (MacQueen).
                to_come = gamma / (1 - gamma) * (least + most) / 2
                if most - least <= tolerance * abs(v + to_come).min():
                    return v + to_come, True
        return v, False

    def _back_up(self, v: np.ndarray) -> np.ndarray:
        """As `problem.v(problem.q(v))`, in fewer passes."""
        model, epsilon = self._problem.model, self._problem.epsilon
        q = model.times(self._problem.gamma * v).reshape(self._rewards.shape)
        q += self._rewards
        chosen = q if self._penalties is None else q + self._penalties
        v = functools.reduce(np.maximum, chosen.T) if model.n_actions <= _FEW_ACTIONS else chosen.max(axis=1)
        if self._uniform is not None:
            v = (1 - epsilon) * v + epsilon * np.einsum("na,na->n", self._uniform, q)
        if self._stops.size:
            v[self._stops] = v[self._stops].clip(0)
        return v

    def _has_settled(self, previous: np.ndarray, v: np.ndarray, tolerance: float) -> bool:
        """A tiny value far from any reward must settle too, or its best action would be unknown."""
        change = abs(v - previous)
        size = abs(v)
        is_vanishing = (size < abs(previous)) & (change <= _ROUNDING**2 * size.max())
        nodes = np.flatnonzero((change > tolerance * size + np.finfo(float).tiny) & ~is_vanishing)
        if not nodes.size:
            return True
        if not previous[nodes].all():  # a reward has only just come within reach
            return False

        # Where gains and losses cancel, a value is only as accurate as its terms.
        terms = self._problem.model.expected_next(size)[nodes].min(axis=1)
        return bool((change[nodes] <= tolerance * (size[nodes] + terms)).all())
