"""Digests of data and of traced code, the same in every process."""

import hashlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxprs_in_params

from batchq.tracing.jaxprs import aval_of, interpret

_COMMUTATIVE = {"add", "mul", "and", "or", "xor", "eq", "ne"}
_MIRRORED = {"gt": "lt", "ge": "le"}
_CALLBACKS = {"pure_callback", "io_callback", "ffi_call"}


class Fingerprint(NamedTuple):
    digest: str
    has_callback: bool
    """Whether it calls code that tracing cannot see. Then equal digests do not mean equal results."""


def fingerprint(function: Callable, *arguments: Any) -> Fingerprint:
    """A digest of what a function computes: the operations that lead to its results, and their constants.

    Names, comments, unused code and unused arguments do not count, nor does the order in `a + b`.
    The version of JAX may.
    """
    traced = jax.make_jaxpr(function)(*arguments)
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(arguments)]
    return Fingerprint(_digest_jaxpr(traced, paths), _has_callback(traced.jaxpr))


def digest(value: Any) -> str:
    """A SHA-256 of arrays, jaxprs, sequences of them, and anything that its repr describes."""
    if isinstance(value, Jaxpr) and not isinstance(value, ClosedJaxpr):
        value = ClosedJaxpr(value, [np.zeros(())] * len(value.constvars))
    if isinstance(value, ClosedJaxpr):
        return _digest_jaxpr(value, [str(index) for index in range(len(value.in_avals))])
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if isinstance(value, list | tuple):
        content = f"[{','.join(map(digest, value))}]".encode()
    elif hasattr(value, "__array__") and not isinstance(value, type | jax.core.Tracer):
        array = np.asarray(value)
        content = f"{array.dtype}{array.shape}".encode() + array.tobytes()
    else:
        content = without_addresses(repr(value)).encode()
    return hashlib.sha256(content).hexdigest()


def without_addresses(text: str) -> str:
    """A repr without the addresses of objects, which differ between processes."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def _digest_jaxpr(traced: ClosedJaxpr, names: list[str]) -> str:
    inputs = [f"{name}: {aval.dtype}{aval.shape}" for name, aval in zip(names, traced.in_avals, strict=True)]
    return digest(interpret(traced, inputs, _digest_equation))


def _digest_equation(eqn: JaxprEqn, operands: list[Any]) -> list[str]:
    """For each of an equation's results, a digest of how it was made. Equivalent spellings get one digest."""
    name = eqn.primitive.name
    digests = [digest(operand) for operand in operands]
    parameters = {key: value for key, value in eqn.params.items() if key not in ("callback", "weak_type")}
    if name in _COMMUTATIVE:
        digests.sort()
    elif name in _MIRRORED:
        name = _MIRRORED[name]
        digests.reverse()
    elif name.startswith("scatter-"):  # whose name says how it combines
        parameters.pop("update_jaxpr", None)
    elif name == "slice" and set(parameters["strides"] or ()) == {1}:
        parameters["strides"] = None
    elif name == "unstack":
        return _as_slices(digests[0], aval_of(eqn.invars[0]).shape, parameters["axis"])
    return [_digest_result(name, parameters, digests, index) for index in range(len(eqn.outvars))]


def _digest_result(name: str, parameters: dict[str, Any], digests: list[str], index: int = 0) -> str:
    # New releases of JAX add parameters, which are None where they are not used.
    used = sorted((key, value) for key, value in parameters.items() if value is not None)
    return digest([name, used, digests, index])


def _as_slices(array: str, shape: tuple[int, ...], axis: int) -> list[str]:
    """`a, b = array`, as JAX 0.10 traces it."""
    digests = []
    for index in range(shape[axis]):
        start, limit = [0] * len(shape), list(shape)
        start[axis], limit[axis] = index, index + 1
        part = _digest_result("slice", {"start_indices": start, "limit_indices": limit}, [array])
        digests.append(_digest_result("squeeze", {"dimensions": [axis]}, [digest(part)]))
    return digests


def _has_callback(jaxpr: Jaxpr) -> bool:
    for eqn in jaxpr.eqns:
        if eqn.primitive.name in _CALLBACKS and eqn.outvars:
            return True
        if any(map(_has_callback, jaxprs_in_params(eqn.params))):
            return True
    return False
