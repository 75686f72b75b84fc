"""Digests of data and of traced code, the same in every process."""

import hashlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxprs_in_params

from batchq.tracing.jaxprs import interpret

_COMMUTATIVE = {"add", "mul", "and", "or", "xor", "eq", "ne"}
_MIRRORED = {"gt": "lt", "ge": "le"}
_CALLBACKS = {"pure_callback", "io_callback", "ffi_call"}


class Fingerprint(NamedTuple):
    digest: str
    has_callback: bool
    """Whether it calls code that tracing cannot see. Then equal digests do not mean equal results."""


def fingerprint(function: Callable, *arguments: Any) -> Fingerprint:
    """Of what a function computes: the operations that lead to its results, and all of their constants.

    Names, comments, unused code and unused arguments do not count, nor does the order in `a + b`.
    The version of JAX may.
    """
    traced = jax.make_jaxpr(function)(*arguments)
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(arguments)]
    return Fingerprint(_of_code(traced, paths), _has_callback(traced.jaxpr))


def digest(value: Any) -> str:
    """Of arrays, jaxprs, sequences of them, and anything that its repr describes."""
    if isinstance(value, Jaxpr) and not isinstance(value, ClosedJaxpr):
        value = ClosedJaxpr(value, [np.zeros(())] * len(value.constvars))
    if isinstance(value, ClosedJaxpr):
        return _of_code(value, [str(index) for index in range(len(value.in_avals))])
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
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def _of_code(traced: ClosedJaxpr, names: list[str]) -> str:
    inputs = [f"{name}: {aval.dtype}{aval.shape}" for name, aval in zip(names, traced.in_avals, strict=True)]
    return digest(interpret(traced, inputs, _named))


def _named(eqn: JaxprEqn, operands: list[Any]) -> list[str]:
    """An equation's results, each called by a digest of how it was made. Ways to write the same thing get one name."""
    name, digests = eqn.primitive.name, [digest(operand) for operand in operands]
    parameters = {key: value for key, value in eqn.params.items() if key not in ("callback", "weak_type")}
    if name in _COMMUTATIVE:
        digests.sort()
    elif name in _MIRRORED:
        name, digests = _MIRRORED[name], digests[::-1]
    elif name.startswith("scatter-"):  # whose name says how it combines
        parameters.pop("update_jaxpr", None)
    elif name == "slice" and set(parameters["strides"] or ()) == {1}:
        parameters["strides"] = None
    elif name == "unstack":
        return _as_slices(digests[0], eqn.invars[0].aval.shape, parameters["axis"])  # type: ignore[attr-defined]
    return [_result(name, parameters, digests, index) for index in range(len(eqn.outvars))]


def _result(name: str, parameters: dict[str, Any], digests: list[str], index: int = 0) -> str:
    used = sorted((key, value) for key, value in parameters.items() if value is not None)  # releases add unused ones
    return digest([name, used, digests, index])


def _as_slices(array: str, shape: tuple[int, ...], axis: int) -> list[str]:
    """`a, b = array`, as JAX 0.10 traces it."""
    names = []
    for index in range(shape[axis]):
        start, limit = [0] * len(shape), list(shape)
        start[axis], limit[axis] = index, index + 1
        part = _result("slice", {"start_indices": start, "limit_indices": limit}, [array])
        names.append(_result("squeeze", {"dimensions": [axis]}, [digest(part)]))
    return names


def _has_callback(jaxpr: Jaxpr) -> bool:
    return any(
        (eqn.primitive.name in _CALLBACKS and eqn.outvars) or any(map(_has_callback, jaxprs_in_params(eqn.params)))
        for eqn in jaxpr.eqns
    )
