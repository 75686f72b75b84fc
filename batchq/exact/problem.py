"""`Problem`: what dynamic programming solves.

With epsilon, a chosen action is replaced by a random one with that probability, so the results are those of the
best epsilon-greedy policy. All arrays are by node.
"""

from dataclasses import dataclass

import numpy as np

from batchq.exact import chains
from batchq.exact.model import Model
from batchq.learners.bellman import epsilon_greedy_value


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
        if not self.epsilon:
            return x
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
        return np.equal.outer(np.arange(self.model.n_actions), actions).T
