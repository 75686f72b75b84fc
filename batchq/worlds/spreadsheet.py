"""A world from a CSV file, as spreadsheets save them."""

import csv
import io
import os
import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from batchq.core.calls import Call
from batchq.core.errors import BatchqError, unknown
from batchq.core.files import read_text
from batchq.worlds.tabular import Entries, Tabular, tabulate

_NEEDED = ("state", "action", "next_state", "probability", "reward")
_FLAGS = dict.fromkeys(["", "0", "0.0", "false", "no", "f", "n"], False) | dict.fromkeys(
    ["1", "1.0", "true", "yes", "t", "y"], True
)
_LINES_ABOVE = 100  # how far down the header may be


def from_csv(path: str | os.PathLike, *, start: Any = None, max_episode_steps: int | None = None) -> Tabular:
    """A world from a file with a row for each transition.

    The columns are state, action, next_state, probability, reward and perhaps terminated, in any order. States and
    actions are numbers, which are put in order, or names, which count in the order that they first appear.
    `start` is a state, or a {state: probability} dict. The default is the first state that has actions.
    """
    lines, columns, separator = _table(Path(path))

    def parsed(name: str, convert: Any) -> np.ndarray:
        values = []
        for line, text in zip(lines, columns.get(name, [""] * len(lines)), strict=True):
            try:
                values.append(convert(text))
            except ValueError as error:
                raise BatchqError(f"{path}, line {line}: {name} is {text!r}, {error}") from None
        return np.array(values)

    states, actions = _Names(columns["state"] + columns["next_state"]), _Names(columns["action"])
    entries = Entries(
        state=parsed("state", states.index),
        action=parsed("action", actions.index),
        next_state=parsed("next_state", states.index),
        probability=parsed("probability", lambda text: _number(text, at_most_one=True)),
        reward=parsed("reward", lambda text: _number(text, dot_may_group=separator == ";")),
        terminated=parsed("terminated", _flag),
    )

    def name(at: np.ndarray) -> str:
        where = f"line{'s' * (at.size > 1)} {', '.join(str(lines[i]) for i in at[:20])}"
        return f"{path}, {where} (state {columns['state'][at[0]]!r}, action {columns['action'][at[0]]!r})"

    weights, first = np.zeros(len(states.labels)), states.labels[entries.state.min()]
    for state, weight in (start if isinstance(start, dict) else {first if start is None else start: 1}).items():
        if _key(str(state)) not in states.numbers:
            raise unknown("start state", state, states.labels[:50])
        weights[states.index(str(state))] += weight
    fields = {
        "labels": (states.labels, actions.labels),
        "origin": os.fspath(path),
        "max_episode_steps": max_episode_steps,
    }
    world = tabulate(entries, len(states.labels), len(actions.labels), weights, name, **fields)
    if Path(path).is_absolute():  # a recipe must not show the user's folders, so it will spell the table out
        return world
    weighted = {str(state): float(weight) for state, weight in start.items()} if isinstance(start, dict) else start
    given = {"start": weighted, "max_episode_steps": max_episode_steps}
    keywords = {key: value for key, value in given.items() if value is not None}
    return world.remembering(Call("worlds.from_csv", (os.fspath(path),), keywords))


def _heading(text: str) -> str:
    return re.sub(r"[\s_-]+", "_", text.strip().casefold()).replace("nextstate", "next_state")


def _table(path: Path) -> tuple[list[int], dict[str, list[str]], str]:
    """The line of each row, the columns by name, and the separator: the one with which some line is the header."""
    text, closest = read_text(path, 2**28), set[str]()
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            for _, row in zip(range(_LINES_ABOVE), reader, strict=False):
                header = [_heading(cell) for cell in row]
                closest = max(closest, set(header) & set(_NEEDED), key=len)
                if set(_NEEDED) <= set(header):
                    rows = [
                        (reader.line_num, [unicodedata.normalize("NFKC", cell).strip() for cell in row])
                        for row in reader
                    ]
                    return *_columns(path, header, rows), separator
        except csv.Error as error:
            raise BatchqError(f"{path}, line {reader.line_num}: {error}") from None
    missing = ", ".join(name for name in _NEEDED if name not in closest)
    raise BatchqError(f"{path} needs a header with the columns {', '.join(_NEEDED)}. Not found: {missing}")


def _columns(
    path: Path, header: list[str], rows: list[tuple[int, list[str]]]
) -> tuple[list[int], dict[str, list[str]]]:
    used = [name for name in (*_NEEDED, "terminated") if name in header]
    for name in (name for name in used if header.count(name) > 1):
        raise BatchqError(f"{path} has two columns called {name}")
    for name in (x for x in header if "terminated" not in used and re.match("term|done|end", x)):
        raise BatchqError(f"{path} has a column {name!r}. If it marks where episodes end, call it terminated")
    rows = [
        (line, row) for line, row in rows if any(row) and not _is_comment(row) and list(map(_heading, row)) != header
    ]
    if not rows:
        raise BatchqError(f"{path} has a header and no transitions")
    for line, row in rows:
        if any(row[len(header) :]):
            raise BatchqError(
                f"{path}, line {line}: more cells than the header has. Is a comma in a number not quoted?"
            )
    padded = [row + [""] * (len(header) - len(row)) for _, row in rows]
    return [line for line, _ in rows], {name: [row[header.index(name)] for row in padded] for name in used}


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and not any(row[1:])


def _key(text: str) -> int | str:
    """3 and 3.0 are one state, and so are Home and home."""
    whole = re.fullmatch(r"([+-]?\d{1,18})([.,]0{1,2})?", text.strip())
    return int(whole[1]) if whole else " ".join(text.casefold().split())


class _Names:
    def __init__(self, texts: list[str]) -> None:
        first: dict[Any, str] = {}
        for text in filter(None, dict.fromkeys(texts)):
            first.setdefault(_key(text), text)
        numeric = all(isinstance(key, int) for key in first)
        self.numbers = {key: number for number, key in enumerate(sorted(first) if numeric else first)}
        self.labels = tuple(str(key) if numeric else first[key] for key in self.numbers)

    def index(self, text: str) -> int:
        if not text:
            raise ValueError("but every row needs one")
        return self.numbers[_key(text)]


def _flag(text: str) -> bool:
    if text.casefold() not in _FLAGS:
        raise ValueError("which is not true, false, 1 or 0")
    return _FLAGS[text.casefold()]


def _number(text: str, at_most_one: bool = False, dot_may_group: bool = False) -> float:
    """As typed or as a spreadsheet shows it: 0.25, 0,25, 25%, 1/4 or 1,250.5."""
    text = "".join(text.split()).replace("\N{MINUS SIGN}", "-").replace("\N{FRACTION SLASH}", "/")
    if text.endswith("%"):
        return _number(text[:-1], at_most_one) / 100
    if re.fullmatch(r"-?\d+/[1-9]\d*", text):
        return int(text.partition("/")[0]) / int(text.partition("/")[2])
    if not at_most_one and re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}[,{'.' * dot_may_group}]\d{{3}}", text):
        raise ValueError("which could be thousands or a decimal. Leave out the separator, or add a digit")
    if grouped := re.fullmatch(r"[+-]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*((?!\1)[.,]\d+|\1\d{3})", text):
        text = text.replace(grouped[1], "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError("which is not a number") from None
