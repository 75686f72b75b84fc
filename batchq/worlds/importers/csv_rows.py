"""The rows of a CSV file, read a few thousand at a time into arrays."""

import contextlib
import csv
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from batchq.api.errors import BatchqError
from batchq.worlds.importers import csv_cells, csv_columns
from batchq.worlds.importers.files import read_text
from batchq.worlds.transitions import Entries

MAX_BYTES = 2**28
_SEPARATORS = ",;\t| "
_LINES_ABOVE = 100  # how far down the header may be
_TOO_WIDE = "more cells than the header has. Is a comma in a number not quoted, or does a column lack its heading?"
_PART = 5000  # rows
_LINE = re.compile(r".*\n|.+")
_COMMENT = re.compile(r"\s*(#+|//|%)(\s|$)")
_RULE = re.compile(r"[-=:`\s]*")  # an empty row, or a line that only decorates


class Sheet:
    """`entries` holds the codes of `states` and `actions`. `columns` has the index of each role that the file has."""

    def __init__(self, path: Path, columns: Any) -> None:
        self.path, self._given = path, csv_columns.chosen(columns)
        self.states, self.actions = csv_cells.Names(), csv_cells.Names()
        text = read_text(path, MAX_BYTES)
        self._find_the_header(text)
        self._dot_may_group = self._separator == ";"
        self._others = {index: set[str]() for index in range(len(self._header))}
        """The kinds of value in the columns that are not used."""
        for index in self.columns.values():
            del self._others[index]

        rows, parts = self._rows(text), []
        while part := list(itertools.islice(rows, _PART)):
            parts.append(self._entries(part))
        if not parts:
            raise BatchqError(f"{path} has a header and no transitions")
        del text, rows
        self.entries = Entries(*map(np.concatenate, zip(*parts, strict=True)))
        self._check_other_columns()

    def _find_the_header(self, text: str) -> None:
        """It is the first line that has the needed columns, with any of the separators."""
        fewest, seen = list(csv_columns.NEEDED), [""]
        for number, line in enumerate(itertools.islice(_LINE.finditer(text), _LINES_ABOVE), start=1):
            for separator in _SEPARATORS:
                header = next(
                    csv.reader([line[0][:10_000].strip("\r\n\0")], delimiter=separator, skipinitialspace=True), []
                )
                found = csv_columns.candidates(header, self._given)
                missing = csv_columns.missing(found, self._given)
                if separator == " " and len(found) < len(list(filter(None, header))):  # a sentence about the columns
                    continue
                if not missing:
                    self._header, self._separator = header, separator
                    self._header_line, self._offset = number, line.end()
                    try:
                        self.columns = csv_columns.settled(header, found, self._given)
                    except BatchqError as error:
                        raise BatchqError(f"{self.path}: {error}") from None
                    return
                if (len(missing), -len(header)) < (len(fewest), -len(seen)):
                    fewest, seen = missing, header
        raise BatchqError(
            f"{self.path} needs a header with the columns state, action, next_state, probability and reward. "
            f"Not found: {', '.join(fewest)}. The nearest line has {[x[:30] for x in seen[:12]]}. "
            'For other names, give columns={"state": "From", ...} (--world columns.state=From on the command line)'
        )

    def _rows(self, text: str) -> Iterator[tuple[int, list[str]]]:
        """Each row of data, as wide as the header, with its line."""
        lines = (line[0] for line in _LINE.finditer(text, self._offset))
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
        width, state, end = len(self._header), self.columns["state"], self._header_line
        try:
            for row in reader:
                line, end = end + 1, self._header_line + reader.line_num
                if end > line and any(cell.count(self._separator) >= width - 1 and "\n" in cell for cell in row):
                    raise self._error(line, "a quotation mark is not closed, and swallows the next row")
                if len(row) != width or not row[0][:1].isalnum() or row[state] == self._header[state]:
                    if self._is_no_data(row):
                        continue
                    if any(map(str.strip, row[width:])):
                        raise self._error(line, _TOO_WIDE)
                    row = [*row, *[""] * width][:width]
                yield line, row
        except csv.Error as error:
            raise self._error(end + 1, f"a quotation mark is not closed, or is out of place ({error})") from None

    def _is_no_data(self, row: list[str]) -> bool:
        if _RULE.fullmatch("".join(row)) or _COMMENT.match(row[0]):
            return True
        if row[0].startswith("#") and not any(row[1:]):
            return True
        return [csv_columns.bare(x) for x in row if x] == [csv_columns.bare(x) for x in self._header if x]

    def _entries(self, part: list[tuple[int, list[str]]]) -> Entries:
        lines, rows = zip(*part, strict=True)
        cells = list(zip(*rows, strict=True))

        def column(role: str, meaning: Callable[[str], Any], dtype: type, default: Any = None) -> np.ndarray:
            if role not in self.columns:
                return np.full(len(rows), default, dtype)
            texts = cells[self.columns[role]]
            known = dict.fromkeys(texts)
            for text in known:
                try:
                    known[text] = meaning(text)
                except ValueError as error:
                    raise self._error(lines[texts.index(text)], f"{role} is {text.strip()!r}, {error}") from None
            return np.fromiter(map(known.__getitem__, texts), dtype, len(texts))

        spare = max(self.columns.values()) + 1  # where the decimals of an unquoted 2,5 would land
        if self._separator == "," and spare < len(cells) and not "".join(self._header[spare:]).strip():
            for line, text in zip(lines, cells[spare], strict=True):
                if text.isdigit():
                    raise self._error(line, _TOO_WIDE)
        for index, kinds in self._others.items():
            kinds.update(map(_kind, set(cells[index])) if "other" not in kinds else ())
        if self._separator != ",":  # then a decimal comma anywhere makes 1.250 doubtful
            numbers = (cells[self.columns[x]] for x in ("probability", "reward", "cost") if x in self.columns)
            self._dot_may_group |= any("," in "".join(texts) for texts in numbers)
        amount = functools.partial(csv_cells.amount, dot_may_group=self._dot_may_group)
        return Entries(
            state=column("state", self.states.code, np.int32),
            action=column("action", self.actions.code, np.int32),
            next_state=column("next_state", self.states.code, np.int32),
            probability=column("probability", csv_cells.probability, float, 1),
            reward=column("reward", amount, float, 0) - column("cost", amount, float, 0),
            terminated=column("terminated", csv_cells.flag, bool, False),
            line=np.array(lines, np.int32),
        )

    def _check_other_columns(self) -> None:
        """By its name or by its values, one of them may hold what the file otherwise lacks."""
        for index, kinds in self._others.items():
            heading = self._header[index].strip()
            ends = kinds == {"true", "false"} or csv_columns.ENDING_WORDS.search(csv_columns.bare(heading))
            weighs = "fraction" in kinds and "other" not in kinds
            for role, may_be_it in (("terminated", ends), ("probability", weighs)):
                if may_be_it and role not in (*self.columns, *self._given):
                    raise BatchqError(
                        f"{self.path} has a column {heading!r}. If it is the {role} column, call it {role}, or give "
                        f"columns={{{role!r}: {heading!r}}}. If not, give columns={{{role!r}: None}}"
                    )

    def _error(self, line: int, what: str) -> BatchqError:
        return BatchqError(f"{self.path}, line {line}: {what}")


def _kind(text: str) -> str:
    with contextlib.suppress(ValueError):
        return "true" if text.strip().casefold() == "x" or csv_cells.flag(text) else "false"
    with contextlib.suppress(ValueError):
        return "fraction" if 0 < csv_cells.probability(text) < 1 else "other"
    return "other"
