"""Threefry-2x32 with 13 rounds: Salmon, Moraes, Dror and Shaw, "Parallel Random Numbers" (2011).

The generator has no state. It hashes a counter under a key, so any draw of any step of any run can be
computed by itself. It is written out here because `jax.random` is several times slower in our loops,
and its values change between releases.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

Pair = tuple[Any, Any]
"""Two uint32 values, or two arrays of them: a key, a counter or two words of output."""

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24, 13, 15, 26, 6, 17)
_PARITY = np.uint32(0x1BD11BDA)
_SEED_KEY = (np.uint32(0x62617463), np.uint32(0x68710000))  # "batchq"


def threefry(key: Pair, counter: Pair) -> Pair:
    """Two random words. Works on NumPy arrays and on JAX arrays, elementwise."""
    keys = (key[0], key[1], key[0] ^ key[1] ^ _PARITY)
    x, y = counter[0] + keys[0], counter[1] + keys[1]
    for rounds, bits in enumerate(_ROTATIONS, start=1):
        x = x + y
        y = (y << np.uint32(bits) | y >> np.uint32(32 - bits)) ^ x
        if rounds % 4 == 0:
            injection = rounds // 4
            x = x + keys[injection % 3]
            y = y + (keys[(injection + 1) % 3] + np.uint32(injection))
    return x, y


def halves(number: Array | np.ndarray) -> Pair:
    """The low and the high word of a non-negative integer."""
    high = number >> 32 if number.dtype.itemsize == 8 else jnp.zeros_like(number)
    return number.astype(np.uint32), high.astype(np.uint32)


def key_of(seed: Array | np.ndarray) -> Pair:
    """A run's key. Seeds are hashed, because consecutive raw keys correlate with shifted counters."""
    return threefry(_SEED_KEY, halves(seed))
