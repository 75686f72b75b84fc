"""Markov chains with rewards. A chain is a sparse matrix, in which an empty row is terminal."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from batchq.api.errors import BatchqError

_MAX_BANDWIDTH = 500  # up to which elimination is sure to be cheap
_MAX_DENSE_NODES = 64  # up to which a chain is solved as a dense matrix
_DENSE_BATCH = 2**20  # entries of dense matrices that are solved at a time


def values(chain: sparse.csr_array, rewards: np.ndarray, gamma: float | np.ndarray, count: int = 1) -> np.ndarray:
    """The solution of v = r + gamma P v. `chain` may be `count` chains of one size, along its diagonal.

    At gamma = 1, a node that can fall into a loop which keeps paying is worth plus or minus infinity,
    and NaN if the total has no limit.
    """
    gamma = np.broadcast_to(gamma, rewards.shape)
    if ((gamma > 1 - 1e-12) & (gamma < 1)).any():
        raise BatchqError("a gamma within 1e-12 of 1 is lost in rounding: use 1 itself, or a smaller one")
    is_known, known_values = _undiscounted_limits(chain, rewards, gamma == 1, count)
    others = _fixed_point(chain, np.where(is_known, 0.0, gamma), np.where(is_known, 0, rewards), count)
    return others + known_values


def gains(chain: sparse.csr_array, rewards: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The long-run reward per step from each node, where leaving a node takes `steps`. No row may be empty."""
    classes = _recurrent_classes(chain)
    is_transient = classes < 0
    return _fixed_point(chain, is_transient.astype(float), _class_gains(chain, rewards, steps, classes))


def distances(chain: sparse.csr_array, targets: np.ndarray) -> np.ndarray:
    """The fewest transitions in which each node can reach a target. Infinity if it cannot."""
    if not targets.any():
        return np.full(targets.size, np.inf)
    return csgraph.dijkstra(chain.T, indices=np.flatnonzero(targets), unweighted=True, min_only=True)


def _undiscounted_limits(
    chain: sparse.csr_array, rewards: np.ndarray, undiscounted: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes at which v = r + P v has no unique solution, and their values: 0, infinite or NaN."""
    zeros = np.zeros(rewards.size)
    if not undiscounted.any():
        return undiscounted, zeros
    classes = _recurrent_classes(chain)
    recurrent = (classes >= 0) & undiscounted
    paying = recurrent & np.isin(classes, classes[recurrent & (rewards != 0)])
    if not paying.any():
        return recurrent, zeros

    gain = _class_gains(chain, rewards, np.ones(rewards.size), np.where(paying, classes, -1))
    largest_reward = abs(np.where(paying, rewards, 0)).reshape(count, -1).max(axis=1)
    oscillates = abs(gain) <= 1e-12 * largest_reward.repeat(rewards.size // count)
    can_rise = np.isfinite(distances(chain, paying & (oscillates | (gain > 0))))
    can_fall = np.isfinite(distances(chain, paying & (oscillates | (gain < 0))))
    limits = np.select([can_rise & can_fall, can_rise, can_fall], [np.nan, np.inf, -np.inf])
    return recurrent | can_rise | can_fall, limits


def _recurrent_classes(chain: sparse.csr_array) -> np.ndarray:
    """For each node, the number of its recurrent class (a set that the chain never leaves), or -1."""
    _, components = csgraph.connected_components(chain, connection="strong")
    sources = np.repeat(components, np.diff(chain.indptr))
    transient = sources[sources != components[chain.indices]]
    return np.where(np.isin(components, transient), -1, components)


def _class_gains(chain: sparse.csr_array, rewards: np.ndarray, steps: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Solve h + gain * steps = r + P h in each class.

    The bias h of a class's last node is fixed at 0, and the gain takes its place among the unknowns.
    """
    nodes = np.flatnonzero(classes >= 0)
    index = np.arange(nodes.size)
    last_of_class = np.zeros(classes.max() + 1, int)
    np.maximum.at(last_of_class, classes[nodes], index)
    gain_column = last_of_class[classes[nodes]]

    matrix = sparse.eye_array(nodes.size) - chain[nodes][:, nodes]
    matrix = matrix @ sparse.diags_array((gain_column != index).astype(float))
    matrix += sparse.csr_array((steps[nodes], (index, gain_column)), shape=matrix.shape)
    gain = np.zeros(classes.size)
    gain[nodes] = _solve_sparse(matrix.tocsr(), rewards[nodes])[gain_column]
    return gain


def _fixed_point(chain: sparse.csr_array, factor: np.ndarray, constant: np.ndarray, count: int = 1) -> np.ndarray:
    """The x with x = constant + factor * (P x).

    Each of the `count` chains is solved by itself, so that its bits do not depend on the others.
    """
    total = constant.size
    size = total // count
    matrix = (sparse.eye_array(total) - sparse.diags_array(factor) @ chain).tocsr()
    matrix.sort_indices()
    stacked = sparse.csr_array((matrix.data, matrix.indices % size, matrix.indptr), shape=(total, size))

    is_dense = size <= _MAX_DENSE_NODES
    solve = _solve_dense if is_dense else _solve_sparse
    rows_at_a_time = size * (_DENSE_BATCH // size**2) if is_dense else size
    batches = (slice(first, first + rows_at_a_time) for first in range(0, total, rows_at_a_time))
    return np.concatenate([solve(stacked[rows], constant[rows]) for rows in batches])


def _solve_dense(matrix: sparse.csr_array, b: np.ndarray) -> np.ndarray:
    """Solve square systems that are stacked one below the other. One that is singular by rounding gives NaN."""
    size = matrix.shape[1]
    a = matrix.toarray().reshape(-1, size, size)
    b = b.reshape(-1, size, 1).astype(float)
    singular = np.linalg.slogdet(a).sign == 0
    a[singular] = np.eye(size)
    b[singular] = np.nan
    return np.linalg.solve(a, b).ravel()


def _solve_sparse(matrix: sparse.csr_array, b: np.ndarray) -> np.ndarray:
    """Elimination suits a long thin chain. It would fill in a well-mixed one, on which GMRES is quick."""
    rows = np.repeat(np.arange(b.size), np.diff(matrix.indptr))
    bandwidth = abs(rows - matrix.indices).max()
    if bandwidth <= _MAX_BANDWIDTH:
        return linalg.spsolve(matrix.tocsc(), b, permc_spec="NATURAL")
    x = np.zeros(b.size)
    for _ in range(10):
        x, _ = linalg.gmres(matrix, b, x, rtol=1e-14, restart=60, maxiter=1)
        if abs(matrix @ x - b).max() <= 1e-13 * abs(x).max():
            return x
    return linalg.spsolve(matrix.tocsc(), b)
