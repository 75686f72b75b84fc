"""Exact policy evaluation, of many policies at a time."""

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

_BATCH_TRANSITIONS = 1_000_000  # in one joint chain
_MAX_CACHED_POLICIES = 100_000


class Policies:
    """Some policies, (policy, node, action), evaluated together as one chain. Results have a row for each."""

    def __init__(self, model: Model, policies: np.ndarray, gamma: np.ndarray, horizon: int | None) -> None:
        self.model, self.gamma, self.horizon = model, gamma, horizon
        self.count = len(policies)
        self.chain = model.chain(policies)
        self.rewards = (policies * model.rewards).sum(axis=-1).ravel()
        self.steps = np.tile((~model.terminal).astype(float), self.count)
        """The steps that it takes to leave each node: 1, or 0 if it is terminal."""

    def v(self) -> np.ndarray:
        return self.model.by_state(self._v.T).T

    def q(self) -> np.ndarray:
        """Q(s, a) = r(s, a) + gamma E[V(s')]"""
        model = self.model
        next_v = self._v if self.horizon is None else self._returns(self.rewards, self.gamma, self.horizon - 1)
        q = model.rewards + self.gamma[:, None, None] * model.expected_next(next_v)
        q = np.where(model.allowed, q, -np.inf)
        return model.by_state(q.swapaxes(0, 1)).swapaxes(0, 1)

    def start_value(self) -> np.ndarray:
        return self._at_start(self._v)

    def p_terminated(self) -> np.ndarray:
        terminates_next = self.chain @ (1 - self.steps)
        return self._at_start(self._returns(terminates_next, 1, self.horizon)).clip(0, 1)

    def reward_rate(self) -> np.ndarray:
        model = self.model
        limit = self.horizon or model.max_episode_steps
        if limit is None:
            resets = sparse.kron(sparse.eye_array(self.count), model.resets, "csr")
            gains = chains.gains(self.chain + resets, self.rewards, self.steps)
            return self._at_start(gains.reshape(self.count, -1))
        if model.restarts is not None:
            raise BatchqError(f"{model.name} has both its own restart and a step limit, so it has no exact reward_rate")
        episode_return = self._at_start(self._returns(self.rewards, 1, limit))
        episode_length = self._at_start(self._returns(self.steps, 1, limit))
        return episode_return / episode_length

    @cached_property
    def _v(self) -> np.ndarray:
        return self._returns(self.rewards, self.gamma, self.horizon)

    def _returns(self, rewards: np.ndarray, gamma: float | np.ndarray, horizon: int | None) -> np.ndarray:
        """(policy, node): the expected discounted sum of `rewards`."""
        gamma = np.repeat(np.broadcast_to(gamma, self.count), self.model.size)
        if horizon is None:
            v = chains.values(self.chain, rewards, gamma, self.count)
        else:
            v = np.zeros(rewards.size)
            for _ in range(horizon):
                v = rewards + gamma * (self.chain @ v)
        return v.reshape(self.count, -1)

    def _at_start(self, values: np.ndarray) -> np.ndarray:
        start = self.model.start
        with np.errstate(invalid="ignore"):  # infinities of both signs
            return (values.compress(start > 0, axis=1) * start[start > 0]).sum(axis=1)


def from_array(model: Model, policy: Any, solved: bool = False) -> np.ndarray:
    """An action or a distribution for each state, as a distribution over the allowed actions of each node.

    Its rows are observed states, unless it is from a solution (`solved`), or only true states fit its length.
    """
    policy = np.asarray(policy)
    fits_nodes = model.hidden and policy.shape[:1] == (model.size,)
    if fits_nodes and (solved or model.size != model.n_states):
        n_rows = model.size
        row_of_node = np.arange(model.size)
    else:
        n_rows = model.n_states
        row_of_node = model.observed

    distribution = as_distribution(policy, n_rows, model.n_actions, used=row_of_node[~model.terminal])
    weights = distribution[row_of_node] * model.allowed
    weights[model.terminal] = 1
    totals = weights.sum(axis=1, keepdims=True)
    if not totals.all():
        node = model.label(np.argmax(totals == 0))
        raise BatchqError(f"in {node}, the policy takes no action that {model.name} allows")
    return weights / totals


def with_exploration(model: Model, policies: np.ndarray, epsilon: np.ndarray) -> np.ndarray:
    """The same policies, but acting at random with probability epsilon."""
    epsilon = epsilon[:, None, None]
    return (1 - epsilon) * policies + epsilon * model.uniform


class GreedyEvaluator:
    """Evaluates the greedy policies of Q tables. Many tables share a policy, which is evaluated once.

    Args:
        model, horizon: as in `Policies`.
        measure: the name of the method of `Policies` to call.
        fields: the learner's. Its `ties` and its `initial_policy` say how it chooses among equal values.
    """

    def __init__(self, model: Model, measure: str, horizon: int | None, fields: Mapping[str, Any]) -> None:
        self.model, self.measure, self.horizon = model, measure, horizon
        self._ties: Ties = fields["ties"] if fields.get("ties") in ("first", "last") else "random"
        self._tie_weights = _tie_weights(model, fields.get("initial_policy"))
        self._cache: dict[bytes, np.ndarray] = {}

    def __call__(self, tables: np.ndarray, gamma: np.ndarray, epsilon: np.ndarray) -> np.ndarray:
        """One result for each table, and NaN for a table that has diverged."""
        model = self.model
        q_by_view = tables[:, model.views.observed, : model.n_actions]
        masks = greedy(q_by_view, model.views.allowed, self._ties)
        keys = _cache_keys(masks, gamma, epsilon)

        cache = self._cache  # another thread may replace it meanwhile
        example_of_key = {key: index for index, key in enumerate(keys) if key not in cache}
        new = list(example_of_key.values())
        batch_size = max(1, _BATCH_TRANSITIONS // max(model.transitions.nnz, model.allowed.size))
        for first in range(0, len(new), batch_size):
            batch = new[first : first + batch_size]
            values = self._evaluate(masks[batch], gamma[batch], epsilon[batch])
            cache.update(zip((keys[index] for index in batch), values, strict=True))
        if len(cache) > _MAX_CACHED_POLICIES:
            self._cache = {}

        results = np.array([cache[key] for key in keys])
        has_diverged = ~(q_by_view < np.inf).all(axis=(1, 2))
        results[has_diverged] = np.nan
        return results

    def _evaluate(self, masks: np.ndarray, gamma: np.ndarray, epsilon: np.ndarray) -> np.ndarray:
        """`masks` are the greedy actions: (table, view, action)."""
        weights = masks * self._tie_weights
        weights = np.where(weights.any(axis=-1, keepdims=True), weights, masks)
        by_view = weights / weights.sum(axis=-1, keepdims=True)
        by_node = with_exploration(self.model, by_view[:, self.model.views.of_node], epsilon)
        return getattr(Policies(self.model, by_node, gamma, self.horizon), self.measure)()


def _tie_weights(model: Model, initial_policy: Any) -> np.ndarray:
    """(view, action): how a learner's initial policy weights tied actions. All zero if it has none."""
    views = model.views
    if initial_policy is None:
        return np.zeros(views.allowed.shape)
    by_state = as_distribution(np.asarray(initial_policy), model.n_states, model.n_actions, views.observed)
    return by_state[views.observed]


def _cache_keys(masks: np.ndarray, gamma: np.ndarray, epsilon: np.ndarray) -> list[bytes]:
    mask_bytes = np.packbits(masks.reshape(len(masks), -1), axis=1)
    number_bytes = np.column_stack([gamma, epsilon]).astype(float).view(np.uint8)
    return list(map(bytes, np.column_stack([mask_bytes, number_bytes])))
