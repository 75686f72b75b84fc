"""A world from arrays of probabilities and rewards."""

from typing import Any

import numpy as np

from batchq.core.errors import BatchqError, unknown
from batchq.worlds.tabular import Entries, Tabular, check_size, tabulate

_LAYOUTS = {"sas": "(state, action, next state)", "ass": "(action, state, next state)"}


def from_arrays(
    P: Any, R: Any, layout: str = "sas", *, terminal: Any = (), start: Any = 0, max_episode_steps: int | None = None
) -> Tabular:
    """A world from dense or sparse arrays. A row of `P` that is all zero forbids that action.

    Args:
        P: with layout "sas", (state, action, next state), or one sparse matrix with a row for each state and
            action. With "ass", (action, state, next state), or a sparse matrix for each action.
        R: for the state that is left, (state,); for each pair, (state, action); or laid out as `P` is.
        terminal: the states in which an episode ends, as a list or a mask. So does any state with no actions.
        start: a state, or a probability for each.

    >>> from_arrays([[[0.5, 0.5]], [[0, 1]]], [1, 0], terminal=[1])
    Tabular(arrays: 2 states, 1 actions)
    """
    if layout not in _LAYOUTS:
        raise unknown("layout", layout, _LAYOUTS)
    matrix, n_actions = _by_pair("P", P, layout)
    n_states, entries = matrix.shape[1], matrix.tocoo()
    (state, action), after = np.divmod(entries.row, n_actions), entries.col

    per_transition = _is_sparse(R) or _dense("R", R).ndim == 3
    rewards = _by_pair("R", R, layout)[0] if per_transition else _dense("R", R)
    if per_transition and rewards.shape == matrix.shape:
        reward = rewards[entries.row, after]
    elif rewards.shape in ((n_states,), (n_states, n_actions)) and not per_transition:
        reward = rewards[state] if rewards.ndim == 1 else rewards[state, action]
    elif layout == "ass" and rewards.shape == (n_actions, n_states) and not per_transition:
        reward = rewards[action, state]
    else:
        raise BatchqError(
            f"R must have shape ({n_states},) or ({n_states}, {n_actions}), or that of P; got {rewards.shape}"
        )

    ends, terminal = np.bincount(state, minlength=n_states) == 0, np.asarray(terminal)
    is_mask = terminal.dtype == bool or np.unique(terminal).size < terminal.size  # a list would not repeat itself
    if is_mask and terminal.shape == ends.shape and np.isin(terminal, [0, 1]).all():
        ends |= terminal.astype(bool)
    elif not is_mask and np.isin(terminal, np.arange(n_states)).all():
        ends[terminal.astype(int)] = True
    else:
        raise BatchqError(f"terminal must list states from 0 to {n_states - 1}, or have a bool for each state")
    table = Entries(state, action, after, entries.data, np.asarray(reward, float), ends[after])
    return tabulate(table, n_states, n_actions, start, max_episode_steps=max_episode_steps)


def _is_sparse(value: Any) -> bool:
    several = isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object)
    return hasattr(value, "tocoo") or (several and any(hasattr(item, "tocoo") for item in value))


def _dense(name: str, value: Any) -> np.ndarray:
    try:
        return np.asarray(value, float)
    except (TypeError, ValueError):
        raise BatchqError(f"{name} must be an array of numbers, with rows of one length") from None


def _by_pair(name: str, value: Any, layout: str) -> tuple[Any, int]:
    """A sparse matrix with a row for each state and action, and the number of actions."""
    from scipy import sparse

    if _is_sparse(value) and not hasattr(value, "tocoo"):
        if len(shapes := {item.shape for item in value}) > 1:
            raise BatchqError(f"the matrices of {name} differ in shape: {shapes}")
        shape, value = (len(value), *value[0].shape), sparse.vstack(list(value))
    else:
        value = value if _is_sparse(value) else _dense(name, value)
        shape = value.shape
    if len(shape) == 2 and _is_sparse(value) and shape[0] % shape[1] == 0:
        shape = (
            (shape[1], shape[0] // shape[1], shape[1]) if layout == "sas" else (shape[0] // shape[1], *[shape[1]] * 2)
        )
    if len(shape) != 3 or shape[-1] != shape[0 if layout == "sas" else 1] or 0 in shape:
        other = f" For {_LAYOUTS['ass']}, give layout='ass'" if layout == "sas" else ""
        raise BatchqError(f"{name} must be {_LAYOUTS[layout]}, got shape {shape}.{other}")
    n_states, n_actions = shape[-1], shape[1 if layout == "sas" else 0]
    check_size(n_states, n_actions)
    matrix = sparse.csr_array(value.reshape((-1, n_states)), dtype=float, copy=True)
    matrix.eliminate_zeros()
    return matrix if layout == "sas" else matrix[np.arange(matrix.shape[0]).reshape(n_actions, -1).T.ravel()], n_actions
