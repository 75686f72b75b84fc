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
_GROWTH = 3
_ACCURACY = 1e-12  # relative


class _Rewards(NamedTuple):
    """A world's rewards, as a usual one and the exceptions to it. A terminal node pays 0 for ever."""

    usual: float
    deviation: float
    """The most by which another differs."""
    distance: np.ndarray
    """For each node, the fewest steps to an exception."""


class StartValues:
    """`sizes` are the numbers of nodes that it tries. A small world has none."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.sizes = []
        size = max(_FIRST_SIZE, _GROWTH * int(np.flatnonzero(model.start)[-1]))
        while _GROWTH * size <= model.size:
            self.sizes.append(size)
            size *= _GROWTH

    def __call__(self, policy_at: Callable[[int], np.ndarray], gamma: float) -> float | None:
        """`policy_at(n)` is (1, node, action), for the first n nodes. None if it takes all nodes to tell."""
        if gamma > 1 - 1e-6:
            return None
        for size in self.sizes:
            value, error, magnitude = self._within(policy_at(size), gamma)
            if error <= _ACCURACY * magnitude:
                return value
            if not error < magnitude:  # the policy goes far, or the world is well mixed
                return None
        return None

    def _within(self, policy: np.ndarray, gamma: float) -> tuple[float, float, float]:
        """The value, a bound on its error, and the expected discounted sum of the rewards' sizes."""
        model, size = self._model, policy.shape[1]
        backward = (gamma * model.chain(policy)).T.tocsr()
        visits = linear.fixed_point(backward[:size], model.start[:size])
        exits = (backward @ visits)[size:]
        beyond = np.flatnonzero(exits)

        (rewards,) = model.expected_rewards(policy)
        usual, deviation, distance = self._rewards
        value = (visits * rewards).sum() + exits.sum() * usual / (1 - gamma)
        error = (exits[beyond] * gamma ** distance[size + beyond]).sum() * deviation / (1 - gamma)
        return value, error, (visits * abs(rewards)).sum()

    @cached_property
    def _rewards(self) -> _Rewards:
        model = self._model
        usual = float(np.median(model.rewards[model.allowed]))
        deviations = np.where(model.allowed, abs(model.rewards - usual), 0).max(axis=1)
        is_exception = deviations > 1e-15 * abs(usual)
        return _Rewards(usual, deviations.max(), chains.distances(model.chain(model.uniform), is_exception))
