"""A world from a CSV file, as spreadsheets save them."""

import difflib
import os
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from batchq.api.calls import Call
from batchq.api.errors import BatchqError, unknown
from batchq.worlds import transitions
from batchq.worlds.importers.csv_rows import Names, read_rows
from batchq.worlds.tabular import Tabular, tabulate
from batchq.worlds.transitions import Entries, Locator

_MAX_COMPARISONS = 200_000  # pairs of names, in the search for a misspelt one
_COMMENT_MARKS = ("#", "//")

Labels = tuple[str, ...]
Start = str | int | dict[str | int, float]


def from_csv(
    path: str | os.PathLike,
    *,
    columns: Mapping[str, str | None] | None = None,
    start: Start | None = None,
    max_episode_steps: int | None = None,
) -> Tabular:
    """A world from a file with a row for each transition.

    States and actions are numbers, which are sorted, or names, which count in the order that they first appear.

    Args:
        path: a file with the columns state, action, next_state, probability, reward and perhaps terminated,
            in any order and under any of their usual names.
        columns: the headings of other columns, as in {"state": "From"}.
        start: a state, or a {state: probability} dict. Without it, runs start in the first state that is not
            terminal, and exact answers cover every state.
        max_episode_steps: where an episode is truncated.

    >>> with open("commute.csv", "w") as file:
    ...     print("state,action,next_state,reward", "home,walk,work,-2", "home,bus,work,-1", sep="\\n", file=file)
    >>> world = from_csv("commute.csv")
    >>> world.state_labels, world.action_labels
    (('home', 'work'), ('walk', 'bus'))
    """
    reader, entries = read_rows(Path(path), columns)
    roles = reader.header.columns
    state_index, states = reader.states.ordered(entries.state)
    action_index, actions = reader.actions.ordered(entries.action)
    entries = entries._replace(
        state=state_index[entries.state],
        action=action_index[entries.action],
        next_state=state_index[entries.next_state],
    )

    def locate(some: Entries) -> str:
        state, action = states[some.state[0]], actions[some.action[0]]
        place = f"{path}, {_lines_of(some)} (state {state!r}, action {action!r})"
        return place if "probability" in roles else f"{place}, with no column that is known as probability"

    # Without a column that marks the endings, a state with no rows is terminal.
    marks_endings = "terminated" in roles
    _check_not_commented_out(entries, states, actions, locate)
    if not marks_endings:
        _check_not_misspelt(entries, states, locate)
    entries = transitions.checked(entries, len(states), len(actions), locate)
    is_terminal = transitions.absorbing(entries, len(states))
    if not marks_endings:
        is_terminal |= ~entries.has_actions(len(states))
    entries = transitions.terminating_at(entries, is_terminal)

    first: int | np.ndarray
    if start is None:
        first = transitions.default_start(entries, is_terminal)
    else:
        first = _start_distribution(start, reader.states, state_index, states)
    world = tabulate(
        entries,
        len(states),
        len(actions),
        first,
        locate,
        max_episode_steps=max_episode_steps,
        labels=(states, actions),
        origin=Path(path).name,
        starts_anywhere=start is None,
    )
    if Path(path).is_absolute():  # a report must not show the user's folders, so it spells the table out
        return world

    if isinstance(start, dict):
        start = {str(state): float(weight) for state, weight in start.items()}
    options = {"columns": columns and dict(columns), "start": start, "max_episode_steps": max_episode_steps}
    given = {name: value for name, value in options.items() if value is not None}
    return Call("worlds.from_csv", (os.fspath(path),), given).attach_to(world)


def _lines_of(entries: Entries) -> str:
    assert entries.line is not None
    numbers = ", ".join(map(str, entries.line[:20]))
    return f"lines {numbers}" if entries.line.size > 1 else f"line {numbers}"


def _start_distribution(start: Start, names: Names, state_index: np.ndarray, states: Labels) -> np.ndarray:
    weights = np.zeros(len(states))
    by_state = start if isinstance(start, dict) else {start: 1}
    for state, weight in by_state.items():
        code = names.codes.get(names.key(str(state)))
        if code is None:
            raise unknown("start state", state, states[:50])
        try:
            weights[state_index[code]] += float(weight)
        except (TypeError, ValueError):
            raise BatchqError(f"the probability of starting in {state!r} must be a number, got {weight!r}") from None
    return weights


def _check_not_commented_out(entries: Entries, states: Labels, actions: Labels, locate: Locator) -> None:
    """Refuse a name that starts with a comment mark, unless it is clearly meant."""

    def error(rows: np.ndarray) -> BatchqError:
        return BatchqError(
            f"{locate(entries.take(rows))}: is this row commented out? "
            "If so, put a space after its mark. If not, rename it"
        )

    is_entered = np.bincount(entries.next_state, minlength=len(states)) > 0
    for state in np.flatnonzero(~is_entered).tolist():
        if states[state].startswith(_COMMENT_MARKS):
            raise error(entries.state == state)
    for action, label in enumerate(actions):
        if label.startswith(_COMMENT_MARKS) and not label[1:].isdigit():
            raise error(entries.action == action)


def _check_not_misspelt(entries: Entries, states: Labels, locate: Locator) -> None:
    """Refuse a state with no rows whose name is close to that of a state with rows."""
    has_rows = entries.has_actions(len(states))
    without_rows = np.flatnonzero(~has_rows).tolist()
    if not 0 < len(without_rows) * len(states) <= _MAX_COMPARISONS:
        return
    known = [states[state] for state in np.flatnonzero(has_rows)]
    for state in without_rows:
        meant = _close_match(states[state], known)
        if meant is not None:
            raise BatchqError(
                f"{locate(entries.take(entries.next_state == state))}: it leads to {states[state]!r}, "
                f"which has no rows. Did you mean {meant!r}? "
                "If the episode ends there, say so in a column called terminated"
            )


def _close_match(label: str, known: list[str]) -> str | None:
    tokens = _letters_and_numbers(label)
    for other in known:
        if tokens and _letters_and_numbers(other) == tokens:
            return other

    if len(label) < 4 or any(map(str.isdigit, label)):
        return None
    similar = {
        other.casefold(): other
        for other in known
        if other[0].casefold() == label[0].casefold() and abs(len(other) - len(label)) < 2
    }
    matches = difflib.get_close_matches(label.casefold(), similar, n=1, cutoff=0.75)
    return similar[matches[0]] if matches else None


def _letters_and_numbers(label: str) -> list[str]:
    """What is left of a name without its blanks, punctuation and leading zeros."""
    return [token.lstrip("0") for token in re.findall(r"-?\d+|[^\W\d_]", label.casefold())]
