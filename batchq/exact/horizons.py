"""The sum b + F b + F F b + ..., to a given number of terms, where F is a discounted chain or its transpose."""

import numpy as np
from scipy import sparse

from batchq.exact import linear, progress, threads

_SHORT = 1000  # terms that are simply added up
_ROUND = 120  # terms: a multiple of the short periods
_DENSE_BATCH = 2**18  # entries of dense matrices that are squared at a time
_MAX_DENSE_NODES = 2000
_DENSE_SPEEDUP = 20  # of a multiplication in a dense product, over one in a sparse product


@threads.one_blas_thread()
def total(chain: sparse.csr_array, b: np.ndarray, gamma: np.ndarray, horizon: int) -> np.ndarray:
    """`chain` has a block along its diagonal for each `gamma`. No block's bits depend on the others."""
    size = b.size // gamma.size
    if horizon <= _SHORT:
        discounts = gamma.repeat(size)
        x = np.zeros(b.size)
        for _ in range(horizon):
            x = b + discounts * (chain @ x)
            progress.advance()
        return x

    is_dense = size <= linear.MAX_DENSE_NODES
    step = size * (_DENSE_BATCH // size**2) if is_dense else size
    x = np.empty(b.size)
    for first in range(0, b.size, step):
        rows = slice(first, first + step)
        blocks = linear.stacked(chain, rows, size)
        if is_dense:
            x[rows] = _dense_total(blocks, b[rows], gamma[first // size : rows.stop // size], horizon)
        else:
            x[rows] = _sparse_total(blocks, b[rows], gamma[first // size], horizon)
    return x


def _dense_total(blocks: sparse.csr_array, b: np.ndarray, gamma: np.ndarray, horizon: int) -> np.ndarray:
    """By doubling: 2n terms in F and b are n terms in F F and b + F b."""
    size = blocks.shape[1]
    matrix = gamma[:, None, None] * blocks.toarray().reshape(-1, size, size)
    term = b.reshape(-1, size, 1)
    x = np.zeros(term.shape)
    while horizon > 1:
        horizon, is_odd = divmod(horizon, 2)
        if is_odd:
            x += term
            term = matrix @ term
        term = term + matrix @ term
        matrix = matrix @ matrix
        progress.advance()
    return (x + term).ravel()


def _sparse_total(chain: sparse.csr_array, b: np.ndarray, gamma: float, horizon: int) -> np.ndarray:
    """By doubling while that keeps the chain as sparse, as it does a deterministic one. Then term by term."""
    x = np.zeros(b.size)
    while horizon > 1 and np.diff(chain.indptr)[chain.indices].sum() <= chain.nnz:
        horizon, is_odd = divmod(horizon, 2)
        if is_odd:
            x += b
            b = gamma * (chain @ b)
        b = b + gamma * (chain @ b)
        chain = chain @ chain
        gamma *= gamma
    return x + _by_rounds(chain, b, gamma, horizon)


def _by_rounds(chain: sparse.csr_array, b: np.ndarray, gamma: float, horizon: int) -> np.ndarray:
    """Once a round of terms repeats the one before it, or adds nothing, the rest is known."""
    rounds, remainder = divmod(horizon, _ROUND)
    x, b = _add_terms(chain, b, gamma, remainder)
    discount = gamma**_ROUND
    cost_of_doubling = b.size**3 * np.log2(horizon) / _DENSE_SPEEDUP / (chain.nnz + 4000) / _ROUND  # in rounds
    for done in range(1, rounds + 1):
        previous = b
        added, b = _add_terms(chain, b, gamma, _ROUND)
        x += added
        left = rounds - done
        is_steady = abs(b - discount * previous) <= _ROUND * 2e-16 * abs(b)
        is_negligible = left * _ROUND * np.maximum(abs(b), abs(previous)) <= 1e-14 * abs(x)
        if (is_steady | is_negligible).all():
            return x + discount * added * _geometric_sum(discount, left)
        if b.size <= _MAX_DENSE_NODES and cost_of_doubling < min(left, 8 * done):
            return x + _dense_total(chain, b, np.array([gamma]), left * _ROUND)
    return x


def _add_terms(chain: sparse.csr_array, b: np.ndarray, gamma: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Their sum, and the next term."""
    x = np.zeros(b.size)
    for _ in range(count):
        x += b
        b = chain @ b
        if gamma < 1:
            b *= gamma
        progress.advance()
    return x, b


def _geometric_sum(gamma: float, terms: int) -> float:
    return terms if gamma == 1 else (1 - gamma**terms) / (1 - gamma)
