"""Markov chains with rewards. A chain is a sparse matrix, in which an empty row is an end."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from batchq.api.errors import BatchqError

_NARROW = 500  # the bandwidth up to which elimination is sure to be cheap
_SMALL = 64  # the nodes up to which a chain is solved as a dense matrix


def values(chain: sparse.csr_array, rewards: np.ndarray, gamma: float | np.ndarray, count: int = 1) -> np.ndarray:
    """The solution of v = r + gamma P v. `chain` may be `count` chains of one size, side by side.

    At gamma = 1, a node that can fall into a loop which keeps paying is worth plus or minus infinity,
    and NaN if the total has no limit.
    """
    gamma = np.broadcast_to(gamma, rewards.shape)
    if ((gamma > 1 - 1e-12) & (gamma < 1)).any():
        raise BatchqError("a gamma within 1e-12 of 1 is lost in rounding: use 1 itself, or a smaller one")
    fixed, limits = np.zeros(rewards.size, bool), np.zeros(rewards.size)
    if (gamma == 1).any():
        classes = _closed_classes(chain)
        fixed = (classes >= 0) & (gamma == 1)
        paying = fixed & np.isin(classes, classes[fixed & (rewards != 0)])
        if paying.any():
            gain = _class_gains(chain, rewards, np.ones(rewards.size), np.where(paying, classes, -1))
            scale = abs(np.where(paying, rewards, 0)).reshape(count, -1).max(axis=1)
            level = abs(gain) <= 1e-12 * scale.repeat(rewards.size // count)
            up, down = (np.isfinite(distances(chain, paying & (level | side))) for side in (gain > 0, gain < 0))
            limits, fixed = np.select([up & down, up, down], [np.nan, np.inf, -np.inf]), fixed | up | down
    return _fixed_point(chain, np.where(fixed, 0.0, gamma), np.where(fixed, 0, rewards), count) + limits


def gains(chain: sparse.csr_array, rewards: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The long-run reward per step from each node, where leaving a node takes `steps`. No row may be empty."""
    classes = _closed_classes(chain)
    return _fixed_point(chain, 1.0 * (classes < 0), _class_gains(chain, rewards, steps, classes))


def distances(chain: sparse.csr_array, targets: np.ndarray) -> np.ndarray:
    """The fewest moves in which each node can reach a target. Infinity if it cannot."""
    if not targets.any():
        return np.full(targets.size, np.inf)
    return csgraph.dijkstra(chain.T, indices=np.flatnonzero(targets), unweighted=True, min_only=True)


def _closed_classes(chain: sparse.csr_array) -> np.ndarray:
    """A number for each set of nodes that the chain never leaves, and -1 for the nodes that it passes through."""
    _, labels = csgraph.connected_components(chain, connection="strong")
    sources = np.repeat(labels, np.diff(chain.indptr))
    return np.where(np.isin(labels, sources[sources != labels[chain.indices]]), -1, labels)


def _class_gains(chain: sparse.csr_array, rewards: np.ndarray, steps: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Solve h + gain * steps = r + P h in each class. One node's h is set to 0, and its place holds the gain."""
    nodes = np.flatnonzero(classes >= 0)
    last = np.zeros(classes.max() + 1, int)
    np.maximum.at(last, classes[nodes], np.arange(nodes.size))
    holder, index = last[classes[nodes]], np.arange(nodes.size)
    matrix = (sparse.eye_array(nodes.size) - chain[nodes][:, nodes]) @ sparse.diags_array(1.0 * (holder != index))
    matrix += sparse.csr_array((steps[nodes], (index, holder)), shape=matrix.shape)
    gain = np.zeros(classes.size)
    gain[nodes] = _solve(matrix.tocsr(), rewards[nodes])[holder]
    return gain


def _fixed_point(chain: sparse.csr_array, factor: np.ndarray, constant: np.ndarray, count: int = 1) -> np.ndarray:
    """The x with x = constant + factor * (P x). Each chain is solved alone, or its neighbours would change its bits."""
    size = constant.size // count
    matrix = (sparse.eye_array(constant.size) - sparse.diags_array(factor) @ chain).tocsr()
    matrix.sort_indices()
    stacked = sparse.csr_array((matrix.data, matrix.indices % size, matrix.indptr), shape=(constant.size, size))
    step = size if size > _SMALL else size * (2**20 // size**2)
    parts = ((stacked[at : at + step], constant[at : at + step]) for at in range(0, constant.size, step))
    return np.concatenate([(_solve if size > _SMALL else _solve_small)(*part) for part in parts])


def _solve_small(stacked: sparse.csr_array, b: np.ndarray) -> np.ndarray:
    """Square systems, one below the other. One that rounding has made singular gives NaN."""
    size = stacked.shape[1]
    a, b = stacked.toarray().reshape(-1, size, size), b.reshape(-1, size, 1).astype(float)
    singular = np.linalg.slogdet(a).sign == 0
    a[singular], b[singular] = np.eye(size), np.nan
    return np.linalg.solve(a, b).ravel()


def _solve(matrix: sparse.csr_array, b: np.ndarray) -> np.ndarray:
    """Elimination fills in a well-mixed chain, on which iteration is quick. On a long thin one, it is the reverse."""
    bandwidth = abs(np.repeat(np.arange(b.size), np.diff(matrix.indptr)) - matrix.indices).max()
    if bandwidth <= _NARROW:
        return linalg.spsolve(matrix.tocsc(), b, permc_spec="NATURAL")
    x = np.zeros(b.size)
    for _ in range(10):
        x, _ = linalg.gmres(matrix, b, x, rtol=1e-14, restart=60, maxiter=1)
        if abs(matrix @ x - b).max() <= 1e-13 * abs(x).max():
            return x
    return linalg.spsolve(matrix.tocsc(), b)
