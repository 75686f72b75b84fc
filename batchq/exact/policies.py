"""What given policies are worth, many at a time."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from batchq.api.errors import BatchqError
from batchq.exact import chains
from batchq.exact.model import Model
from batchq.learners.bellman import Ties, greedy
from batchq.learners.policy import as_distribution

_BATCH = 1_000_000  # transitions in one joint chain
_REMEMBERED = 100_000  # policies


class Policies:
    """Some policies, (policy, node, action), as one chain with a block for each. Results have one row for each."""

    def __init__(self, model: Model, policies: np.ndarray, gamma: np.ndarray, horizon: int | None) -> None:
        self.model, self.count, self.gamma, self.horizon = model, len(policies), gamma, horizon
        self.chain, self.rewards = model.chain(policies), (policies * model.rewards).sum(axis=-1).ravel()
        self.live = np.tile(1.0 * ~model.terminal, self.count)

    def _total(self, rewards: np.ndarray, gamma: Any, horizon: int | None) -> np.ndarray:
        gamma = np.repeat(np.broadcast_to(gamma, self.count), self.model.size)
        v = chains.values(self.chain, rewards, gamma, self.count) if horizon is None else np.zeros(rewards.size)
        for _ in range(horizon or 0):
            v = rewards + gamma * (self.chain @ v)
        return v.reshape(self.count, -1)

    def _at_start(self, values: np.ndarray) -> np.ndarray:
        start = self.model.start
        with np.errstate(invalid="ignore"):  # infinities of both signs
            return (values.compress(start > 0, axis=1) * start[start > 0]).sum(axis=1)

    @cached_property
    def _v(self) -> np.ndarray:
        return self._total(self.rewards, self.gamma, self.horizon)

    def v(self) -> np.ndarray:
        return self.model.by_state(self._v.T).T

    def q(self) -> np.ndarray:
        """Q(s, a) = r(s, a) + gamma E[V(s')]"""
        later = self._v if self.horizon is None else self._total(self.rewards, self.gamma, self.horizon - 1)
        q = self.model.rewards + self.gamma[:, None, None] * self.model.ahead(later)
        return self.model.by_state(np.where(self.model.allowed, q, -np.inf).swapaxes(0, 1)).swapaxes(0, 1)

    def start_value(self) -> np.ndarray:
        return self._at_start(self._v)

    def p_terminated(self) -> np.ndarray:
        return self._at_start(self._total(self.chain @ (1 - self.live), 1, self.horizon)).clip(0, 1)

    def reward_rate(self) -> np.ndarray:
        model, limit = self.model, self.horizon or self.model.max_episode_steps
        if limit is None:
            chain = self.chain + sparse.kron(sparse.eye_array(self.count), model.resets, "csr")
            return self._at_start(chains.gains(chain, self.rewards, self.live).reshape(self.count, -1))
        if model.restarts is not None:
            raise BatchqError(f"{model.name} has both its own restart and a step limit, so it has no exact reward_rate")
        return self._at_start(self._total(self.rewards, 1, limit)) / self._at_start(self._total(self.live, 1, limit))


def from_array(model: Model, policy: Any, solved: bool = False) -> np.ndarray:
    """An action or a distribution for each state, as a distribution over the allowed actions of each node.

    Its rows are observed states, unless it is from a solution, or only the true states fit its length.
    """
    policy = np.asarray(policy)
    of_true_states = model.hidden and policy.shape[:1] == (model.size,) and (solved or model.size != model.n_states)
    rows = np.arange(model.size) if of_true_states else model.observed
    size = model.size if of_true_states else model.n_states
    weights = as_distribution(policy, size, model.n_actions, used=rows[~model.terminal])[rows] * model.allowed
    weights[model.terminal] = 1
    for node in np.flatnonzero(weights.sum(axis=1) == 0):
        raise BatchqError(f"in {model.label(node)}, the policy takes no action that {model.name} allows")
    return weights / weights.sum(axis=1, keepdims=True)


def explored(model: Model, policies: np.ndarray, epsilon: np.ndarray) -> np.ndarray:
    """Policies that act at random with probability epsilon."""
    epsilon = epsilon[:, None, None]
    return (1 - epsilon) * policies + epsilon * model.uniform


class Greedy:
    """Values the greedy policies of Q tables. Many tables share a policy, which is valued once."""

    def __init__(self, model: Model, measure: str, horizon: int | None, fields: Mapping[str, Any]) -> None:
        """`fields` are the learner's. Its `ties` and its `initial_policy` say how it chooses among equals."""
        self.model, self.measure, self.horizon = model, measure, horizon
        self._ties: Ties = fields["ties"] if fields.get("ties") in ("first", "last") else "random"
        self._preferred = np.zeros(model.views.allowed.shape)
        if (preferred := fields.get("initial_policy")) is not None:
            observed = model.views.observed
            self._preferred = as_distribution(np.asarray(preferred), model.n_states, model.n_actions, observed)[
                observed
            ]
        self._known: dict[bytes, Any] = {}

    def __call__(self, tables: np.ndarray, gamma: np.ndarray, epsilon: np.ndarray) -> np.ndarray:
        """One result for each table, and NaN for a table that has diverged."""
        model, views, count = self.model, self.model.views, len(tables)
        rows = tables[:, views.observed, : model.n_actions]
        masks = greedy(rows, views.allowed, self._ties)
        numbers = np.column_stack([gamma, epsilon]).astype(float).view(np.uint8)
        keys = list(map(bytes, np.column_stack([np.packbits(masks.reshape(count, -1), axis=1), numbers])))

        known = self._known  # another thread may start a new one meanwhile
        new = list({key: index for index, key in enumerate(keys) if key not in known}.values())
        size = max(1, _BATCH // max(model.transitions.nnz, model.allowed.size))
        for batch in (new[start : start + size] for start in range(0, len(new), size)):
            weights = masks[batch] * self._preferred
            weights = np.where(weights.any(axis=-1, keepdims=True), weights, masks[batch])
            policies = (weights / weights.sum(axis=-1, keepdims=True))[:, views.of_node]
            joint = Policies(model, explored(model, policies, epsilon[batch]), gamma[batch], self.horizon)
            known.update(zip((keys[index] for index in batch), getattr(joint, self.measure)(), strict=True))
        if len(known) > _REMEMBERED:
            self._known = {}

        results = np.array([known[key] for key in keys])
        results[~(rows < np.inf).all(axis=(1, 2))] = np.nan
        return results
