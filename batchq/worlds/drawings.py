"""From a map as people type it to its rows, with a character for each square."""

import re
from collections.abc import Collection
from typing import Any

from batchq.api.errors import BatchqError

FLOOR = ".Ff"
BLANK = " "
_MOVING_AI = re.compile(r"\s*type +\w+\s+height +(\d+)\s+width +(\d+)\s+map *\r?\n", re.IGNORECASE)
_RACETRACK = re.compile(r"\s*(\d+) *[, ] *(\d+) *\r?\n(?=\D)")
_HANGING = 4  # the least indentation of rows that line up with one beside an opening `a="""`
_OBSTACLES = "@OTW"  # in a .map file: out of bounds, trees and water


def as_text(drawing: Any) -> tuple[str, bool]:
    """A drawing as one text, and whether it was a list of rows, in which every blank is meant."""
    if isinstance(drawing, str):
        return drawing, False

    def joined(row: Any) -> str:
        if isinstance(row, bytes):
            return row.decode()
        return row if isinstance(row, str) else "".join(map(joined, row)) if hasattr(row, "__iter__") else str(row)

    if isinstance(drawing, bytes | dict) or not hasattr(drawing, "__iter__"):
        raise BatchqError(f"a map is a text, or a list of rows; got a {type(drawing).__name__}")
    return "\n".join(joined(row).rstrip("\r\n") for row in drawing), True


def without_header(text: str) -> tuple[str, str]:
    """A map without the lines that give its size, and the characters that its format has for walls."""
    if header := _MOVING_AI.match(text):
        walls = _OBSTACLES
    elif header := _RACETRACK.match(text):
        walls = ""
    else:
        return text, ""
    text = text[header.end() :]
    rows, stated = text.strip("\r\n").splitlines(), (int(header[1]), int(header[2]))
    found = len(rows), len(rows[0].rstrip()) if rows else 0
    if found != stated and (walls or found != stated[::-1]):
        raise BatchqError("the map's header says {} x {}, and the map is {} x {}".format(*stated, *found))
    return text, walls


def rows_of(drawing: str, legend: Collection[str]) -> list[str]:
    """A blank is a square, unless it indents the rows, trails them, or stands between all of their characters.

    If the `legend` names the blank, only the indentation of a text that starts on a new line is left out.
    """
    lines = drawing.splitlines()
    drawn = [line for line in lines if line.strip()]
    if not drawn:
        return []
    width_of_all = {len(line) for line in drawn}
    has_blank_row = any(line and not line.strip() and {len(line)} == width_of_all for line in lines[1:-1])
    if BLANK not in legend and not has_blank_row and (bare := _without_spacing(drawn)):
        return bare

    margin = min(map(_indent, drawn)) if not lines[0] else 0
    if lines[0] and not _indent(drawn[0]) and drawn[1:]:  # it may start beside its opening quote
        hanging = min(*map(_indent, drawn[1:]), len(drawn[1]) - len(drawn[0]))
        margin = hanging if hanging >= _HANGING else 0
        lines[0] = BLANK * margin + lines[0]
    rows = [line[margin:] for line in lines]
    if BLANK not in legend and len(widths := {len(row.rstrip()) for row in rows if row.strip()}) == 1:
        rows = [row[: min(widths)] for row in rows]
    width = len(next(row for row in rows if row.strip()))
    return [row for row in rows if row.strip() or len(row) == width]


def _without_spacing(lines: list[str]) -> list[str] | None:
    """The rows, if their blanks are only spacing. None if they may be squares."""
    rows, has_floor = [line.strip() for line in lines], any(x in line for line in lines for x in FLOOR)
    indents = [_indent(line) for line in lines]
    hangs = indents[0] == 0 and (has_floor or indents[-1] >= _HANGING)
    is_aligned = len(set(indents[1:])) <= 1 and (indents[0] == indents[-1] or hangs)
    gaps = {gap for row in rows for gap in re.findall(r"\s+", row)}
    if len(gaps) == 1 and is_aligned and all(re.fullmatch(r"\S(\s+\S)+", row) for row in rows):
        if has_floor or gaps == {"\t"}:
            return ["".join(row.split()) for row in rows]
        if gaps == {BLANK}:
            raise BatchqError(
                "the map has a blank between all its characters, which could be spacing or floor. "
                "Leave the blanks out, or write . for floor"
            )
    if gaps:
        return None
    is_a_rectangle_as_it_is = len({len(line) for line in lines}) == 1
    if is_a_rectangle_as_it_is:
        return rows if is_aligned and has_floor and len({len(row) for row in rows}) == 1 else None
    return rows if is_aligned or has_floor else None


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
