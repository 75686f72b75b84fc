"""exp, log and pow from basic float64 arithmetic, so that every engine and device gets the same bits.

Each is within an ulp or two of the true value, and pow is exact wherever its result is a small whole number.
"""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# ln 2 in two parts. The first has 32 bits, so that its product with an exponent is exact.
_LN2_HIGH = float.fromhex("0x1.62e42feep-1")
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
_SMALLEST = float(np.finfo(np.float64).tiny)  # anything below it counts as zero


def exp(x: Array, correction: Array | float = 0.0) -> Array:
    """e^(x + correction) = 2^k e^r, with |r| <= ln 2 / 2 and Taylor's series for e^r."""
    x = lax.select(x < -800, lax.full_like(x, -800), lax.select(x > 800, lax.full_like(x, 800), x))
    k = jnp.floor(x * (1 / math.log(2)) + 0.5)
    r, rest = add_exactly(x - k * _LN2_HIGH, correction - k * _LN2_LOW)
    series = r * r * polynomial([1 / math.factorial(n) for n in range(2, 15)], r)
    head = 1 + r
    whole = k.astype(jnp.int32)
    half = whole >> 1  # 2^k itself might overflow where the result does not
    exp_r = head + (((1 - head) + r) + (series + rest * head))
    return exp_r * _power_of_two(half) * _power_of_two(whole - half)


def log(x: Array) -> Array:
    return _with_special_cases(x, _log(x)[0])


def power(x: Array, y: Array) -> Array:
    """e^(y ln x), with the logarithm and the product carried to twice the precision."""
    size = abs(x)
    high, low = _log(size)
    rough = y * _with_special_cases(size, high)
    y_head, y_tail = split(y)
    head, tail = split(high)
    error = (y_head * head - rough) + (y_head * tail + y_tail * head) + (y_tail * tail + y * low)
    result = exp(rough, jnp.where(abs(rough) < 800, error, 0.0))

    is_whole = jnp.floor(y) == y
    is_odd = is_whole & (jnp.floor(y * 0.5) * 2 != y)
    result = jnp.where(is_odd & (bits_of(x) < 0), -result, result)
    result = jnp.where((x < 0) & (size < jnp.inf) & ~is_whole, jnp.nan, result)
    return jnp.where((y == 0) | (x == 1) | ((size == 1) & (abs(y) == jnp.inf)), 1.0, result)


def _log(x: Array) -> tuple[Array, Array]:
    """ln x in two parts, for a positive finite x: k ln 2 + 2 artanh(s), where x = 2^k m and s = (m - 1) / (m + 1)."""
    k = ((bits_of(x) - np.float64(0.5**0.5).view(np.int64)) >> 52).astype(jnp.int32)
    half = k >> 1
    f = x * _power_of_two(-half) * _power_of_two(half - k) - 1
    below = 2 + f
    inverse = 1 / (2 + f)
    s = f * inverse
    head, _ = split(s)
    below_head, below_tail = split(below)
    tail = ((f - head * below_head) - head * (below_tail + (f - (below - 2)))) * inverse
    series = s * (s * s) * polynomial([2 / n for n in range(3, 27, 2)], s * s)
    high, low = add_exactly(k.astype(x.dtype) * _LN2_HIGH, 2 * head)
    return add_exactly(high, low + (series + (2 * tail + k.astype(x.dtype) * _LN2_LOW)))


def _with_special_cases(x: Array, usual: Array) -> Array:
    """ln x for any x, given what it is for a positive finite one."""
    is_zero = abs(x) < _SMALLEST
    is_negative = x < 0
    result = jnp.where(x < jnp.inf, usual, x)
    result = jnp.where(is_negative, jnp.nan, result)
    return jnp.where(is_zero, -jnp.inf, result)


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Neighbouring terms are paired, which makes for a far shorter chain of operations than Horner's rule."""
    terms: list = list(coefficients)
    while len(terms) > 1:
        pairs = [terms[i] + terms[i + 1] * x for i in range(0, len(terms) - 1, 2)]
        terms = pairs + terms[2 * len(pairs) :]
        x = x * x
    return terms[0]


def add_exactly(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and what the rounding lost (Knuth's two-sum)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def split(x: Array) -> tuple[Array, Array]:
    """The top 26 bits, or head, and the rest. A product of two heads is exact."""
    head = lax.bitcast_convert_type(bits_of(x) & -(2**27), jnp.float64)
    return head, x - head


def bits_of(x: Array) -> Array:
    return lax.bitcast_convert_type(x, jnp.int64)


def _power_of_two(k: Array) -> Array:
    return lax.bitcast_convert_type((k + 1023).astype(jnp.int64) << 52, jnp.float64)
