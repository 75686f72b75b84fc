"""The range of an instruction's result, from the ranges of its operands.

Integers count as signed, whatever their dtype. Floats that have bounds are finite, and so not NaN.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

Bounds = tuple[Any, Any]
"""The lowest value and the highest."""

_MONOTONIC: dict[str, Callable] = {
    **dict.fromkeys(["add", "fadd"], operator.add),
    **dict.fromkeys(["sub", "fsub"], operator.sub),
    **dict.fromkeys(["mul", "fmul"], operator.mul),
    "smin": min,
    "smax": max,
}
"""Operations that have their extremes where each operand has one of its own."""
_UNSIGNED_AS_SIGNED = {"umin": "smin", "umax": "smax"}
_ORDERS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
_OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}


def of_any(dtype: np.dtype) -> Bounds | None:
    if dtype.kind not in "iu":
        return None
    half = 2 ** (8 * dtype.itemsize - 1)
    return -half, half - 1


def checked(dtype: np.dtype, low: Any, high: Any) -> Bounds | None:
    """These bounds, unless a value in them would overflow or be flushed to zero."""
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        are_normal = all(x == 0 or limits.tiny <= abs(x) <= limits.max for x in (low, high))
        return (dtype.type(low), dtype.type(high)) if are_normal else None
    widest = of_any(dtype)
    return (low, high) if widest and widest[0] <= low and high <= widest[1] else widest


def of_result(opcode: str, dtype: np.dtype, *operands: Bounds | None) -> Bounds | None:
    if None in operands:
        return of_any(dtype)
    with np.errstate(all="ignore"):
        values = _extremes(opcode, dtype, *operands)  # type: ignore[arg-type]
    return checked(dtype, min(values), max(values)) if values else of_any(dtype)


def _extremes(opcode: str, dtype: np.dtype, x: Bounds, y: Bounds = (0, 0)) -> list[Any]:
    """Values between which the result lies, or none if that is not known."""
    are_natural = x[0] >= 0 and y[0] >= 0
    if are_natural:
        opcode = _UNSIGNED_AS_SIGNED.get(opcode, opcode)
    if opcode in _MONOTONIC:
        return list(itertools.starmap(_MONOTONIC[opcode], itertools.product(x, y)))
    if opcode == "fdiv" and (y[0] > 0 or y[1] < 0):
        return [a / b for a in x for b in y]
    if opcode in ("umin", "and"):  # neither is more than an operand that is not negative
        highs = [high for low, high in (x, y) if low >= 0]
        return [0, min(highs)] if highs else []
    if opcode == "lshr" and y[0] == y[1] > 0:
        return [value >> y[0] for value in (x if are_natural else (0, 2 ** (8 * dtype.itemsize) - 1))]
    if opcode == "udiv" and are_natural and y[0] > 0:
        return [x[0] // y[1], x[1] // y[0]]
    if opcode == "urem" and y[0] > 0:
        return [0, y[1] - 1]
    if opcode in ("sext", "trunc") or (opcode == "zext" and are_natural):
        return list(x)
    if opcode == "sitofp" or (opcode == "uitofp" and are_natural):
        return [dtype.type(value) for value in x] if max(map(abs, x)) <= 2**53 else []
    if opcode == "fabs":
        return [max(0, x[0], -x[1]), max(map(abs, x))]
    return []


def opposite(predicate: str, is_float: bool) -> str:
    """The comparison that holds just where this one does not."""
    if not is_float:
        return predicate[:-2] + _OPPOSITES[predicate[-2:]]
    if predicate in ("ord", "uno"):
        return "uno" if predicate == "ord" else "ord"
    return ("u" if predicate[0] == "o" else "o") + _OPPOSITES[predicate[1:]]


def outcome(predicate: str, is_float: bool, x: Bounds | None, y: Bounds | None) -> bool | None:
    """Of a comparison, if it is always the same."""
    if x is None or y is None or not _is_signed(predicate, is_float, x, y):
        return None
    relation = predicate[-2:]
    if relation in _ORDERS:
        outcomes = {bool(_ORDERS[relation](a, b)) for a in x for b in y}
        return outcomes.pop() if len(outcomes) == 1 else None
    if relation in ("eq", "ne") and (x[1] < y[0] or y[1] < x[0] or x[0] == x[1] == y[0] == y[1]):
        return bool(x[0] == y[0]) == (relation == "eq")
    return {"uno": False, "ord": True}.get(predicate)


def given(predicate: str, holds: bool, x: Bounds, number: int) -> Bounds:
    """The bounds of an integer, given whether its comparison with a number holds."""
    if not _is_signed(predicate, False, x, (number, number)):
        return x
    low, high = x
    match predicate[-2:] if holds else _OPPOSITES[predicate[-2:]]:
        case "lt":
            high = min(high, number - 1)
        case "le":
            high = min(high, number)
        case "gt":
            low = max(low, number + 1)
        case "ge":
            low = max(low, number)
        case "eq":
            low = high = number
        case "ne":
            low, high = low + (low == number), high - (high == number)
    return (low, high) if low <= high else x


def _is_signed(predicate: str, is_float: bool, x: Bounds, y: Bounds) -> bool:
    """Whether a comparison does what it would with signed numbers."""
    return is_float or not predicate.startswith("u") or (x[0] >= 0 and y[0] >= 0)
