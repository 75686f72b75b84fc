"""A world from a CSV file, as spreadsheets save them."""

import difflib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from batchq.api.calls import Call
from batchq.api.errors import BatchqError, unknown
from batchq.worlds import transitions
from batchq.worlds.importers.csv_cells import Names
from batchq.worlds.importers.csv_rows import Sheet
from batchq.worlds.tabular import Tabular, tabulate
from batchq.worlds.transitions import Entries, Namer

_MOST_COMPARED = 200_000  # pairs of names, in the search for a misspelt one


def from_csv(
    path: str | os.PathLike,
    *,
    columns: Mapping[str, str | None] | None = None,
    start: Any = None,
    max_episode_steps: int | None = None,
) -> Tabular:
    """A world from a file with a row for each transition.

    States and actions are numbers, which are put in order, or names, which count in the order that they first appear.

    Args:
        path: a file with the columns state, action, next_state, probability, reward and perhaps terminated, in any
            order and under any of their usual names.
        columns: the headings of other columns, as in {"state": "From"}.
        start: a state, or a {state: probability} dict. Without it, runs start in the first state that is not an
            ending, and exact answers cover every state.
        max_episode_steps: where an episode is cut off.
    """
    sheet = Sheet(Path(path), columns)
    entries = vars(sheet).pop("entries")
    state_of, states = sheet.states.ordered(entries.state)
    action_of, actions = sheet.actions.ordered(entries.action)
    entries = entries._replace(
        state=state_of[entries.state], action=action_of[entries.action], next_state=state_of[entries.next_state]
    )

    def name(some: Entries) -> str:
        lines = f"line{'s' * (some.state.size > 1)} {', '.join(map(str, np.ravel(some.line)[:20]))}"  # type: ignore[arg-type]
        where = f"{path}, {lines} (state {states[some.state[0]]!r}, action {actions[some.action[0]]!r})"
        return where if "probability" in sheet.columns else f"{where}, with no column that is known as probability"

    _check_names(entries, states, actions, name, "terminated" in sheet.columns)
    entries = transitions.checked(entries, len(states), len(actions), name)
    ends = transitions.absorbing(entries, len(states))
    if "terminated" not in sheet.columns:
        ends |= ~entries.has_actions(len(states))
    entries = transitions.ending_at(entries, ends)

    first = transitions.first_start(entries, ends) if start is None else _start(start, sheet.states, state_of, states)
    fields = {"labels": (states, actions), "origin": Path(path).name, "starts_anywhere": start is None}
    world = tabulate(entries, len(states), len(actions), first, name, max_episode_steps=max_episode_steps, **fields)
    if Path(path).is_absolute():  # a recipe must not show the user's folders, so it will spell the table out
        return world
    weighted = {str(state): float(weight) for state, weight in start.items()} if isinstance(start, dict) else start
    given = {"columns": columns and dict(columns), "start": weighted, "max_episode_steps": max_episode_steps}
    keywords = {key: value for key, value in given.items() if value is not None}
    return Call("worlds.from_csv", (os.fspath(path),), keywords).made(world)


def _start(start: Any, names: Names, state_of: np.ndarray, labels: tuple[str, ...]) -> np.ndarray:
    weights = np.zeros(len(labels))
    for state, weight in (start if isinstance(start, dict) else {start: 1}).items():
        if (key := names.key(str(state))) not in names.codes:
            raise unknown("start state", state, labels[:50])
        try:
            weights[state_of[names.codes[key]]] += float(weight)
        except (TypeError, ValueError):
            raise BatchqError(f"the probability of starting in {state!r} must be a number, got {weight!r}") from None
    return weights


def _check_names(
    entries: Entries, states: tuple[str, ...], actions: tuple[str, ...], name: Namer, marks_endings: bool
) -> None:
    """Refuse a name that may be a row commented out or, where a state with no rows is an ending, a misspelling."""
    has_rows = entries.has_actions(len(states))
    is_entered = np.bincount(entries.next_state, minlength=len(states)) > 0
    for state in np.flatnonzero(~is_entered).tolist():
        if states[state].startswith(("#", "//")):
            raise _commented(name(entries.take(entries.state == state)))
    for action, label in enumerate(actions):
        if label.startswith(("#", "//")) and not label[1:].isdigit():
            raise _commented(name(entries.take(entries.action == action)))

    rowless = [] if marks_endings else np.flatnonzero(~has_rows).tolist()
    if 0 < len(rowless) * len(states) <= _MOST_COMPARED:
        others = [label for label, has in zip(states, has_rows, strict=True) if has]
        for state in rowless:
            if (meant := _lookalike(states[state], others)) is not None:
                raise BatchqError(
                    f"{name(entries.take(entries.next_state == state))}: it leads to {states[state]!r}, which has no "
                    f"rows. Did you mean {meant!r}? If the episode ends there, say so in a column called terminated"
                )


def _commented(where: str) -> BatchqError:
    return BatchqError(f"{where}: is this row commented out? If so, put a space after its mark. If not, rename it")


def _lookalike(label: str, others: list[str]) -> str | None:
    def parts(name: str) -> list[str]:
        return [part.lstrip("0") for part in re.findall(r"-?\d+|[^\W\d_]", name.casefold())]

    if same := [x for x in others if parts(x) and parts(x) == parts(label)]:  # but for blanks, marks and zeros
        return same[0]
    if len(label) < 4 or any(map(str.isdigit, label)):
        return None
    alike = {x.casefold(): x for x in others if x[0].casefold() == label[0].casefold() and abs(len(x) - len(label)) < 2}
    return next((alike[x] for x in difflib.get_close_matches(label.casefold(), alike, 1, 0.75)), None)
