"""A world from arrays of probabilities and rewards, in any of the layouts that toolboxes use."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from batchq.api.errors import BatchqError, unknown
from batchq.worlds import transitions
from batchq.worlds.tabular import Tabular, tabulate
from batchq.worlds.transitions import Entries

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray

DenseOrSparse: TypeAlias = "np.ndarray | sparray"

_LAYOUTS = {
    "sas": "(state, action, next state), as in QuantEcon",
    "ass": "(action, state, next state), as in pymdptoolbox",
    "ssa": "(state, next state, action), as in R's and MATLAB's MDPtoolbox",
}
_AXES = {"sas": (0, 1, 2), "ass": (1, 0, 2), "ssa": (0, 2, 1)}  # of the state, the action and the next state


def from_arrays(
    P: Any,
    R: Any,
    layout: str | None = None,
    *,
    s_indices: Any = None,
    a_indices: Any = None,
    terminal: Any = (),
    start: Any = None,
    max_episode_steps: int | None = None,
) -> Tabular:
    """A world from dense or sparse arrays.

    A row of `P` that is all zero, or a reward of minus infinity, forbids that action.

    Args:
        P: the probabilities, as an array or a sequence of matrices. In one matrix, the first two axes are joined.
        R: for the state that is left, (state,); for each pair, (state, action); or laid out as `P` is.
        layout: "sas" for (state, action, next state), "ass" for (action, state, next state), or "ssa" for
            (state, next state, action). It is needed only if the shape of `P` fits several.
        s_indices, a_indices: the state and the action of each row of `P` and entry of `R`, as in QuantEcon.
        terminal: the states in which an episode ends, as a list or a mask. It also ends in a state that has no
            actions, or is absorbing and pays nothing. If `R` gives such a state a reward of its own, one more
            step there pays it.
        start: a state, or a probability for each. Without it, runs start in the first state that is not
            terminal, and exact answers cover every state.
        max_episode_steps: where an episode is truncated.

    >>> wait = [[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]]
    >>> cut = [[1, 0, 0], [1, 0, 0], [1, 0, 0]]
    >>> forest = from_arrays([wait, cut], [[0, 0], [0, 1], [4, 2]])
    >>> bq.solve(forest, gamma=0.9).v.round(2).tolist()
    [26.24, 29.48, 33.48]
    """
    P, R = _one_array("P", P), _one_array("R", R)
    if s_indices is None and a_indices is None:
        layout = _layout_of(P.shape, layout)
        matrix = _by_pair(P, layout)
        rewards = _read_rewards(R, P.shape, layout)
    else:
        matrix, rewards = _read_listed_pairs(P, R, s_indices, a_indices)
    n_states = matrix.shape[1]
    n_actions = matrix.shape[0] // n_states

    entries = _entries(matrix, rewards, n_actions)
    is_terminal = _terminal_mask(terminal, n_states)
    entries = _without_invalid_terminal_rows(entries, is_terminal, n_actions)
    entries = transitions.checked(entries, n_states, n_actions)
    is_terminal |= ~entries.has_actions(n_states)

    terminal_rewards = np.where(is_terminal, _state_rewards(rewards, is_terminal), 0)
    entries = _with_terminal_rewards(entries, terminal_rewards, n_actions)
    is_terminal |= transitions.absorbing(entries, n_states)
    ends_on_arrival = is_terminal & (terminal_rewards == 0)
    entries = transitions.terminating_at(entries, ends_on_arrival)

    return tabulate(
        entries,
        n_states,
        n_actions,
        transitions.default_start(entries, is_terminal) if start is None else _dense("start", start),
        max_episode_steps=max_episode_steps,
        starts_anywhere=start is None,
        endings=tuple(np.flatnonzero(ends_on_arrival & entries.has_actions(n_states)).tolist()),
    )


# From what the user gave to arrays.


def _is_sparse(value: object) -> bool:
    return hasattr(value, "tocoo")


def _dense(name: str, value: Any) -> np.ndarray:
    if np.ma.is_masked(value):
        raise BatchqError(f"{name} is a masked array. To forbid an action, fill R with -np.inf, or P with 0")
    if isinstance(value, dict):
        raise BatchqError(f"{name} must be an array, not a dict. For a table P[state][action], use from_gymnasium")
    try:
        return np.asarray(value.toarray() if _is_sparse(value) else value, float)
    except (TypeError, ValueError):
        raise BatchqError(f"{name} must be an array of numbers, with rows of one length") from None


def _one_array(name: str, value: Any) -> DenseOrSparse:
    """One array, even from a sequence of matrices."""
    from scipy import sparse

    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if _is_sparse(value):
        return value
    if not isinstance(value, list | tuple) or not any(map(_is_sparse, value)):
        return _dense(name, value)

    matrices = [sparse.coo_array(item) for item in value]
    shapes = {matrix.shape for matrix in matrices}
    if len(shapes) > 1:
        raise BatchqError(f"the matrices of {name} differ in shape: {sorted(shapes)}")
    stacked = sparse.vstack([matrix.reshape(-1, matrix.shape[-1]) for matrix in matrices])
    return sparse.coo_array(stacked).reshape((len(matrices), *matrices[0].shape))


# From any layout to one sparse matrix, (state * n_actions + action, next state).


def _sizes(shape: tuple[int, ...], layout: str) -> tuple[int, int] | None:
    """The numbers of states and of actions, if an array of this shape can have this layout."""
    if 0 in shape:
        return None
    if len(shape) == 2:  # the first two axes are joined
        n_pairs, n_states = shape
        fits = layout != "ssa" and n_pairs % n_states == 0
        return (n_states, n_pairs // n_states) if fits else None
    if len(shape) == 3:
        n_states, n_actions, n_next_states = (shape[axis] for axis in _AXES[layout])
        return (n_states, n_actions) if n_states == n_next_states else None
    return None


def _layout_of(shape: tuple[int, ...], given: str | None) -> str:
    """The layout of P: the one that is given, or the only one that fits."""
    if given is not None and str(given).lower() not in _LAYOUTS:
        raise unknown("layout", given, _LAYOUTS)
    fitting = [layout for layout in _LAYOUTS if _sizes(shape, layout)]
    choices = "; ".join(f"layout={name!r} for {_LAYOUTS[name]}" for name in fitting or _LAYOUTS)
    if not fitting:
        raise BatchqError(
            f"P has shape {shape}, which fits no layout: {choices}. If it has a row for each allowed pair "
            "of state and action, say which with s_indices and a_indices"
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


def _by_pair(array: DenseOrSparse, layout: str) -> "csr_array":
    from scipy import sparse

    n_states, n_actions = _sizes(array.shape, layout) or (0, 0)
    transitions.check_size(n_states, n_actions)
    nonzero = sparse.coo_array(array)
    indices = [index.astype(np.int64) for index in nonzero.coords]
    if array.ndim == 2:
        second_axis_size = n_actions if layout == "sas" else n_states
        indices = [*np.divmod(indices[0], second_axis_size), indices[1]]
    state, action, next_state = (indices[axis] for axis in _AXES[layout])
    pair = state * n_actions + action
    return sparse.csr_array((nonzero.data, (pair, next_state)), (n_states * n_actions, n_states), float)


def _read_rewards(R: DenseOrSparse, p_shape: tuple[int, ...], layout: str) -> DenseOrSparse:
    """R as (state,), as (state, action), or as a sparse matrix by pair."""
    sizes = _sizes(p_shape, layout) or (0, 0)
    n_states, n_actions = sizes
    n_pairs = n_states * n_actions
    if R.ndim == 0:
        return np.full(sizes, R)
    if R.shape in ((n_states,), sizes):
        return _dense("R", R)
    if _sizes(R.shape, layout) == sizes:
        return _by_pair(R, layout)
    if R.shape in ((n_states, 1), (1, n_states)):
        return _dense("R", R).ravel()
    if layout == "ass" and R.shape in ((n_actions, n_states), (n_pairs,)):
        return _dense("R", R).reshape(n_actions, n_states).T
    if layout == "sas" and R.shape == (n_pairs,):
        return _dense("R", R).reshape(sizes)
    raise BatchqError(f"R must have shape ({n_states},) or {sizes}, or that of P, {p_shape}; got {R.shape}")


def _read_listed_pairs(
    P: DenseOrSparse, R: DenseOrSparse, s_indices: Any, a_indices: Any
) -> tuple["csr_array", np.ndarray]:
    """P by pair and R as (state, action), from a row for each allowed pair."""
    from scipy import sparse

    if s_indices is None or a_indices is None or P.ndim != 2:
        raise BatchqError("for pairs of state and action, give s_indices, a_indices, and a row of P for each pair")
    n_rows, n_states = P.shape
    state = _dense("s_indices", s_indices).ravel()
    action = _dense("a_indices", a_indices).ravel()
    reward = _dense("R", R).ravel()
    if not 0 < n_rows == state.size == action.size == reward.size:
        raise BatchqError(
            f"P has {n_rows} rows, so s_indices, a_indices and R need as many entries. "
            f"They have {state.size}, {action.size} and {reward.size}"
        )
    if not np.isin(state, np.arange(n_states)).all() or not ((action >= 0) & (action % 1 == 0)).all():
        raise BatchqError(f"s_indices must be states from 0 to {n_states - 1}, and a_indices actions from 0")

    n_actions = int(action.max()) + 1
    transitions.check_size(n_states, n_actions)
    pairs = (state * n_actions + action).astype(np.int64)
    repeated = np.bincount(pairs)[pairs] > 1
    if repeated.any():
        raise BatchqError(f"state {state[repeated][0]:.0f}, action {action[repeated][0]:.0f} is listed twice")

    rewards = np.full(n_states * n_actions, -np.inf)
    rewards[pairs] = reward
    nonzero = sparse.coo_array(P)
    coordinates = pairs[nonzero.row], nonzero.col
    matrix = sparse.csr_array((nonzero.data, coordinates), (rewards.size, n_states), float)
    return matrix, rewards.reshape(n_states, n_actions)


def _entries(matrix: "csr_array", rewards: DenseOrSparse, n_actions: int) -> Entries:
    matrix.eliminate_zeros()
    nonzero = matrix.tocoo()
    if not nonzero.nnz:
        raise BatchqError("P is all zero")
    state, action = np.divmod(nonzero.row, n_actions)
    if _is_sparse(rewards):
        reward = rewards[nonzero.row, nonzero.col]
    elif rewards.ndim == 1:
        reward = rewards[state]
    else:
        reward = rewards[state, action]
    return Entries(state, action, nonzero.col, nonzero.data, reward, np.zeros(nonzero.nnz, bool))


# Terminal states.


def _terminal_mask(terminal: Any, n_states: int) -> np.ndarray:
    """A mask, from a mask or a list of states."""
    if isinstance(terminal, set | frozenset):
        terminal = sorted(terminal)
    values = _dense("terminal", terminal).ravel()
    has_repeats = np.unique(values).size < values.size  # which a list of states would not
    is_mask = _is_sparse(terminal) or np.asarray(terminal).dtype == bool or has_repeats
    if is_mask and values.size == n_states and np.isin(values, [0, 1]).all():
        return values.astype(bool)
    if not is_mask and np.isin(values, np.arange(n_states)).all():
        if values.size == n_states == 2:
            raise BatchqError("terminal could be a list of states or a mask: give one state, or True and False")
        return np.isin(np.arange(n_states), values)
    raise BatchqError(f"terminal must list states from 0 to {n_states - 1}, or have a bool for each state")


def _without_invalid_terminal_rows(entries: Entries, is_terminal: np.ndarray, n_actions: int) -> Entries:
    """No run uses the rows of a terminal state, so they are dropped if they would not pass the checks."""
    pairs = entries.pairs(n_actions)
    sums_to_one = abs(np.bincount(pairs, entries.probability) - 1) <= transitions.SUM_TOLERANCE
    is_valid = sums_to_one[pairs] & np.isfinite(entries.reward)
    dropped_states = entries.state[is_terminal[entries.state] & ~is_valid]
    if not dropped_states.size:
        return entries
    return entries.take(~np.isin(entries.state, dropped_states))


def _state_rewards(rewards: DenseOrSparse, is_terminal: np.ndarray) -> np.ndarray:
    """What each state pays, where a reward belongs to the state and not to an action. Otherwise 0.

    In (state, action), a constant row is such a reward, unless it only repeats what a step costs elsewhere.
    """
    if _is_sparse(rewards):
        return np.zeros(is_terminal.size)
    if rewards.ndim == 1:
        return np.asarray(rewards)
    first = rewards[:, 0]
    is_constant = (rewards == first[:, None]).all(axis=1) & np.isfinite(first)
    varies_only_by_state = is_constant.all() and (first != first[0]).any()
    is_paid_elsewhere = np.isin(first, rewards[~is_terminal])
    return np.where(is_constant & (varies_only_by_state | ~is_paid_elsewhere), first, 0)


def _with_terminal_rewards(entries: Entries, terminal_rewards: np.ndarray, n_actions: int) -> Entries:
    """In a terminal state that has a reward, any action collects it and ends the episode.

    The reward is then discounted as in Russell and Norvig.
    """
    is_finite = np.isfinite(terminal_rewards)
    if not is_finite.all():
        raise BatchqError(f"state {np.argmin(is_finite)} is terminal, and its reward must be finite")
    state = np.repeat(np.flatnonzero(terminal_rewards), n_actions)
    exits = Entries(
        state=state,
        action=np.arange(state.size) % n_actions,
        next_state=state,
        probability=np.ones(state.size),
        reward=terminal_rewards[state],
        terminated=np.ones(state.size, bool),
    )
    others = entries.take(terminal_rewards[entries.state] == 0)
    columns = zip(others, exits, strict=True)
    return Entries(*(np.concatenate([old, new]) for old, new in columns if old is not None and new is not None))
