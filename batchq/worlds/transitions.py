"""From a list of transitions, as users hold them, to a `Tabular` world. All importers come through here."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from batchq.api.errors import BatchqError

MAX_PAIRS, MAX_ENTRIES = 10_000_000, 20_000_000
SUM_TOLERANCE = 2e-4
_ROUNDING = 5e-3  # how far from 1 the sum of probabilities with three decimals may be, at most

Namer = Callable[["Entries"], str]
"""Says which state and action some entries are of, and where the user wrote them."""


class Entries(NamedTuple):
    """One entry for each way that a step can go. A successor may appear twice, with different rewards."""

    state: np.ndarray
    action: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    line: np.ndarray | None = None
    """In the user's file."""

    def take(self, which: Any) -> "Entries":
        return Entries(*(None if column is None else column[which] for column in self))  # type: ignore[arg-type]

    def pairs(self, n_actions: int) -> np.ndarray:
        return self.state.astype(np.int32) * n_actions + self.action.astype(np.int32)

    def has_actions(self, n_states: int) -> np.ndarray:
        return np.bincount(self.state, minlength=n_states) > 0


def by_numbers(some: Entries) -> str:
    return f"state {some.state[0]}, action {some.action[0]}"


def check_size(n_states: int, n_actions: int, entries: int = 0) -> None:
    if n_states * n_actions > MAX_PAIRS or entries > MAX_ENTRIES:
        raise BatchqError(f"a table may have {MAX_PAIRS:,} pairs of state and action, and {MAX_ENTRIES:,} transitions")


def checked(entries: Entries, n_states: int, n_actions: int, name: Namer = by_numbers) -> Entries:
    """The entries that can happen. A reward of minus infinity forbids its action, whatever the probabilities."""
    check_size(n_states, n_actions, entries.state.size)
    if (marks := np.isneginf(entries.reward) & (entries.probability != 0)).any():
        pairs = entries.pairs(n_actions)
        allowed = entries.take(~np.isin(pairs, pairs[marks]))
        stranded = ~allowed.has_actions(n_states)[entries.state] & marks
        if stranded.any():
            raise BatchqError(
                f"{name(entries.take([stranded.argmax()]))}: a reward of minus infinity forbids an action, and that "
                "leaves this state with none. Allow one, or forbid the actions that lead here"
            )
        entries = allowed

    p = entries.probability
    if (bad := ~((p >= 0) & (p <= 1 + SUM_TOLERANCE))).any():
        raise BatchqError(
            f"{name(entries.take([bad.argmax()]))}: a probability must be between 0 and 1, got {p[bad][0]}"
        )
    if (bad := ~np.isfinite(entries.reward) & (p > 0)).any():
        raise BatchqError(
            f"{name(entries.take([bad.argmax()]))}: a reward must be finite, got {entries.reward[bad][0]}"
        )
    pairs = entries.pairs(n_actions)
    totals = np.bincount(pairs, p)
    if (off := np.flatnonzero((abs(totals - 1) > SUM_TOLERANCE)[pairs])).size:
        bad = off[~_is_rounded(p[off], np.unique(pairs[off], return_inverse=True)[1])]
        if bad.size:
            pair = pairs[bad[0]]
            raise BatchqError(
                f"{name(entries.take(pairs == pair))}: the probabilities sum to {totals[pair]:.6g}, not 1"
            )
    return entries if p.all() else entries.take(p > 0)


def _is_rounded(p: np.ndarray, group: np.ndarray) -> np.ndarray:
    """For each entry: whether rounding explains why its group's sum is not 1, as in three times 0.333, or 0.33."""
    count, miss = np.bincount(group, p > 0), abs(np.bincount(group, p) - 1)
    has_three_decimals = np.bincount(group, ~np.isclose(p, p.round(3), rtol=0, atol=1e-9)) == 0
    even_share = (1 / np.maximum(count, 1)).round(2)[group]
    is_even = (np.bincount(group, (p != 0) & (p != even_share)) == 0) & (count > 1) & (miss < 0.025)
    return (is_even | (has_three_decimals & (miss <= np.minimum(5e-4 * count, _ROUNDING) + 1e-12)))[group]


def absorbing(entries: Entries, n_states: int) -> np.ndarray:
    """The states that have actions, all of which stay there and pay nothing. It is how toolboxes write an ending."""
    is_lively = (entries.next_state != entries.state) | (entries.reward != 0)
    return entries.has_actions(n_states) & (np.bincount(entries.state, is_lively, n_states) == 0)


def ending_at(entries: Entries, ends: np.ndarray) -> Entries:
    """With the episode ending on arrival in the states of this mask."""
    return entries._replace(terminated=entries.terminated | ends[entries.next_state])


def first_start(entries: Entries, ends: np.ndarray) -> int:
    """The first state in which there is something to do."""
    has_actions = entries.has_actions(ends.size)
    if not has_actions.any():
        raise BatchqError("the table has no transitions")
    return int(np.argmax(has_actions & ~ends if (has_actions & ~ends).any() else has_actions))
