"""Elementwise primitives, with XLA's answers where LLVM has none: `rule(builder, *vectors, **parameters)`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from batchq.engines.base import Unsupported
from batchq.engines.fused.ir import BOOL, Builder, Vector


def _pick(x: Vector, signed: Any, unsigned: Any, floating: Any = None) -> Any:
    return {"i": signed, "f": floating}.get(x.dtype.kind, unsigned)


def _flushed(b: Builder, x: Vector) -> Vector:
    if not b.flush:
        return x
    tiny = b.compare("olt", b.call("fabs", x), float(np.finfo(x.dtype).tiny))
    return b.select(tiny, b.call("copysign", b.constant(0, x.dtype), x), x)


def _basic(name: str) -> Callable:
    return lambda b, x, y: _flushed(b, b.op(f"f{name}", x, y)) if x.dtype.kind == "f" else b.op(name, x, y)


def _comparison(name: str) -> Callable:
    plain = name in ("eq", "ne")
    predicates = name if plain else f"s{name}", name if plain else f"u{name}", "une" if name == "ne" else f"o{name}"
    return lambda b, x, y: b.compare(_pick(x, *predicates), x, y)


def _extreme(name: str) -> Callable:
    """Of any number of vectors. NaN propagates, and -0 is less than 0."""
    beats, sign_of_both = ("ogt", "and") if name == "max" else ("olt", "or")

    def rule(b: Builder, *xs: Vector) -> Vector:
        if xs[0].dtype.kind != "f":
            return functools.reduce(functools.partial(b.call, _pick(xs[0], f"s{name}", f"u{name}")), xs)
        # Plain comparisons first, with the sign and NaN put right once at the end: half the work of llvm.maximum.
        level, dtype = list(xs), xs[0].dtype
        while len(level) > 1:
            x, y, *rest = level
            level = [*rest, b.select(b.compare(beats, x, y), x, y)]
        signs = functools.reduce(
            functools.partial(b.op, sign_of_both), [bitcast(b, x, f"i{dtype.itemsize}") for x in xs]
        )
        unordered = [b.compare("uno", x, y) for x, y in zip(xs[::2], (*xs[1::2], xs[-1]), strict=False)]
        signed = b.call("copysign", level[0], bitcast(b, signs, dtype))
        return b.select(functools.reduce(functools.partial(b.op, "or"), unordered), np.nan, signed)

    return rule


def _safe_divisor(b: Builder, x: Vector, y: Vector) -> Vector:
    """1 in place of a divisor that would trap."""
    traps = b.compare("eq", y, 0)
    if x.dtype.kind == "i":
        traps = b.op("or", traps, b.op("and", b.compare("eq", x, np.iinfo(x.dtype).min), b.compare("eq", y, -1)))
    return b.select(traps, 1, y)


def div(b: Builder, x: Vector, y: Vector) -> Vector:
    if x.dtype.kind == "f":
        return _flushed(b, b.op("fdiv", x, y))
    quotient = b.op(_pick(x, "sdiv", "udiv"), x, _safe_divisor(b, x, y))
    return b.select(b.compare("eq", y, 0), _ones(b, x), quotient)


def rem(b: Builder, x: Vector, y: Vector) -> Vector:
    if x.dtype.kind != "f":
        return b.select(b.compare("eq", y, 0), x, b.op(_pick(x, "srem", "urem"), x, _safe_divisor(b, x, y)))
    if b.flush:
        raise Unsupported("a remainder of floats, which this device does not compute exactly")
    return b.op("frem", x, y)


def _ones(b: Builder, x: Vector) -> Vector:
    return b.constant(~np.zeros((), x.dtype), x.dtype)


def _shift(opcode: str) -> Callable:
    def rule(b: Builder, x: Vector, by: Vector) -> Vector:
        top = 8 * x.dtype.itemsize - 1
        shifted = b.op(opcode, x, b.call("umin", by, top))
        return shifted if opcode == "ashr" else b.select(b.compare("ugt", by, top), 0, shifted)

    return rule


def neg(b: Builder, x: Vector) -> Vector:
    if x.dtype.kind == "f":
        return Vector(b.pure(f"fneg {b.typed(x)}"), x.dtype)
    return b.op("sub", b.constant(0, x.dtype), x)


def sign(b: Builder, x: Vector) -> Vector:
    if x.dtype.kind == "f":
        return b.select(b.compare("ueq", x, 0), x, b.call("copysign", b.constant(1, x.dtype), x))
    return b.call("umin", x, 1) if x.dtype.kind == "u" else b.call("smax", b.call("smin", x, 1), -1)


def convert(b: Builder, x: Vector, new_dtype: Any) -> Vector:
    old, new = x.dtype, np.dtype(new_dtype)
    if old == new:
        return x
    if new == BOOL:
        return b.compare(_pick(x, "ne", "ne", "une"), x, 0)
    if new.kind == "f":
        return _flushed(b, b.cast(_pick(x, "sitofp", "uitofp", "fpext" if new > old else "fptrunc"), x, new))
    if old.kind == "f":  # saturates, and NaN gives 0
        limits, whole = np.iinfo(new), b.cast("fptosi" if new.kind == "i" else "fptoui", x, new)
        whole = b.select(b.compare("oge", x, float(limits.max)), limits.max, whole)
        if new.kind == "u":
            return b.select(b.compare("ule", x, 0), 0, whole)
        return b.select(b.compare("uno", x, x), 0, b.select(b.compare("ole", x, limits.min), limits.min, whole))
    if old != BOOL and old.itemsize == new.itemsize:
        return Vector(x.name, new)
    return b.cast("trunc" if old.itemsize > new.itemsize else _pick(x, "sext", "zext"), x, new)


def bitcast(b: Builder, x: Vector, new_dtype: Any) -> Vector:
    if x.dtype.itemsize != np.dtype(new_dtype).itemsize:
        raise Unsupported("a bitcast between types of different sizes")
    return b.cast("bitcast", x, new_dtype)


def select_n(b: Builder, which: Vector, *cases: Vector) -> Vector:
    if which.dtype == BOOL:
        return b.select(which, cases[-1], cases[0])
    chosen = cases[0]
    for index, case in enumerate(cases[1:], start=1):
        chosen = b.select(b.compare(_pick(which, "sge", "uge"), which, index), case, chosen)
    return chosen


def integer_pow(b: Builder, x: Vector, y: int) -> Vector:
    return functools.reduce(functools.partial(b.op, "mul"), [x] * y, b.constant(1, x.dtype))


RULES: dict[str, Callable[..., Vector]] = {
    **{name: _basic(name) for name in ("add", "sub", "mul")},
    **{name: _comparison(name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: _extreme(name) for name in ("max", "min")},
    **{name: lambda b, x, y, name=name: b.op(name, x, y) for name in ("and", "or", "xor")},
    **{name: lambda b, x, name=name: b.call(name, x) for name in ("floor", "ceil", "sqrt")},
    **{rule.__name__: rule for rule in (div, rem, neg, sign, select_n, integer_pow)},
    "not": lambda b, x: b.op("xor", x, _ones(b, x)),
    "abs": lambda b, x: b.call("fabs", x) if x.dtype.kind == "f" else b.call("smax", x, neg(b, x)),
    "square": lambda b, x: b.op("mul", x, x),
    "clamp": lambda b, low, x, high: RULES["min"](b, RULES["max"](b, x, low), high),
    "round": lambda b, x, rounding_method: b.call("roundeven" if rounding_method else "round", x),
    "is_finite": lambda b, x: b.compare("olt", b.call("fabs", x), np.inf),
    "population_count": lambda b, x: b.call("ctpop", x),
    "shift_left": _shift("shl"),
    "shift_right_logical": _shift("lshr"),
    "shift_right_arithmetic": _shift("ashr"),
    "convert_element_type": convert,
    "bitcast_convert_type": bitcast,
}
