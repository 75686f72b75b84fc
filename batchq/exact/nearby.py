"""A policy's discounted start value in a large world, from the nodes near the start.

Nodes are numbered outward from the start. What happens beyond the first of them has known bounds, so a policy that
seldom gets that far is worth the same, to twelve digits, whatever it does there.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from batchq.exact import chains, linear
from batchq.exact.model import Model

_FIRST_SIZE = 1024  # nodes
_MAX_GAMMA = 1 - 1e-6
_ACCURACY = 1e-12  # relative


class _Rewards(NamedTuple):
    """A world's rewards, as a usual one and the exceptions to it. A terminal node pays 0 for ever."""

    usual: float
    deviation: float
    """The most by which another differs."""
    distance: np.ndarray
    """For each node, the fewest steps to an exception."""


class _Estimate(NamedTuple):
    value: float
    error: float
    """A bound."""
    allowed_error: float
    p_exit: float
    """The discounted probability of going beyond the nodes."""


class StartValues:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._first_size = max(_FIRST_SIZE, 3 * int(np.flatnonzero(model.start)[-1]))
        self.is_worth_trying = 3 * self._first_size <= model.size

    def __call__(self, policy_at: Callable[[int], np.ndarray], gamma: float) -> float | None:
        """`policy_at(n)` is (1, node, action), for the first n nodes. None if it takes most nodes to tell."""
        size = float(self._first_size)
        while gamma < _MAX_GAMMA and 2 * size <= self._model.size:
            value, error, allowed_error, p_exit = self._within(policy_at(int(size)), gamma)
            if error <= allowed_error:
                return value
            if not allowed_error:  # no reward is near
                break
            # On a map, the logarithm of `p_exit` goes as the square root of the size.
            radius = 1 + np.log(allowed_error / error) / np.log(p_exit)
            size *= 1.25 * radius**2
        return None

    def _within(self, policy: np.ndarray, gamma: float) -> _Estimate:
        model, size = self._model, policy.shape[1]
        backward = (gamma * model.chain(policy)).T.tocsr()
        visits = linear.fixed_point(backward[:size], model.start[:size])
        exits = (backward @ visits)[size:]
        beyond = np.flatnonzero(exits)

        (rewards,) = model.expected_rewards(policy)
        usual, deviation, distance = self._rewards
        value = (visits * rewards).sum() + exits.sum() * usual / (1 - gamma)
        error = (exits[beyond] * gamma ** distance[size + beyond]).sum() * deviation / (1 - gamma)
        return _Estimate(value, error, _ACCURACY * (visits * abs(rewards)).sum(), exits.sum())

    @cached_property
    def _rewards(self) -> _Rewards:
        model = self._model
        usual = float(np.median(model.rewards[model.allowed]))
        deviations = np.where(model.allowed, abs(model.rewards - usual), 0).max(axis=1)
        is_exception = deviations > 1e-15 * abs(usual)
        return _Rewards(usual, deviations.max(), chains.distances(model.chain(model.uniform), is_exception))
