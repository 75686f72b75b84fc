"""Finding the header of a CSV file, and the *role* of each column: state, action, reward and so on."""

import csv
import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from batchq.api.errors import BatchqError, unknown

LINE = re.compile(r".*\n|.+")
_SEPARATORS = ",;\t| "
_MAX_HEADER_LINE = 100
_REQUIRED_ROLES = ("state", "action", "next_state", "reward")
_SPELLINGS = {
    "state": "state s st from fromstate statefrom idstatefrom source src currentstate curstate state0 s0 "
    "obs observation",
    "action": "action a act idaction move",
    "next_state": "nextstate statenext state' s' sp sprime stateprime snext nexts ns next to tostate stateto "
    "idstateto newstate successor target dest destination dst state1 s1 s2 st+1 nextobs nextobservation",
    "probability": "probability prob proba p pr transitionprobability transitionprob transprob chance",
    "reward": "reward r rew rewards immediatereward payoff",
    "cost": "cost costs",
    "terminated": "terminated isterminated terminal isterminal terminates done isdone dones gameover "
    "episodeover endsepisode episodeend episodeends",
}
_ROLE_OF = {spelling: role for role, spellings in _SPELLINGS.items() for spelling in spellings.split()}

GivenColumns = dict[str, str | None]
"""The heading that the user gave for a role. None says that the file has no such column."""
Candidates = dict[str, list[int]]
"""The columns that could have each role, for the roles that have any."""


class Header(NamedTuple):
    headings: list[str]
    columns: dict[str, int]
    """The column of each role that the file has."""
    separator: str
    line: int
    end: int
    """Where the rows begin in the file's text."""


def normalized(heading: str) -> str:
    """A heading without its letter case, spaces, punctuation, or a remark in brackets.

    >>> normalized("Next State"), normalized("Reward (EUR)")
    ('nextstate', 'reward')
    """
    heading = re.sub(r"(?<=\S)\s*[(\[].*[)\]]\s*$", "", heading.casefold())
    heading = re.sub("[\N{RIGHT SINGLE QUOTATION MARK}\N{PRIME}]", "'", heading)
    return re.sub(r"[^\w'+]|_", "", heading)


def given_columns(columns: Mapping[str, str | None] | None) -> GivenColumns:
    """The user's `columns`, checked. They may also be {heading: role}, as when pandas renames columns."""
    if not isinstance(columns, Mapping | None):
        raise BatchqError(f'columns must be a dict such as {{"state": "From"}}, got {columns!r}')
    roles = {normalized(role): role for role in _SPELLINGS}

    def is_role(name: object) -> bool:
        return normalized(str(name)) in roles

    pairs: dict = dict(columns or {})
    if not all(map(is_role, pairs)) and all(map(is_role, pairs.values())):
        pairs = {role: heading for heading, role in pairs.items()}
    given = {}
    for key, heading in pairs.items():
        if not is_role(key):
            raise unknown("key of columns", key, _SPELLINGS)
        given[roles[normalized(str(key))]] = None if heading is None else str(heading)
    return given


def find_header(path: Path, text: str, given: GivenColumns) -> Header:
    """The header is the first line that has the required columns, with any of the separators."""
    nearest_headings = [""]
    nearest_missing = list(_REQUIRED_ROLES)
    for number, line in enumerate(itertools.islice(LINE.finditer(text), _MAX_HEADER_LINE), start=1):
        for separator in _SEPARATORS:
            headings = _split(line[0], separator)
            candidates = _candidates(headings, given)
            is_sentence = separator == " " and len(candidates) < sum(map(bool, headings))
            if is_sentence:
                continue
            missing = _missing_roles(candidates, given)
            if not missing:
                columns = _choose_columns(path, headings, candidates, given)
                return Header(headings, columns, separator, number, line.end())
            if (len(missing), -len(headings)) < (len(nearest_missing), -len(nearest_headings)):
                nearest_missing, nearest_headings = missing, headings

    shown = [heading[:30] for heading in nearest_headings[:12]]
    raise BatchqError(
        f"{path} needs a header with the columns state, action, next_state, probability and reward. "
        f"Not found: {', '.join(nearest_missing)}. The nearest line has {shown}. For other names, "
        'give columns={"state": "From", ...} (--world columns.state=From on the command line)'
    )


def _split(line: str, separator: str) -> list[str]:
    line = line[:10_000].strip("\r\n\0")
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _candidates(headings: list[str], given: GivenColumns) -> Candidates:
    """A given heading comes first, then a role's own name, and then its other spellings."""
    names = [normalized(heading) for heading in headings]
    found = {}
    for role, wanted in given.items():
        if wanted is not None:
            exact = [index for index, heading in enumerate(headings) if heading.strip() == wanted]
            found[role] = exact or [index for index, name in enumerate(names) if name == normalized(wanted)]

    taken = {index for indices in found.values() for index in indices}
    free = [index for index in range(len(names)) if index not in taken]
    for role in _SPELLINGS:
        if role not in given:
            usual = [index for index in free if _ROLE_OF.get(names[index]) == role]
            found[role] = [index for index in usual if names[index] == normalized(role)] or usual
    return {role: indices for role, indices in found.items() if indices}


def _missing_roles(candidates: Candidates, given: GivenColumns) -> list[str]:
    """The roles that are required or given but have no column, as an error message lists them."""
    missing = [role for role in _REQUIRED_ROLES if role not in candidates]
    if "reward" in missing and "cost" in candidates:
        missing.remove("reward")
    for role, heading in given.items():
        if heading is not None and role not in candidates and role not in missing:
            missing.append(role)
    return [f"{role} ({given[role]!r})" if given.get(role) else role for role in missing]


def _choose_columns(path: Path, headings: list[str], candidates: Candidates, given: GivenColumns) -> dict[str, int]:
    """One column for each role."""
    if "reward" in candidates and "cost" in candidates:
        if "reward" not in given and "cost" not in given:
            raise BatchqError(
                f'{path}: it has both a reward and a cost: combine them, or give columns={{"cost": None}}'
            )
        unused = {"reward", "cost"} - given.keys()
        candidates = {role: indices for role, indices in candidates.items() if role not in unused}
    for role, indices in candidates.items():
        if len(indices) > 1:
            first, second = (headings[index].strip() for index in indices[:2])
            raise BatchqError(
                f"{path}: both {first!r} and {second!r} could be the {role}: say which with columns, or rename one"
            )
    return {role: index for role, (index,) in candidates.items()}
