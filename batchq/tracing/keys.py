"""Keys for the compile cache. Two functions have one key only if they trace to just the same code.

A fingerprint is no such key: it lasts from one release to the next, and so leaves out what does not change a result.
"""

import functools
import hashlib
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Primitive, primitives

from batchq.tracing.cache import Key
from batchq.tracing.fingerprints import without_addresses
from batchq.tracing.jaxprs import aval_of, callee_of


class _Opaque(Exception):
    """Some code does what its trace does not show."""


def key_of_code(*traces: ClosedJaxpr) -> Key:
    """None if the code has a callback, a side effect or a primitive of the user's own."""
    try:
        return hashlib.sha256(repr([_described(trace, {}) for trace in traces]).encode()).hexdigest()
    except _Opaque:
        return None


def _described(value: Any, seen: dict[int, tuple[Any, str]]) -> str:
    """`seen` has the jaxprs that were met already. Holding them keeps their ids from being reused."""
    if isinstance(value, ClosedJaxpr | Jaxpr):
        if id(value) not in seen:
            seen[id(value)] = value, _listing(value, seen)
        return seen[id(value)][1]
    if isinstance(value, list | tuple):
        return f"({','.join(_described(item, seen) for item in value)})"
    if hasattr(value, "__array__") and not isinstance(value, type):
        return _array(value)
    return without_addresses(repr(value))


def _listing(code: Any, seen: dict[int, tuple[Any, str]]) -> str:
    jaxpr, consts = (code.jaxpr, code.consts) if isinstance(code, ClosedJaxpr) else (code, [])
    numbers: dict[Any, int] = {}

    def new(var: Any) -> str:
        numbers[var] = len(numbers)
        return f"{getattr(var.aval, 'dtype', '')}{getattr(var.aval, 'shape', '')}"

    def used(atom: Any) -> int | str:
        return _array(np.asarray(atom.val, aval_of(atom).dtype)) if isinstance(atom, Literal) else numbers[atom]

    lines: list[Any] = [list(map(_array, consts)), [new(var) for var in (*jaxpr.constvars, *jaxpr.invars)]]
    for eqn in jaxpr.eqns:
        name, callee = eqn.primitive.name, callee_of(eqn)
        if eqn.effects or (callee is None and eqn.primitive not in _of_jax()):
            raise _Opaque
        parameters = sorted(eqn.params.items()) if callee is None else [callee]
        lines.append([name, _described(parameters, seen), list(map(used, eqn.invars)), list(map(new, eqn.outvars))])
    lines.append(list(map(used, jaxpr.outvars)))
    return hashlib.sha256(repr(lines).encode()).hexdigest()


def _array(value: Any) -> str:
    if isinstance(value, jax.core.Tracer) or not isinstance(getattr(value, "dtype", np.dtype(float)), np.dtype):
        raise _Opaque
    array = np.asarray(value)
    content = array.tobytes()
    return f"{array.dtype.char}{array.shape}{content.hex() if array.size == 1 else hashlib.sha256(content).hexdigest()}"


@functools.cache
def _of_jax() -> set[Primitive]:
    """The primitives that compute just what their parameters say."""
    public = [value for module in (jax.lax, jax.lax.linalg, primitives) for value in vars(module).values()]
    return {value for value in public if isinstance(value, Primitive) and "callback" not in value.name}
