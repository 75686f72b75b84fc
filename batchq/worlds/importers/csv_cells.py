"""What the cells of a CSV file mean: names, numbers and flags. A cell that means nothing raises ValueError."""

import contextlib
import re
import unicodedata

import numpy as np

from batchq.worlds.importers.numerals import TRUE_OR_FALSE, number

_FLAGS = TRUE_OR_FALSE | dict.fromkeys(
    ["", "0", "0.0", "0,0", "0.00", "0,00", "f", "n", "falsch", "faux", "falso"], False
)
_FLAGS |= dict.fromkeys(["1", "1.0", "1,0", "1.00", "1,00", "t", "y", "wahr", "vrai", "verdadero"], True)
_ASCII = dict.fromkeys(map(ord, "\N{MINUS SIGN}\N{EN DASH}"), "-") | {
    0xFEE0 + code: chr(code) for code in range(33, 127)
}  # and full-width forms
_WHOLE = re.compile(r"([+-]?\d{1,18})(?:[.,]0{1,2})?")
_GROUPING_SPACE = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?![\d/]))")


def flag(text: str) -> bool:
    if (found := _FLAGS.get(text.strip().casefold())) is None:
        raise ValueError("which is not true, false, 1 or 0")
    return found


def amount(text: str, dot_may_group: bool) -> float:
    """As typed or as a spreadsheet shows it: 0.25, 0,25, 25%, 1/4 or 1,250.5."""
    readings = _readings(text, dot_may_group)
    if len(readings) > 1:
        raise ValueError("which could be thousands or a decimal. Leave out the separator, or add a digit")
    return readings.pop()


def probability(text: str) -> float:
    """It is at most 1, so a separator does not stand for thousands."""
    return min(_readings(text, dot_may_group=False), key=abs)


def _readings(text: str, dot_may_group: bool) -> set[float]:
    """What a number means with a decimal point, and with a decimal comma."""
    text = _GROUPING_SPACE.sub("", text.strip() if text.isascii() else text.strip().translate(_ASCII))
    if "," not in text and not dot_may_group:
        with contextlib.suppress(ValueError):
            return {number(text)}
    from babel.numbers import parse_decimal

    digits, percent, readings = text.removesuffix("%").strip(), "%" if text.endswith("%") else "", set()
    with contextlib.suppress(ValueError):
        readings.add(number(text))
    for locale in ("en", "de"):
        with contextlib.suppress(ValueError, ArithmeticError):
            readings.add(number(f"{parse_decimal(digits, locale, strict=True):f}{percent}"))
    if not readings:
        raise ValueError("which is not a number")
    return readings


class Names:
    """The states, or the actions, of a file. Each is given a code as it first appears."""

    def __init__(self) -> None:
        self.codes: dict[int | str, int] = {}
        self._spellings: dict[int, str] = {}

    @staticmethod
    def key(text: str) -> int | str:
        """3 and 3.0 are one state, and so are Home and home. 03 is another."""
        text = unicodedata.normalize("NFKC", text).strip().replace("\N{MINUS SIGN}", "-")
        if (whole := _WHOLE.fullmatch(text)) and not re.match(r"[+-]?0\d", text):
            return int(whole[1])
        return " ".join(text.casefold().split())

    def code(self, text: str) -> int:
        key = int(text) if text.isascii() and text.isdigit() and text[0] != "0" and len(text) < 19 else self.key(text)
        if key == "":
            raise ValueError("but every row needs one")
        if key not in self.codes:
            if isinstance(key, str):
                self._spellings[len(self.codes)] = text.strip()
            self.codes[key] = len(self.codes)
        return self.codes[key]

    def ordered(self, first_in: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
        """The index of each code, and the labels. Numbers are put in order.

        Names count as they first appear in the codes `first_in`, and then as they appear elsewhere.
        """
        keys = list(self.codes)
        if all(isinstance(key, int) or (key.isascii() and key.isdigit() and len(key) < 19) for key in keys):
            order = np.argsort(np.array([int(key) for key in keys]), kind="stable")
        else:
            codes, firsts = np.unique(first_in, return_index=True)
            order = np.concatenate([codes[np.argsort(firsts)], np.setdiff1d(np.arange(len(keys)), codes)])
        labels = tuple(self._spellings.get(code) or str(keys[code]) for code in order.tolist())
        return np.argsort(order).astype(np.int32), labels
