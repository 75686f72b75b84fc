"""Solving x = b + F x, where F or its transpose has rows of probabilities that add up to 1 or less.

Each entry of x is accurate by itself, however much larger the others are. A system that is singular by rounding
gives NaN.
"""

import functools
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from batchq.exact import progress, threads

MAX_DENSE_NODES = 64  # up to which a system is solved as a dense matrix
_DENSE_BATCH = 2**20  # entries of dense matrices that are solved at a time
_MAX_HUBS = 32
_NARROW = 200  # a front of this many nodes is always cheap to eliminate
_QUICK_NODES = 50_000  # up to which a thin system is eliminated in a moment
_ROUNDING = 2e-15  # of an equation, relative to its terms
_KRYLOV_SIZE = 20
_CYCLES = 3  # of that many iterations, in a round
_MAX_ROUNDS = 100

Solver = Callable[[np.ndarray], np.ndarray]
"""Gives x for a b."""


@threads.one_blas_thread()
def fixed_point(matrix: sparse.csr_array, b: np.ndarray, count: int = 1, roughly: bool = False) -> np.ndarray:
    """`matrix` is F. It may be `count` systems of one size, along its diagonal.

    Each is solved by itself, so that its bits do not depend on the others. `roughly` ends an iteration early.
    """
    size = b.size // count
    is_dense = size <= MAX_DENSE_NODES
    solve = _solve_dense if is_dense else functools.partial(_solve_sparse, roughly=roughly)
    step = size * (_DENSE_BATCH // size**2) if is_dense else size
    x = np.empty(b.size)
    for first in range(0, b.size, step):
        rows = slice(first, first + step)
        x[rows] = solve(stacked(matrix, rows, size), b[rows])
    return x


def stacked(matrix: sparse.csr_array, rows: slice, size: int) -> sparse.csr_array:
    """Some of the square blocks along a matrix's diagonal, one below the other."""
    if matrix.shape[0] == size:
        return matrix
    starts = matrix.indptr[rows.start : rows.stop + 1]
    entries = slice(starts[0], starts[-1])
    parts = matrix.data[entries], matrix.indices[entries] % size, starts - starts[0]
    return sparse.csr_array(parts, shape=(starts.size - 1, size))


def _solve_dense(matrices: sparse.csr_array, b: np.ndarray) -> np.ndarray:
    size = matrices.shape[1]
    a = np.eye(size) - matrices.toarray().reshape(-1, size, size)
    b = b.reshape(-1, size, 1).astype(float)
    try:
        return np.linalg.solve(a, b).ravel()
    except np.linalg.LinAlgError:
        is_singular = np.linalg.slogdet(a).sign == 0
        a[is_singular] = np.eye(size)
        b[is_singular] = np.nan
        return np.linalg.solve(a, b).ravel()


def _solve_sparse(matrix: sparse.csr_array, b: np.ndarray, roughly: bool) -> np.ndarray:
    """Elimination suits a chain or a map. It would fill in a well-mixed system, on which iteration is quick."""
    if not b.any():
        return np.zeros(b.size)
    system = _identity_minus(matrix)
    is_thin = _is_thin(system)
    if is_thin and b.size <= _QUICK_NODES:
        return _factorize(system)(b)
    if not is_thin and (x := _iterate(system, b, roughly)) is not None:
        return x
    # The factors must not leave the thread that made them: SciPy would never free them.
    return threads.interruptibly(lambda: _factorize(system)(b))


def _identity_minus(matrix: sparse.csr_array) -> sparse.csr_array:
    size = matrix.shape[0]
    index = np.arange(size + 1, dtype=np.int32)
    system = sparse.csr_array((np.ones(size), index[:-1], index), shape=matrix.shape) - matrix
    system.sort_indices()
    return system


def _is_thin(system: sparse.csr_array) -> bool:
    """Whether some order of elimination keeps the front as narrow as that of a flat map."""
    size = system.shape[0]
    limit = max(_NARROW, 3 * size**0.5)
    if system.nnz <= 2 * size or _bandwidth(system, np.arange(size)) <= limit:
        return True
    if system.nnz > size * limit / 4:
        return False
    others = np.setdiff1d(np.arange(size), _hubs(system), assume_unique=True)
    inner = system[others][:, others]
    return _bandwidth(inner, np.argsort(csgraph.reverse_cuthill_mckee(inner))) <= limit


def _bandwidth(system: sparse.csr_array, position: np.ndarray) -> int:
    return int(abs(np.repeat(position, np.diff(system.indptr)) - position[system.indices]).max(initial=0))


def _hubs(system: sparse.csr_array) -> np.ndarray:
    """The few nodes with far more neighbours than the rest, such as a start to which every state can fall back."""
    size = system.shape[0]
    degree = np.diff(system.indptr) + np.bincount(system.indices, minlength=size)
    hubs = np.flatnonzero(degree > max(_NARROW, 10 * degree.mean()))
    return hubs[np.argsort(-degree[hubs], kind="stable")[:_MAX_HUBS]]


def _factorize(system: sparse.csr_array) -> Solver:
    """Hubs are eliminated last, by their Schur complement: SuperLU takes quadratic time to find them a place."""
    hubs = _hubs(system)
    if not hubs.size:
        return _lu(system)
    others = np.setdiff1d(np.arange(system.shape[0]), hubs, assume_unique=True)
    hub_rows, other_rows = system[hubs], system[others]
    solve_others = _lu(other_rows[:, others])
    from_hubs = hub_rows[:, others]
    to_hubs = solve_others(other_rows[:, hubs].toarray())
    solve_hubs = _lu(sparse.csr_array(hub_rows[:, hubs].toarray() - from_hubs @ to_hubs))

    def solve(b: np.ndarray) -> np.ndarray:
        x = np.empty(b.size)
        without_hubs = solve_others(b[others])
        x[hubs] = solve_hubs(b[hubs] - from_hubs @ without_hubs)
        x[others] = without_hubs - to_hubs @ x[hubs]
        return x

    return solve


def _lu(system: sparse.csr_array) -> Solver:
    """The diagonal dominates, so it is safe to pivot on, and the order can be chosen for little fill."""
    try:
        factors = linalg.splu(
            system.T,  # by columns, as SuperLU wants it
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
            relax=1,
            panel_size=1 if system.shape[0] <= _QUICK_NODES else 8,
            options={"SymmetricMode": True},
        )
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
        return lambda b: np.full(b.shape, np.nan)
    return lambda b: factors.solve(b, trans="T")


def _iterate(system: sparse.csr_array, b: np.ndarray, roughly: bool) -> np.ndarray | None:
    """Iterative refinement with GCROT, a restarted GMRES that keeps the slow directions. None if it stalls."""
    magnitudes = abs(system)
    rounding = _ROUNDING * np.sqrt(np.diff(system.indptr))
    x = np.zeros(b.size)
    slow_directions: list = []
    preconditioner = None
    for _ in range(_MAX_ROUNDS):
        residual = b - system @ x
        terms = magnitudes @ abs(x) + abs(b)
        if (abs(residual) <= rounding * terms + np.finfo(float).tiny).all():
            return x
        residual[abs(residual) <= rounding * terms / 4] = 0  # the noise of large entries would drown small ones
        scale = abs(residual).max()
        correction, is_unfinished = linalg.gcrotmk(
            system,
            residual / scale,
            rtol=1e-8,
            maxiter=_CYCLES,
            M=preconditioner,
            m=_KRYLOV_SIZE,
            k=_KRYLOV_SIZE // 4,
            CU=slow_directions,
            callback=lambda _: progress.advance(),
        )
        x += scale * correction
        if not np.isfinite(x).all():
            return None
        if roughly:
            return x
        if not is_unfinished:
            slow_directions.clear()
        elif preconditioner is None:
            preconditioner = _likeliest_paths(system)
    return x if abs(b - system @ x).max() <= (rounding * terms).max() else None


def _likeliest_paths(system: sparse.csr_array) -> linalg.LinearOperator:
    """The inverse of the system with only its likeliest transitions, which has no fill.

    Iteration is slow where a chain follows long paths almost surely, and this takes a path in one step.
    """
    is_likely = system.data < -0.5
    likely = sparse.csr_array((system.data * is_likely, system.indices, system.indptr), shape=system.shape)
    simpler = likely + sparse.diags_array(system.diagonal() + 1e-6)  # so that no loop is singular
    return linalg.LinearOperator(system.shape, _factorize(simpler.tocsr()), dtype=float)
