"""Values as people type them after a flag."""

import re
from typing import Any

from batchq.core.errors import BatchqError

_WORDS = {"true": True, "false": False, "none": None}


def parse(name: str, text: str) -> Any:
    """One value, or a list if there are commas, or a range for `start:stop`.

    >>> parse("alpha", "0.1, 0.5"), parse("ties", "last"), parse("seeds", "10:20"), parse("steps", "1e6")
    ([0.1, 0.5], 'last', range(10, 20), 1000000.0)
    """
    if bounds := re.fullmatch(r"\s*(\d+):(\d+)\s*", text):
        return range(*map(int, bounds.groups()))
    items = [item.strip() for item in text.strip().strip("[]").split(",")]
    thousands = name == "seeds" and re.fullmatch(r"[1-9]\d?,\d{3}", text)
    if thousands or any(re.fullmatch(r"0\d+", item) for item in items[1:]):
        raise BatchqError(f"{name}: a comma separates values, so {text!r} is unclear. Write 1000 and 0.05")
    values = [_one(item) for item in items if item]
    return values[0] if len(items) == len(values) == 1 else values


def _one(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return _WORDS.get(text.lower(), text)


def assignments(flag: str, texts: list[str] | None) -> list[tuple[str, str]]:
    """The names and values of a repeated `--flag name=value`."""
    pairs = [text.partition("=") for text in texts or []]
    for name, equals, _ in pairs:
        if not equals:
            raise BatchqError(f"{flag} takes name=value, to set one field; got {name!r}")
    return [(name.strip(), value) for name, _, value in pairs]
