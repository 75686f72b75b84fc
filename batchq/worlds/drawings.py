"""From a map as people type it to its rows, with a character for each square."""

import re
from collections.abc import Collection, Iterable

from batchq.api.errors import BatchqError

FLOOR = ".Ff"
BLANK = " "
_MOVING_AI = re.compile(r"\s*type +\w+\s+height +(\d+)\s+width +(\d+)\s+map *\r?\n", re.IGNORECASE)
_RACETRACK = re.compile(r"\s*(\d+) *[, ] *(\d+) *\r?\n(?=\D)")
_MIN_HANGING_INDENT = 4  # of rows that line up with a first row typed right after `a="""`
_MOVING_AI_WALLS = "@OTW"  # out of bounds, trees and water


def as_text(drawing: object) -> str:
    """A drawing as one text, even if it is a list of rows."""
    if isinstance(drawing, str):
        return drawing
    if isinstance(drawing, bytes | dict) or not isinstance(drawing, Iterable):
        raise BatchqError(f"a map is a text, or a list of rows; got a {type(drawing).__name__}")
    return "\n".join(_row_as_text(row).rstrip("\r\n") for row in drawing)


def _row_as_text(row: object) -> str:
    if isinstance(row, str):
        return row
    if isinstance(row, bytes):
        return row.decode()
    if isinstance(row, Iterable):
        return "".join(map(_row_as_text, row))
    return str(row)


def without_header(text: str) -> tuple[str, str]:
    """A map without the lines that give its size, and the characters that its format has for walls."""
    moving_ai = _MOVING_AI.match(text)
    header = moving_ai or _RACETRACK.match(text)
    if not header:
        return text, ""

    text = text[header.end() :]
    rows = text.strip("\r\n").splitlines()
    height = len(rows)
    width = len(rows[0].rstrip()) if rows else 0
    stated = int(header[1]), int(header[2])
    accepted = [stated] if moving_ai else [stated, stated[::-1]]  # racetracks give the two in either order
    if (height, width) not in accepted:
        raise BatchqError(f"the map's header says {stated[0]} x {stated[1]}, and the map is {height} x {width}")
    return text, _MOVING_AI_WALLS if moving_ai else ""


def rows_of(drawing: str, legend: Collection[str]) -> list[str]:
    """The rows of a drawing, with one character for each square.

    A blank is a square, unless it indents the rows, trails them, or stands between all of their characters.
    If the `legend` names the blank, only the indentation is left out.
    """
    lines = drawing.splitlines()
    drawn = [line for line in lines if line.strip()]
    if not drawn:
        return []

    widths = {len(line) for line in drawn}
    has_blank_row = any(line.isspace() and widths == {len(line)} for line in lines[1:-1])
    if BLANK not in legend and not has_blank_row and (rows := _without_spacing(drawn)):
        return rows

    rows = _without_indentation(lines, drawn)
    if BLANK not in legend:
        rows = _without_trailing_blanks(rows)
    width = len(next(row for row in rows if row.strip()))
    return [row for row in rows if row.strip() or len(row) == width]


def _without_spacing(lines: list[str]) -> list[str] | None:
    """The rows, if their blanks are only spacing. None if the blanks may be squares."""
    rows = [line.strip() for line in lines]
    has_floor = any(character in FLOOR for row in rows for character in row)

    indents = [_indent(line) for line in lines]
    has_hanging_indent = indents[0] == 0 and (has_floor or indents[-1] >= _MIN_HANGING_INDENT)
    is_aligned = len(set(indents[1:])) <= 1 and (indents[0] == indents[-1] or has_hanging_indent)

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
    if _is_rectangle(lines):
        return rows if is_aligned and has_floor and _is_rectangle(rows) else None
    return rows if is_aligned or has_floor else None


def _without_indentation(lines: list[str], drawn: list[str]) -> list[str]:
    """Undo the indentation of a triple-quoted string. `drawn` are the lines that are not blank."""
    starts_on_a_new_line = not lines[0]
    if starts_on_a_new_line:
        margin = min(map(_indent, drawn))
        return [line[margin:] for line in lines]

    if _indent(drawn[0]) == 0 and len(drawn) > 1:  # it may start right after its opening quote
        margin = min(*map(_indent, drawn[1:]), len(drawn[1]) - len(drawn[0]))
        if margin >= _MIN_HANGING_INDENT:
            return [lines[0], *(line[margin:] for line in lines[1:])]
    return lines


def _without_trailing_blanks(rows: list[str]) -> list[str]:
    """They are left out only if the rows then have one width."""
    trimmed = [row.rstrip() for row in rows if row.strip()]
    if not _is_rectangle(trimmed):
        return rows
    return [row[: len(trimmed[0])] for row in rows]


def _is_rectangle(rows: list[str]) -> bool:
    return len({len(row) for row in rows}) == 1


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
