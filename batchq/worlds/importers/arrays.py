"""A world from arrays of probabilities and rewards."""

from typing import Any

import numpy as np

from batchq.api.errors import BatchqError
from batchq.worlds import transitions
from batchq.worlds.importers import layouts
from batchq.worlds.importers.layouts import dense, is_sparse
from batchq.worlds.tabular import Tabular, tabulate
from batchq.worlds.transitions import Entries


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
    """A world from dense or sparse arrays. A row of `P` that is all zero, or a reward of -inf, forbids that action.

    Args:
        P: the probabilities, as an array or a sequence of matrices. In one matrix, the first two axes are joined.
        R: for the state that is left, (state,); for each pair, (state, action); or laid out as `P` is.
        layout: "sas" for (state, action, next state), "ass" for (action, state, next state), or "ssa" for
            (state, next state, action). It is needed only if the shape of `P` fits several.
        s_indices: with `a_indices`, the state and the action of each row of `P` and entry of `R`, as in QuantEcon.
        a_indices: see `s_indices`.
        terminal: the states in which an episode ends, as a list or a mask. So does a state that has no actions, or
            is absorbing and pays nothing. If `R` gives such a state a reward of its own, one more step there pays it.
        start: a state, or a probability for each. Without it, runs start in the first state that is not an ending,
            and exact answers cover every state.
        max_episode_steps: where an episode is cut off.

    >>> from_arrays([[[0.5, 0.5]], [[0, 1]]], [1, 0], terminal=[1])
    Tabular(arrays: 2 states, 1 actions)
    """
    P, R = layouts.gathered("P", P), layouts.gathered("R", R)
    if s_indices is None and a_indices is None:
        matrix, rewards = _in_a_layout(P, R, layouts.layout_of(P.shape, layout))
    else:
        matrix, rewards = _in_pairs(P, R, s_indices, a_indices)
    n_states, n_actions = matrix.shape[1], matrix.shape[0] // matrix.shape[1]

    entries, ends = _entries(matrix, rewards), _terminal(terminal, n_states)
    if (spoilt := ends[entries.state] & _is_unusable(entries, n_actions)).any():  # an ending's own rows are never used
        entries = entries.take(~np.isin(entries.state, entries.state[spoilt]))
    entries = transitions.checked(entries, n_states, n_actions)
    ends |= ~entries.has_actions(n_states)

    last_rewards = np.where(ends, _own_rewards(rewards, ends), 0)
    entries = _with_exits(entries, last_rewards, n_actions)
    ends |= transitions.absorbing(entries, n_states)
    on_arrival = ends & (last_rewards == 0)
    entries = transitions.ending_at(entries, on_arrival)

    fields: dict[str, Any] = {"max_episode_steps": max_episode_steps, "starts_anywhere": start is None}
    fields["endings"] = tuple(np.flatnonzero(on_arrival & entries.has_actions(n_states)).tolist())
    start = transitions.first_start(entries, ends) if start is None else dense("start", start)
    return tabulate(entries, n_states, n_actions, start, **fields)


def _in_a_layout(P: Any, R: Any, layout: str) -> tuple[Any, Any]:
    """P by pair, and R as (state,), as (state, action), or as a sparse matrix like P."""
    matrix = layouts.by_pair(P, layout)
    n_states, n_actions = sizes = matrix.shape[1], matrix.shape[0] // matrix.shape[1]
    if R.ndim == 0:
        return matrix, np.full(sizes, R)
    if R.shape in ((n_states,), sizes):
        return matrix, dense("R", R)
    if R.ndim >= 2 and layouts.sizes_in(R.shape, layout) == sizes:
        return matrix, layouts.by_pair(R, layout)
    if R.shape in ((n_states, 1), (1, n_states)):
        return matrix, dense("R", R).ravel()
    if layout == "ass" and R.shape in ((n_actions, n_states), (matrix.shape[0],)):
        return matrix, dense("R", R).reshape(n_actions, n_states).T
    if layout == "sas" and R.shape == (matrix.shape[0],):
        return matrix, dense("R", R).reshape(sizes)
    raise BatchqError(f"R must have shape ({n_states},) or {sizes}, or that of P, {P.shape}; got {R.shape}")


def _in_pairs(P: Any, R: Any, s_indices: Any, a_indices: Any) -> tuple[Any, Any]:
    from scipy import sparse

    if s_indices is None or a_indices is None or P.ndim != 2:
        raise BatchqError("for pairs of state and action, give s_indices, a_indices, and a row of P for each pair")
    count, n_states = P.shape
    state, action, reward = (dense(*x).ravel() for x in (("s_indices", s_indices), ("a_indices", a_indices), ("R", R)))
    if not 0 < count == state.size == action.size == reward.size:
        raise BatchqError(
            f"P has {count} rows, so s_indices, a_indices and R need as many entries. "
            f"They have {state.size}, {action.size} and {reward.size}"
        )
    if not np.isin(state, np.arange(n_states)).all() or not ((action >= 0) & (action % 1 == 0)).all():
        raise BatchqError(f"s_indices must be states from 0 to {n_states - 1}, and a_indices actions from 0")
    n_actions = int(action.max()) + 1
    transitions.check_size(n_states, n_actions)
    pairs = (state * n_actions + action).astype(np.int64)
    if (repeated := np.bincount(pairs)[pairs] > 1).any():
        raise BatchqError(f"state {state[repeated][0]:.0f}, action {action[repeated][0]:.0f} is listed twice")

    rows, rewards = sparse.coo_array(P), np.full(n_states * n_actions, -np.inf)
    rewards[pairs] = reward
    matrix = sparse.csr_array((rows.data, (pairs[rows.row], rows.col)), (rewards.size, n_states), float)
    return matrix, rewards.reshape(n_states, n_actions)


def _entries(matrix: Any, rewards: Any) -> Entries:
    matrix.eliminate_zeros()
    listed = matrix.tocoo()
    if not listed.nnz:
        raise BatchqError("P is all zero")
    state, action = np.divmod(listed.row, matrix.shape[0] // matrix.shape[1])
    if is_sparse(rewards):
        reward = rewards[listed.row, listed.col]
    else:
        reward = rewards[state] if rewards.ndim == 1 else rewards[state, action]
    return Entries(state, action, listed.col, listed.data, reward, np.zeros(listed.nnz, bool))


def _is_unusable(entries: Entries, n_actions: int) -> np.ndarray:
    pairs = entries.pairs(n_actions)
    sums_to_one = abs(np.bincount(pairs, entries.probability) - 1) <= transitions.SUM_TOLERANCE
    return np.asarray(~sums_to_one[pairs] | ~np.isfinite(entries.reward))


def _terminal(terminal: Any, n_states: int) -> np.ndarray:
    """A mask, from a mask or a list."""
    terminal = sorted(terminal) if isinstance(terminal, set | frozenset) else terminal
    values = dense("terminal", terminal).ravel()
    repeats = np.unique(values).size < values.size  # which a list would not
    is_mask = is_sparse(terminal) or np.asarray(terminal).dtype == bool or repeats
    if is_mask and values.size == n_states and np.isin(values, [0, 1]).all():
        return values.astype(bool)
    if not is_mask and np.isin(values, np.arange(n_states)).all():
        if values.size == n_states == 2:
            raise BatchqError("terminal could be a list of states or a mask: give one state, or True and False")
        return np.isin(np.arange(n_states), values)
    raise BatchqError(f"terminal must list states from 0 to {n_states - 1}, or have a bool for each state")


def _own_rewards(rewards: Any, ends: np.ndarray) -> np.ndarray:
    """What each state pays, where a reward belongs to the state and not to an action.

    In (state, action), a row of one number is such a reward, unless it only repeats what a step costs elsewhere.
    """
    if is_sparse(rewards):
        return np.zeros(ends.size)
    if rewards.ndim == 1:
        return np.asarray(rewards)
    first = rewards[:, 0]
    is_even = (rewards == first[:, None]).all(axis=1) & np.isfinite(first)
    is_all_by_state = is_even.all() and (first != first[0]).any()
    return np.where(is_even & (is_all_by_state | ~np.isin(first, rewards[~ends])), first, 0)


def _with_exits(entries: Entries, last_rewards: np.ndarray, n_actions: int) -> Entries:
    """In a terminal state that has a reward, any action collects it and ends. So it is discounted as in the books."""
    if not np.isfinite(last_rewards).all():
        raise BatchqError(f"state {np.argmin(np.isfinite(last_rewards))} is terminal, and its reward must be finite")
    state = np.repeat(np.flatnonzero(last_rewards), n_actions)
    ones = np.ones(state.size)
    exits = state, np.arange(state.size) % n_actions, state, ones, last_rewards[state], ones.astype(bool)
    others = entries.take(last_rewards[entries.state] == 0)
    return Entries(*(np.concatenate(both) for both in zip(others[:6], exits, strict=True)))
