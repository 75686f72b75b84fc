"""`Model`: a world's reachable states, and the probabilities and rewards between them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse


class Views(NamedTuple):
    """The situations that a learner can tell apart: what it observes, and what is allowed."""

    observed: np.ndarray
    allowed: np.ndarray
    of_node: np.ndarray


@dataclass(frozen=True, eq=False)
class Model:
    """A node is a true state. A state in which an episode has just ended is a node of its own, with no way out."""

    name: str
    n_states: int
    max_episode_steps: int | None
    states: Any
    """The world's own states, with a leading axis of nodes."""
    observed: np.ndarray
    terminal: np.ndarray
    allowed: np.ndarray
    """(node, action). True throughout at a terminal node, where every action is worth 0."""
    transitions: sparse.csr_array
    """(node * n_actions + action, next node)"""
    rewards: np.ndarray
    """(node, action), in expectation."""
    start: np.ndarray
    restarts: sparse.csr_array | None
    """(node, first node of the next episode), or None if episodes start as the first one does."""

    @property
    def size(self) -> int:
        return self.terminal.size

    @property
    def n_actions(self) -> int:
        return self.allowed.shape[1]

    @cached_property
    def hidden(self) -> bool:
        """Whether the learner sees some true states as one."""
        return np.unique(self.observed[~self.terminal]).size < int(np.sum(~self.terminal))

    @cached_property
    def views(self) -> Views:
        distinct, of_node = np.unique(np.column_stack([self.observed, self.allowed]), axis=0, return_inverse=True)
        return Views(distinct[:, 0], distinct[:, 1:].astype(bool), of_node.ravel())

    @cached_property
    def met(self) -> np.ndarray:
        """(observed state, action): the pairs that a run can take."""
        met = np.zeros((self.n_states, self.n_actions), bool)
        np.logical_or.at(met, self.observed[~self.terminal], self.allowed[~self.terminal])
        return met

    @cached_property
    def uniform(self) -> np.ndarray:
        """The policy that draws from all allowed actions."""
        return self.allowed / self.allowed.sum(axis=1, keepdims=True)

    @cached_property
    def resets(self) -> sparse.csr_array:
        """(node, node): where each terminal node leads, with no step taken."""
        ended = sparse.csr_array(self.terminal[:, None].astype(float))
        return ended @ sparse.csr_array(self.start[None]) if self.restarts is None else self.restarts.multiply(ended)

    def ahead(self, v: np.ndarray) -> np.ndarray:
        """E[v(next node) | node, action]. `v` may have leading axes."""
        return (self.transitions @ v.T).T.reshape(*v.shape, self.n_actions)

    def chain(self, policies: np.ndarray) -> sparse.csr_array:
        """The transition matrix of a policy, (node, action). For several, one matrix with a block for each."""
        count, (rows, actions) = policies.size // self.allowed.size, np.nonzero(policies.reshape(-1, self.n_actions))
        index = self.transitions.indices.dtype
        where = rows.astype(index), (rows % self.size * self.n_actions + actions).astype(index)
        weights = sparse.csr_array((policies[policies != 0], where), shape=(count * self.size, self.allowed.size))
        chain = weights @ self.transitions
        if count > 1:
            chain.indices += np.repeat(np.arange(count) * self.size, np.diff(chain.indptr[:: self.size]))
        return sparse.csr_array((chain.data, chain.indices, chain.indptr), shape=(count * self.size,) * 2)

    def by_state(self, values: np.ndarray, unreached: float = np.nan) -> np.ndarray:
        """Values by node as users get them: by observed state, unless the world hides something."""
        if self.hidden:
            return values
        table = np.full((self.n_states, *values.shape[1:]), unreached, values.dtype)
        for nodes in (self.terminal, ~self.terminal):
            table[self.observed[nodes]] = values[nodes]
        return table

    def label(self, node: int | np.integer) -> str:
        return f"{'a state seen as' if self.hidden else 'state'} {self.observed[node]}"
