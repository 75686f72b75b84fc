"""Digests of data and of traced code, the same in every process."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn

from batchq.core.jaxprs import interpret


def fingerprint(function: Callable, *arguments: Any) -> str:
    """Of what a function computes: the operations that lead to its results, and all of their constants.

    Names, comments and unused code do not count. The version of JAX may.
    """
    return digest(jax.make_jaxpr(function)(*arguments))


def digest(value: Any) -> str:
    """Of arrays, jaxprs, sequences of them, and anything that its repr describes."""
    if isinstance(value, Jaxpr) and not isinstance(value, ClosedJaxpr):
        value = ClosedJaxpr(value, [np.zeros(())] * len(value.constvars))
    if isinstance(value, ClosedJaxpr):
        return digest(interpret(value, [f"{index}: {aval}" for index, aval in enumerate(value.in_avals)], _named))
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if isinstance(value, list | tuple):
        content = f"[{','.join(map(digest, value))}]".encode()
    elif hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        content = f"{array.dtype}{array.shape}".encode() + array.tobytes()
    else:
        content = re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value)).encode()
    return hashlib.sha256(content).hexdigest()


def _named(eqn: JaxprEqn, operands: list[Any]) -> list[str]:
    """An equation's results, each called by a digest of how it was made."""
    made = digest([eqn.primitive.name, sorted(eqn.params.items()), operands])
    return [f"{made}.{index}" for index in range(len(eqn.outvars))]
