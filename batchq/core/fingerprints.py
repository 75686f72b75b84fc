"""Digests of data and of traced code, the same in every process."""

import functools
import hashlib
import inspect
import re
from collections.abc import Callable
from types import CodeType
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
    elif hasattr(value, "__array__") and not isinstance(value, type | jax.core.Tracer):
        array = np.asarray(value)
        content = f"{array.dtype}{array.shape}".encode() + array.tobytes()
    else:
        content = without_addresses(repr(value)).encode()
    return hashlib.sha256(content).hexdigest()


def without_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def _named(eqn: JaxprEqn, operands: list[Any]) -> list[str]:
    """An equation's results, each called by a digest of how it was made."""
    called = _python(getattr(eqn.params.get("callback"), "callback_func", None), set())
    made = digest([eqn.primitive.name, sorted(eqn.params.items()), called, operands])
    return [f"{made}.{index}" for index in range(len(eqn.outvars))]


def _python(value: Any, seen: set[int]) -> Any:
    """What tracing cannot see of a callback: its bytecode, and the functions and data that it names."""
    if isinstance(value, functools.partial):
        return _python([value.func, value.args, value.keywords], seen)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, _python(value.co_consts, seen)]
    if isinstance(value, dict | list | tuple):
        return [_python(item, seen) for item in (value.items() if isinstance(value, dict) else value)]
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    function = inspect.unwrap(getattr(value, "__func__", value)) if callable(value) else None
    if not inspect.isfunction(function):
        return value.__name__ if inspect.ismodule(value) or inspect.isclass(value) else value
    if id(function) in seen or "site-packages" in function.__code__.co_filename:
        return function.__name__
    seen.add(id(function))
    named = [function.__globals__.get(name) for name in _names(function.__code__)]
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    return _python([function.__code__, function.__defaults__, function.__kwdefaults__, named, held], seen)


def _names(code: CodeType) -> list[str]:
    return [*code.co_names, *(name for x in code.co_consts if isinstance(x, CodeType) for name in _names(x))]
