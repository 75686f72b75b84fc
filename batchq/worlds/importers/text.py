"""Reading what people type: text files, and the numbers and flags in a file or on the command line."""

import contextlib
import io
import re
from fractions import Fraction
from pathlib import Path
from typing import Any

from batchq.api.errors import BatchqError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")

_BOOLS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SPREADSHEET_FALSE = ["", "0", "0.0", "0,0", "0.00", "0,00", "f", "n", "falsch", "faux", "falso"]
_SPREADSHEET_TRUE = ["1", "1.0", "1,0", "1.00", "1,00", "t", "y", "wahr", "vrai", "verdadero"]
_FLAGS = _BOOLS | dict.fromkeys(_SPREADSHEET_FALSE, False) | dict.fromkeys(_SPREADSHEET_TRUE, True)

_FULL_WIDTH_FORMS = {0xFEE0 + code: chr(code) for code in range(33, 127)}
_TO_ASCII = {ord("\N{MINUS SIGN}"): "-", ord("\N{EN DASH}"): "-"} | _FULL_WIDTH_FORMS
_THOUSANDS_SPACE = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?![\d/]))")


def read_text(path: Path, max_bytes: int) -> str:
    """UTF-8, Windows-1252, or UTF-16 with a byte order mark: what editors and spreadsheets save."""
    from bs4 import UnicodeDammit

    if path.suffix.lower() in WORKBOOKS:
        raise BatchqError(f"{path} is a spreadsheet's own kind of file: save it as CSV")
    try:
        if path.stat().st_size > max_bytes:
            raise BatchqError(f"{path} is over {max_bytes // 2**20} MiB, the limit for such a file")
        text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    except OSError as error:
        raise BatchqError(f"cannot read {path}: {error.strerror}") from None
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text or "", final=True)


def as_bool(value: Any) -> Any:
    """True or False for a word that means one of them. Any other value stays as it is."""
    return _BOOLS.get(value.lower(), value) if isinstance(value, str) else value


def number(text: str) -> float:
    """0.25, 2.5e-1, 25% or 1/4. Anything else raises ValueError.

    >>> number("0.25"), number("25 %"), number("1/4"), number("7%")
    (0.25, 0.25, 0.25, 0.07)
    """
    text = text.strip().replace("\N{MINUS SIGN}", "-").replace("\N{FRACTION SLASH}", "/")
    if text.endswith("%"):
        return float(f"{text[:-1].strip()}e-2")
    if "/" not in text:
        return float(text)
    try:
        return float(Fraction(text.replace(" / ", "/")))
    except (ZeroDivisionError, OverflowError):
        raise ValueError(text) from None


# The rest reads values as a spreadsheet shows them, in any locale. A ValueError's message is a clause that
# follows the value, as in "reward is 'abc', which is not a number".


def parse_flag(text: str) -> bool:
    flag = _FLAGS.get(text.strip().casefold())
    if flag is None:
        raise ValueError("which is not true, false, 1 or 0")
    return flag


def parse_amount(text: str, dot_may_group: bool) -> float:
    """0.25, 0,25, 25%, 1/4 or 1,250.5. With `dot_may_group`, a dot too may separate thousands."""
    readings = _readings(text, dot_may_group)
    if len(readings) > 1:
        raise ValueError("which could be thousands or a decimal. Leave out the separator, or add a digit")
    return readings.pop()


def parse_probability(text: str) -> float:
    """A probability is at most 1, so a separator in it does not stand for thousands."""
    return min(_readings(text, dot_may_group=False), key=abs)


def _readings(text: str, dot_may_group: bool) -> set[float]:
    """What a number means with a decimal point, and with a decimal comma."""
    text = text.strip() if text.isascii() else text.strip().translate(_TO_ASCII)
    text = _THOUSANDS_SPACE.sub("", text)
    readings = set()
    with contextlib.suppress(ValueError):
        readings.add(number(text))
    if readings and not dot_may_group:
        return readings

    from babel.numbers import parse_decimal

    digits = text.removesuffix("%").strip()
    percent = "%" if text.endswith("%") else ""
    for locale in ("en", "de"):
        with contextlib.suppress(ValueError, ArithmeticError):
            readings.add(number(f"{parse_decimal(digits, locale, strict=True):f}{percent}"))
    if not readings:
        raise ValueError("which is not a number")
    return readings
