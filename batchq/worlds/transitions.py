"""A list of transitions, which every importer makes, and the checks on it before it becomes a `Tabular`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from batchq.api.errors import BatchqError

MAX_PAIRS = 10_000_000
MAX_ENTRIES = 20_000_000
SUM_TOLERANCE = 2e-4
_MAX_ROUNDING = 5e-3  # how far from 1 the sum of probabilities with three decimals may be

Locator = Callable[["Entries"], str]
"""For an error message: the state and action of some entries, and where the user wrote them."""


class Entries(NamedTuple):
    """One entry for each outcome of a step. A next state may appear twice, with different rewards."""

    state: np.ndarray
    action: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    line: np.ndarray | None = None
    """In the user's file."""

    def take(self, which: np.ndarray | list[int]) -> "Entries":
        columns = (None if column is None else column[which] for column in self)
        return Entries(*columns)  # type: ignore[arg-type]

    def first(self, mask: np.ndarray) -> "Entries":
        return self.take([int(mask.argmax())])

    def pairs(self, n_actions: int) -> np.ndarray:
        """One number for the state and action of each entry."""
        return self.state.astype(np.int32) * n_actions + self.action.astype(np.int32)

    def has_actions(self, n_states: int) -> np.ndarray:
        """For each state: whether it has any entries."""
        return np.bincount(self.state, minlength=n_states) > 0


def locate_by_number(entries: Entries) -> str:
    return f"state {entries.state[0]}, action {entries.action[0]}"


def check_size(n_states: int, n_actions: int, n_entries: int = 0) -> None:
    if n_states * n_actions > MAX_PAIRS or n_entries > MAX_ENTRIES:
        raise BatchqError(f"a table may have {MAX_PAIRS:,} pairs of state and action, and {MAX_ENTRIES:,} transitions")


def checked(entries: Entries, n_states: int, n_actions: int, locate: Locator = locate_by_number) -> Entries:
    """Check the probabilities and rewards, and return the entries that can happen."""
    check_size(n_states, n_actions, entries.state.size)
    entries = _without_forbidden_actions(entries, n_states, n_actions, locate)

    probability = entries.probability
    in_range = (probability >= 0) & (probability <= 1 + SUM_TOLERANCE)
    if not in_range.all():
        bad = entries.first(~in_range)
        raise BatchqError(f"{locate(bad)}: a probability must be between 0 and 1, got {bad.probability[0]}")
    has_bad_reward = ~np.isfinite(entries.reward) & (probability > 0)
    if has_bad_reward.any():
        bad = entries.first(has_bad_reward)
        raise BatchqError(f"{locate(bad)}: a reward must be finite, got {bad.reward[0]}")
    _check_sums(entries, n_actions, locate)
    return entries if probability.all() else entries.take(probability > 0)


def _without_forbidden_actions(entries: Entries, n_states: int, n_actions: int, locate: Locator) -> Entries:
    """A reward of minus infinity forbids its action, whatever the action's probabilities are."""
    forbids = np.isneginf(entries.reward) & (entries.probability != 0)
    if not forbids.any():
        return entries
    pairs = entries.pairs(n_actions)
    allowed = entries.take(~np.isin(pairs, pairs[forbids]))
    leaves_no_action = forbids & ~allowed.has_actions(n_states)[entries.state]
    if leaves_no_action.any():
        raise BatchqError(
            f"{locate(entries.first(leaves_no_action))}: a reward of minus infinity forbids an action, "
            "and that leaves this state with none. Allow one, or forbid the actions that lead here"
        )
    return allowed


def _check_sums(entries: Entries, n_actions: int, locate: Locator) -> None:
    pairs = entries.pairs(n_actions)
    totals = np.bincount(pairs, entries.probability)
    suspects = np.flatnonzero((abs(totals - 1) > SUM_TOLERANCE)[pairs])
    if not suspects.size:
        return
    _, group = np.unique(pairs[suspects], return_inverse=True)
    bad = suspects[~_is_rounded(entries.probability[suspects], group)]
    if bad.size:
        pair = pairs[bad[0]]
        place = locate(entries.take(pairs == pair))
        raise BatchqError(f"{place}: the probabilities sum to {totals[pair]:.6g}, not 1")


def _is_rounded(probability: np.ndarray, group: np.ndarray) -> np.ndarray:
    """For each entry: whether rounding explains why the sum of its group is not 1."""

    def all_in_group(holds: np.ndarray) -> np.ndarray:
        return np.bincount(group, ~holds) == 0

    count = np.bincount(group, probability > 0)
    error = abs(np.bincount(group, probability) - 1)

    # As in 0.333 and 0.666.
    has_three_decimals = all_in_group(np.isclose(probability, probability.round(3), rtol=0, atol=1e-9))
    is_close = error <= np.minimum(5e-4 * count, _MAX_ROUNDING) + 1e-12

    # As in three times 0.33.
    equal_share = (1 / np.maximum(count, 1)).round(2)[group]
    has_equal_shares = all_in_group((probability == 0) | (probability == equal_share))
    is_uniform = has_equal_shares & (count > 1) & (error < 0.025)

    return ((has_three_decimals & is_close) | is_uniform)[group]


def absorbing(entries: Entries, n_states: int) -> np.ndarray:
    """For each state: whether it has actions, all of which stay there and pay nothing.

    That is how toolboxes write a terminal state.
    """
    moves_or_pays = (entries.next_state != entries.state) | (entries.reward != 0)
    return entries.has_actions(n_states) & (np.bincount(entries.state, moves_or_pays, n_states) == 0)


def terminating_at(entries: Entries, is_terminal: np.ndarray) -> Entries:
    """The entries, with the episode ending on arrival in the states of this mask."""
    return entries._replace(terminated=entries.terminated | is_terminal[entries.next_state])


def default_start(entries: Entries, is_terminal: np.ndarray) -> int:
    """The first state that has actions and, if possible, is not terminal."""
    has_actions = entries.has_actions(is_terminal.size)
    if not has_actions.any():
        raise BatchqError("the table has no transitions")
    candidates = has_actions & ~is_terminal
    return int(np.argmax(candidates if candidates.any() else has_actions))
