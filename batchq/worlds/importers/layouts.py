"""The ways in which toolboxes lay out P and R. Each is read as one sparse matrix, with a row for each pair."""

from typing import Any

import numpy as np

from batchq.api.errors import BatchqError, unknown
from batchq.worlds.transitions import check_size

LAYOUTS = {
    "sas": "(state, action, next state), as in QuantEcon",
    "ass": "(action, state, next state), as in pymdptoolbox",
    "ssa": "(state, next state, action), as in R's and MATLAB's MDPtoolbox",
}
_AXES = {"sas": (0, 1, 2), "ass": (1, 0, 2), "ssa": (0, 2, 1)}  # of the state, the action and the next state


def is_sparse(value: Any) -> bool:
    return hasattr(value, "tocoo")


def dense(name: str, value: Any) -> np.ndarray:
    if np.ma.is_masked(value):
        raise BatchqError(f"{name} is a masked array. To forbid an action, fill R with -np.inf, or P with 0")
    if isinstance(value, dict):
        raise BatchqError(f"{name} must be an array, not a dict. For a table P[state][action], use from_gymnasium")
    try:
        return np.asarray(value.toarray() if is_sparse(value) else value, float)
    except (TypeError, ValueError):
        raise BatchqError(f"{name} must be an array of numbers, with rows of one length") from None


def gathered(name: str, value: Any) -> Any:
    """One array, dense or sparse, even from a sequence of matrices."""
    from scipy import sparse

    is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object)
    if not is_sequence:
        return value if is_sparse(value) else dense(name, value)
    items = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(items, list | tuple) or not any(map(is_sparse, items)):
        return items if is_sparse(items) else dense(name, items)
    matrices = [sparse.coo_array(item) for item in items]
    if len(shapes := {matrix.shape for matrix in matrices}) > 1:
        raise BatchqError(f"the matrices of {name} differ in shape: {sorted(shapes)}")
    stacked = sparse.coo_array(sparse.vstack([matrix.reshape(-1, matrix.shape[-1]) for matrix in matrices]))
    return stacked.reshape((len(matrices), *matrices[0].shape))


def sizes_in(shape: tuple[int, ...], layout: str) -> tuple[int, int] | None:
    """The numbers of states and of actions, if an array of this shape can be laid out so."""
    if 0 in shape:
        return None
    if len(shape) == 2:  # the first two axes as one
        return (shape[1], shape[0] // shape[1]) if layout != "ssa" and shape[0] % shape[1] == 0 else None
    if len(shape) != 3:
        return None
    states, actions, successors = (shape[axis] for axis in _AXES[layout])
    return (states, actions) if states == successors else None


def layout_of(shape: tuple[int, ...], given: str | None) -> str:
    """The layout of P: the one that is given, or the only one that fits."""
    if given is not None and str(given).lower() not in LAYOUTS:
        raise unknown("layout", given, LAYOUTS)
    fitting = [layout for layout in LAYOUTS if sizes_in(shape, layout)]
    choices = "; ".join(f"layout={name!r} for {LAYOUTS[name]}" for name in fitting or LAYOUTS)
    if not fitting:
        raise BatchqError(
            f"P has shape {shape}, which fits no layout: {choices}. If it has a row for each allowed pair of state "
            "and action, say which with s_indices and a_indices"
        )
    if given is not None:
        if given.lower() not in fitting:
            raise BatchqError(f"P has shape {shape}, which does not fit layout={given!r}. Give {choices}")
        return given.lower()
    if len(shape) == 3 and len(fitting) > 1 and shape != (1, 1, 1):
        raise BatchqError(f"P has shape {shape}, with as many actions as states, so it needs a layout. Give {choices}")
    if len(shape) == 2 and shape[0] != shape[1]:
        raise BatchqError(f"P has shape {shape}, so the order of its rows needs a layout. Give {choices}")
    return fitting[0]


def by_pair(array: Any, layout: str) -> Any:
    """(state * n_actions + action, next state), as a sparse matrix."""
    from scipy import sparse

    n_states, n_actions = sizes_in(array.shape, layout) or (0, 0)
    check_size(n_states, n_actions)
    entries = sparse.coo_array(array)
    indices = [index.astype(np.int64) for index in entries.coords]
    if array.ndim == 2:
        indices = [*np.divmod(indices[0], n_actions if layout == "sas" else n_states), indices[1]]
    state, action, after = (indices[axis] for axis in _AXES[layout])
    return sparse.csr_array(
        (entries.data, (state * n_actions + action, after)), (n_states * n_actions, n_states), float
    )
