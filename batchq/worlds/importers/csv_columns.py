"""Which column of a CSV file holds what."""

import re
from collections.abc import Mapping
from typing import Any

from batchq.api.errors import BatchqError, unknown

NEEDED = ("state", "action", "next_state", "reward")
_USUAL = {
    "state": "state s st from fromstate statefrom idstatefrom source src currentstate curstate state0 s0 "
    "obs observation",
    "action": "action a act idaction move",
    "next_state": "nextstate statenext state' s' sp sprime stateprime snext nexts ns next to tostate stateto idstateto "
    "newstate successor target dest destination dst state1 s1 s2 st+1 nextobs nextobservation",
    "probability": "probability prob proba p pr transitionprobability transitionprob transprob chance",
    "reward": "reward r rew rewards immediatereward payoff",
    "cost": "cost costs",
    "terminated": "terminated isterminated terminal isterminal terminates done isdone dones gameover episodeover "
    "endsepisode episodeend episodeends",
}
_ROLE_OF = {spelling: role for role, spellings in _USUAL.items() for spelling in spellings.split()}
ENDING_WORDS = re.compile("term|done|^(is)?end|final|absorb|finish|exit|stop|goal")


def bare(heading: str) -> str:
    """A heading without its letter case, spaces, punctuation, or a remark in brackets."""
    heading = re.sub(r"(?<=\S)\s*[(\[].*[)\]]\s*$", "", heading.casefold())
    return re.sub(r"[^\w'+]|_", "", re.sub("[\N{RIGHT SINGLE QUOTATION MARK}\N{PRIME}]", "'", heading))


def chosen(columns: Any) -> dict[str, str | None]:
    """The user's `columns`, as {role: heading}. None says that the file has no such column."""
    if not isinstance(columns, Mapping | None):
        raise BatchqError(f'columns must be a dict such as {{"state": "From"}}, got {columns!r}')
    roles, pairs = {bare(role): role for role in _USUAL}, dict(columns or {})
    if not all(bare(str(key)) in roles for key in pairs) and all(bare(str(x)) in roles for x in pairs.values()):
        pairs = {role: heading for heading, role in pairs.items()}  # the order in which pandas renames
    for key in pairs:
        if bare(str(key)) not in roles:
            raise unknown("key of columns", key, _USUAL)
    return {roles[bare(str(key))]: None if heading is None else str(heading) for key, heading in pairs.items()}


def candidates(header: list[str], given: dict[str, str | None]) -> dict[str, list[int]]:
    """For each role, the columns that could have it. A role's own name wins over its other spellings."""
    headings, found = [bare(heading) for heading in header], {}
    for role, name in given.items():
        exact = [index for index, heading in enumerate(header) if heading.strip() == name]
        found[role] = exact or [index for index, x in enumerate(headings) if name is not None and x == bare(name)]
    taken = {index for indices in found.values() for index in indices}
    for role in _USUAL.keys() - given.keys():
        usual = [index for index, x in enumerate(headings) if _ROLE_OF.get(x) == role and index not in taken]
        found[role] = [index for index in usual if headings[index] == bare(role)] or usual
    return {role: indices for role, indices in found.items() if indices}


def missing(found: dict[str, list[int]], given: dict[str, str | None]) -> list[str]:
    roles = [role for role in NEEDED if role not in found and not (role == "reward" and "cost" in found)]
    roles += [role for role, name in given.items() if name is not None and role not in (*found, *roles)]
    return [f"{role} ({given[role]!r})" if given.get(role) else role for role in roles]


def settled(header: list[str], found: dict[str, list[int]], given: dict[str, str | None]) -> dict[str, int]:
    """One column for each role."""
    if "reward" in found and "cost" in found:
        if "reward" not in given and "cost" not in given:
            raise BatchqError('it has both a reward and a cost: combine them, or give columns={"cost": None}')
        unused = {"reward", "cost"} - given.keys()
        found = {role: indices for role, indices in found.items() if role not in unused}
    for role, indices in found.items():
        if len(indices) > 1:
            first, second = (header[index].strip() for index in indices[:2])
            raise BatchqError(
                f"both {first!r} and {second!r} could be the {role}: say which with columns, or rename one"
            )
    return {role: index for role, (index,) in found.items()}
