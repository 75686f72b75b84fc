"""sin and cos from basic float64 arithmetic, so that every engine, device and version of JAX gets the same bits.

Each is within an ulp of the true value, however large the angle.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from batchq.tracing.elementary import add_exactly, bits_of, polynomial, split

_HALF_PI_LOW = float.fromhex("0x1.1a62633145c07p-54")  # what math.pi / 2 lacks
_DIGIT = 26  # bits, so that the product of a digit and half a significand is exact
_DIGITS = 7  # of 2 / pi, that an angle needs
_FIRST_EXPONENT = 1022  # biased, as of 0.5. A smaller angle is not reduced
_EXPONENTS = 1026
_PRECISION = 1300  # bits of pi


def sin(x: Array) -> Array:
    return jnp.where(x == 0, x, _sine(x, more_quarter_turns=0))


def cos(x: Array) -> Array:
    return _sine(x, more_quarter_turns=1)


def _sine(x: Array, more_quarter_turns: int) -> Array:
    """By Taylor's series for the sine or the cosine of the angle's remainder, r + rest."""
    quarter_turns, r, rest = _reduced(x)
    quarter_turns += more_quarter_turns
    square = r * r

    series = polynomial([(-1) ** (n // 2) / math.factorial(n) for n in range(3, 21, 2)], square)
    sine = r + (r * square * series + rest * (1 - 0.5 * square))

    series = polynomial([(-1) ** (n // 2) / math.factorial(n) for n in range(4, 20, 2)], square)
    head, tail = add_exactly(jnp.ones_like(r), -0.5 * square)
    cosine = head + (tail + (square * square * series - r * rest))

    result = jnp.where(quarter_turns & 1 == 1, cosine, sine)
    return jnp.where(quarter_turns & 2 == 2, -result, result)


def _reduced(x: Array) -> tuple[Array, Array, Array]:
    """x as some quarter turns and a remainder of at most pi / 4, in two parts. Payne and Hanek (1983).

    It is the long multiplication of x by 2 / pi, without the digits that would only add whole turns.
    """
    exponent = (bits_of(x) >> 52).astype(jnp.int32) & 0x7FF
    digits = jnp.asarray(_digits_of_two_over_pi())[jnp.maximum(exponent - _FIRST_EXPONENT, 0)]
    sign_and_fraction = bits_of(x) & ~(0x7FF << 52) | (0x3FF + 52) << 52
    significand = lax.bitcast_convert_type(sign_and_fraction, jnp.float64)
    high = lax.bitcast_convert_type(sign_and_fraction & -(2**_DIGIT), jnp.float64)
    high = jnp.where(jnp.isfinite(x), high, jnp.nan)
    low = significand - high
    columns = [low * digits[..., k] + high * digits[..., k + 1] for k in range(_DIGITS - 1)]

    leading = _less_whole_turns(columns[0]) + _less_whole_turns(columns[1])
    quarter_turns = jnp.floor(leading + 0.5)
    fraction, rest = leading - quarter_turns, jnp.zeros_like(x)
    for column in columns[2:]:
        fraction, lost = add_exactly(fraction, column)
        rest += lost

    r = fraction * (math.pi / 2)
    head, tail = split(fraction)
    pi_head, pi_tail = split(jnp.full_like(x, math.pi / 2))
    lost = (head * pi_head - r) + (head * pi_tail + tail * pi_head) + tail * pi_tail
    r, rest = add_exactly(r, lost + (fraction * _HALF_PI_LOW + rest * (math.pi / 2)))

    is_small = abs(x) < math.pi / 4
    quarter_turns = jnp.where(is_small, 0, quarter_turns.astype(jnp.int32))
    return quarter_turns, jnp.where(is_small, x, r), jnp.where(is_small, 0, rest)


def _less_whole_turns(quarter_turns: Array) -> Array:
    return quarter_turns - 4 * jnp.floor(quarter_turns * 0.25)


@functools.cache
def _digits_of_two_over_pi() -> np.ndarray:
    """For each exponent, its ulp times 2 / pi, modulo 4. That is a sum of signed digits, each at its place value."""
    one = 2**_PRECISION
    pi = 16 * _arccot(5, one) - 4 * _arccot(239, one)  # Machin's formula
    two_over_pi = 2 * one * one // pi
    last_place = 2 - _DIGIT * _DIGITS
    half = 2 ** (_DIGIT - 1)

    digits = np.empty((_EXPONENTS, _DIGITS))
    for row in range(_EXPONENTS):
        ulp_exponent = row + _FIRST_EXPONENT - 1075
        number = two_over_pi >> (_PRECISION + last_place - ulp_exponent)
        for position in range(_DIGITS):
            number, digit = divmod(number + half, 2 * half)
            digits[row, -1 - position] = math.ldexp(digit - half, last_place + _DIGIT * position)
    return digits


def _arccot(n: int, one: int) -> int:
    """arctan(1 / n), in fixed point."""
    total, power, k = 0, one // n, 0
    while power:
        total += (-1) ** k * (power // (2 * k + 1))
        power //= n * n
        k += 1
    return total
