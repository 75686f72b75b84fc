"""`Model`: a world's reachable states, and the probabilities and rewards between them."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

_FEW_NODES = 64


class Views(NamedTuple):
    """What a learner can tell apart: the distinct combinations of an observed state and a mask."""

    observed: np.ndarray
    allowed: np.ndarray
    of_node: np.ndarray
    """The view that each node gives."""


def by_action(table: np.ndarray) -> np.ndarray:
    """The same (node, action) table, laid out so that NumPy is quick to reduce it over the actions."""
    return np.asfortranarray(table) if len(table) > max(_FEW_NODES, table.shape[1]) else table


@dataclass(frozen=True, eq=False)
class Model:
    """A world as a finite MDP, whose states are called *nodes* to tell them from what the learner observes.

    A node is a true state. A state in which an episode has just ended is a node of its own, with no way out.
    """

    name: str
    n_states: int
    max_episode_steps: int | None
    states: Any
    """The world's own states, with a leading axis of nodes."""
    observed: np.ndarray
    """What the learner observes at each node."""
    terminal: np.ndarray
    allowed: np.ndarray
    """(node, action). True throughout at a terminal node, where every action is worth 0."""
    transitions: sparse.csr_array
    """(node * n_actions + action, next node)"""
    rewards: np.ndarray
    """(node, action), in expectation."""
    start: np.ndarray
    """The probability of starting at each node."""
    restarts: sparse.csr_array | None
    """(node, first node of the next episode), or None if episodes start as the first one does."""
    factors: tuple[sparse.csr_array, sparse.csr_array] | None = None
    """Two matrices whose product is `transitions`, if they have far fewer entries."""

    @property
    def size(self) -> int:
        return self.terminal.size

    @property
    def n_actions(self) -> int:
        return self.allowed.shape[1]

    @cached_property
    def hidden(self) -> bool:
        """Whether the learner sees some true states as one."""
        observed = np.sort(self.observed[~self.terminal])
        return bool((observed[1:] == observed[:-1]).any())

    @cached_property
    def views(self) -> Views:
        observed_bytes = self.observed.astype(">u4")[:, None].view(np.uint8)
        by_node = np.ascontiguousarray(np.column_stack([observed_bytes, np.packbits(self.allowed, axis=1)]))
        as_bytes = by_node.view(f"V{by_node.shape[1]}").ravel()  # which np.unique sorts much faster than rows
        _, nodes, of_node = np.unique(as_bytes, return_index=True, return_inverse=True)
        return Views(self.observed[nodes], by_action(self.allowed[nodes]), of_node)

    @cached_property
    def reachable_pairs(self) -> np.ndarray:
        """(observed state, action): the pairs that a run can take."""
        met = np.zeros((self.n_states, self.n_actions), bool)
        np.logical_or.at(met, self.observed[~self.terminal], self.allowed[~self.terminal])
        return met

    @cached_property
    def uniform(self) -> np.ndarray:
        """(node, action): the policy that draws uniformly from the allowed actions."""
        return self.allowed / self.allowed.sum(axis=1, keepdims=True)

    @cached_property
    def resets(self) -> sparse.csr_array:
        """(node, node): where each terminal node leads, with no step taken."""
        terminal = sparse.csr_array(self.terminal[:, None].astype(float))
        if self.restarts is None:
            return terminal @ sparse.csr_array(self.start[None])
        return self.restarts.multiply(terminal)

    def times(self, x: np.ndarray) -> np.ndarray:
        """`transitions @ x`, in the quickest way."""
        if self.factors is None:
            return self.transitions @ x
        first, second = self.factors
        return first @ (second @ x)

    def expected_next(self, v: np.ndarray) -> np.ndarray:
        """E[v(next node) | node, action]. `v` may have leading axes."""
        expected = self.times(v.T).T.reshape(*v.shape, self.n_actions)
        return by_action(expected) if v.ndim == 1 else expected

    def expected_rewards(self, policies: np.ndarray) -> np.ndarray:
        """(policy, node), for policies that may be of only the first nodes.

        NumPy's own sum would take its order from the layout in memory, and so from the number of policies.
        """
        terms = np.moveaxis(policies * self.rewards[: policies.shape[1]], -1, 0)
        return reduce(np.add, terms)

    def chain(self, policies: np.ndarray) -> sparse.csr_array:
        """The transition matrix of a policy, (node, action). Those of several policies lie along a diagonal.

        A policy for only the first nodes gives only their rows.
        """
        count = len(policies) if policies.ndim == 3 else 1
        n_rows = policies.size // self.n_actions
        index_type = self.transitions.indices.dtype
        pairs = np.tile(np.arange(policies.size // count, dtype=index_type), count)
        row_starts = np.arange(0, policies.size + 1, self.n_actions, dtype=index_type)
        weights = sparse.csr_array((policies.flatten(), pairs, row_starts), shape=(n_rows, self.allowed.size))
        weights.eliminate_zeros()

        chain = weights @ self.transitions
        if count == 1:
            return chain
        entries_by_policy = np.diff(chain.indptr[:: self.size])
        chain.indices += np.repeat(np.arange(count) * self.size, entries_by_policy)
        return sparse.csr_array((chain.data, chain.indices, chain.indptr), shape=(n_rows, n_rows))

    def by_state(self, values: np.ndarray, unreached: float = np.nan) -> np.ndarray:
        """Values by node as users get them: by observed state, unless the world hides something."""
        if self.hidden:
            return values
        table = np.full((self.n_states, *values.shape[1:]), unreached, values.dtype)
        for nodes in (self.terminal, ~self.terminal):  # if a state is both, the non-terminal node counts
            table[self.observed[nodes]] = values.compress(nodes, axis=0)
        return table

    def label(self, node: int | np.integer) -> str:
        """How an error message names a node."""
        state = self.observed[node]
        return f"a state seen as {state}" if self.hidden else f"state {state}"
