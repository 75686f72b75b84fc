"""Reading the rows of a CSV file into arrays, a few thousand at a time."""

import contextlib
import csv
import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from batchq.api.errors import BatchqError
from batchq.worlds.importers.csv_header import LINE, GivenColumns, Header, find_header, given_columns, normalized
from batchq.worlds.importers.text import parse_amount, parse_flag, parse_probability, read_text
from batchq.worlds.transitions import Entries

_MAX_BYTES = 2**28
_CHUNK = 5000  # rows
_MAX_DIGITS = 18  # so that a number fits an int64
_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,18})(?:[.,]0{1,2})?")
_LEADING_ZERO = re.compile(r"[+-]?0\d")
_COMMENT = re.compile(r"\s*(#+|//|%)(\s|$)")
_DECORATION = re.compile(r"[-=:`\s]*")  # an empty row, or a line such as -----
_ENDING_WORDS = re.compile("term|done|^(is)?end|final|absorb|finish|exit|stop|goal")
_TOO_WIDE = "more values than the header has. Is a comma in a number not quoted, or does a column lack its heading?"

NumberedRow = tuple[int, list[str]]
"""The number of a line, and the values on it."""


def read_rows(path: Path, columns: Mapping[str, str | None] | None) -> tuple["RowReader", Entries]:
    """The file's entries, and the reader that knows the names of their states and actions."""
    given = given_columns(columns)
    text = read_text(path, _MAX_BYTES)
    reader = RowReader(path, find_header(path, text, given))
    chunks = list(reader.chunks(text))
    del text  # to make room for the joined arrays
    if not chunks:
        raise BatchqError(f"{path} has a header and no transitions")
    reader.check_unused_columns(given)
    return reader, Entries(*map(np.concatenate, zip(*chunks, strict=True)))


class Names:
    """The states, or the actions, of a file. Each is given a code as it first appears."""

    def __init__(self) -> None:
        self.codes: dict[int | str, int] = {}
        self._spellings: dict[int, str] = {}

    @staticmethod
    def key(text: str) -> int | str:
        """3 and 3.0 are one state, and so are Home and home. 03 is another."""
        if _is_digits(text) and text[0] != "0":  # the usual case, quickly
            return int(text)
        text = unicodedata.normalize("NFKC", text).strip().replace("\N{MINUS SIGN}", "-")
        whole_number = _WHOLE_NUMBER.fullmatch(text)
        if whole_number and not _LEADING_ZERO.match(text):
            return int(whole_number[1])
        return " ".join(text.casefold().split())

    def code(self, text: str) -> int:
        key = self.key(text)
        if key == "":
            raise ValueError("but every row needs one")
        if key not in self.codes:
            if isinstance(key, str):
                self._spellings[len(self.codes)] = text.strip()
            self.codes[key] = len(self.codes)
        return self.codes[key]

    def ordered(self, column: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
        """The final index of each code, and the label of each index.

        Numbers are sorted. Names count as they first appear in `column`, and then as they appear elsewhere.
        """
        keys = list(self.codes)
        if all(isinstance(key, int) or _is_digits(key) for key in keys):
            order = np.argsort(np.array([int(key) for key in keys]), kind="stable")
        else:
            codes, first_rows = np.unique(column, return_index=True)
            elsewhere = np.setdiff1d(np.arange(len(keys)), codes)
            order = np.concatenate([codes[np.argsort(first_rows)], elsewhere])
        labels = tuple(self._spellings.get(code) or str(keys[code]) for code in order.tolist())
        return np.argsort(order).astype(np.int32), labels


class RowReader:
    """Turns the rows below a header into entries, which hold the codes of `states` and `actions`."""

    def __init__(self, path: Path, header: Header) -> None:
        self.path = path
        self.header = header
        self.states = Names()
        self.actions = Names()
        self._dot_may_group = header.separator == ";"
        unused = [index for index in range(len(header.headings)) if index not in header.columns.values()]
        self._kinds_in_unused: dict[int, set[str]] = {index: set() for index in unused}

    def chunks(self, text: str) -> Iterator[Entries]:
        rows = self._rows(text)
        while chunk := list(itertools.islice(rows, _CHUNK)):
            yield self._entries(chunk)

    def check_unused_columns(self, given: GivenColumns) -> None:
        """Refuse a column that, by its heading or its values, may have a role that the file lacks."""
        for index, kinds in self._kinds_in_unused.items():
            heading = self.header.headings[index].strip()
            could_be = {
                "terminated": kinds == {"true", "false"} or _ENDING_WORDS.search(normalized(heading)),
                "probability": "fraction" in kinds and "other" not in kinds,
            }
            for role, is_possible in could_be.items():
                if is_possible and role not in self.header.columns and role not in given:
                    raise BatchqError(
                        f"{self.path} has a column {heading!r}. If it is the {role} column, call it {role}, "
                        f"or give columns={{{role!r}: {heading!r}}}. If not, give columns={{{role!r}: None}}"
                    )

    def _rows(self, text: str) -> Iterator[NumberedRow]:
        """The rows of data, each as wide as the header."""
        header = self.header
        width = len(header.headings)
        state_column = header.columns["state"]
        state_heading = header.headings[state_column]
        lines = (match[0] for match in LINE.finditer(text, header.end))
        reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
        last_line = header.line
        try:
            for row in reader:
                line = last_line + 1
                last_line = header.line + reader.line_num  # a quoted value may span several lines
                if last_line > line and any(map(self._holds_a_row, row)):
                    raise self._error(line, "a quotation mark is not closed, and swallows the next row")
                is_plain = len(row) == width and row[0][:1].isalnum() and row[state_column] != state_heading
                if not is_plain:
                    if self._is_skipped(row):
                        continue
                    if any(map(str.strip, row[width:])):
                        raise self._error(line, _TOO_WIDE)
                    row = row[:width] + [""] * (width - len(row))
                yield line, row
        except csv.Error as error:
            problem = f"a quotation mark is not closed, or is out of place ({error})"
            raise self._error(last_line + 1, problem) from None

    def _holds_a_row(self, value: str) -> bool:
        return "\n" in value and value.count(self.header.separator) >= len(self.header.headings) - 1

    def _is_skipped(self, row: list[str]) -> bool:
        """Whether a row is empty, a decoration, a comment, or the header again."""
        if _DECORATION.fullmatch("".join(row)) or _COMMENT.match(row[0]):
            return True
        if row[0].startswith("#") and not any(row[1:]):
            return True
        values = [normalized(value) for value in row if value]
        return values == [normalized(heading) for heading in self.header.headings if heading]

    def _entries(self, chunk: list[NumberedRow]) -> Entries:
        lines, rows = zip(*chunk, strict=True)
        columns = list(zip(*rows, strict=True))
        by_role = {role: columns[index] for role, index in self.header.columns.items()}

        self._check_unquoted_commas(lines, columns)
        for index, kinds in self._kinds_in_unused.items():
            if "other" not in kinds:
                kinds.update(map(_kind_of, set(columns[index])))
        if self.header.separator != ",":  # then a decimal comma anywhere makes 1.250 ambiguous
            numeric = (by_role.get(role, ()) for role in ("probability", "reward", "cost"))
            self._dot_may_group |= any("," in "".join(column) for column in numeric)
        amount = functools.partial(parse_amount, dot_may_group=self._dot_may_group)

        def parsed(role: str, parse: Callable[[str], float], dtype: type, default: float = 0) -> np.ndarray:
            if role not in by_role:
                return np.full(len(rows), default, dtype)
            texts = by_role[role]
            values = {}
            for text in dict.fromkeys(texts):  # each distinct text once, in order
                try:
                    values[text] = parse(text)
                except ValueError as error:
                    line = lines[texts.index(text)]
                    raise self._error(line, f"{role} is {text.strip()!r}, {error}") from None
            return np.fromiter(map(values.__getitem__, texts), dtype, len(texts))

        return Entries(
            state=parsed("state", self.states.code, np.int32),
            action=parsed("action", self.actions.code, np.int32),
            next_state=parsed("next_state", self.states.code, np.int32),
            probability=parsed("probability", parse_probability, float, default=1),
            reward=parsed("reward", amount, float) - parsed("cost", amount, float),
            terminated=parsed("terminated", parse_flag, bool),
            line=np.array(lines, np.int32),
        )

    def _check_unquoted_commas(self, lines: Sequence[int], columns: list[tuple[str, ...]]) -> None:
        """The decimals of an unquoted 2,5 can land in a trailing column that has no heading."""
        after_last = max(self.header.columns.values()) + 1
        has_heading = "".join(self.header.headings[after_last:]).strip()
        if self.header.separator == "," and after_last < len(columns) and not has_heading:
            for line, value in zip(lines, columns[after_last], strict=True):
                if value.isdigit():
                    raise self._error(line, _TOO_WIDE)

    def _error(self, line: int, problem: str) -> BatchqError:
        return BatchqError(f"{self.path}, line {line}: {problem}")


def _is_digits(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= _MAX_DIGITS


def _kind_of(value: str) -> str:
    """One of "true", "false", "fraction" and "other"."""
    with contextlib.suppress(ValueError):
        return "true" if value.strip().casefold() == "x" or parse_flag(value) else "false"
    with contextlib.suppress(ValueError):
        return "fraction" if 0 < parse_probability(value) < 1 else "other"
    return "other"
