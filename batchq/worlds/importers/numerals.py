"""Numbers as people type them, in a file or after a flag."""

from fractions import Fraction
from typing import Any

TRUE_OR_FALSE = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def as_bool(value: Any) -> Any:
    """True or False for a word that means one of them. Any other value stays as it is."""
    return TRUE_OR_FALSE.get(value.lower(), value) if isinstance(value, str) else value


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
