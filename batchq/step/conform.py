"""Checks on the types and shapes that users' functions return. They run once, while tracing."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from batchq.api.errors import BatchqError

_KINDS = {"b": 0, "u": 1, "i": 1, "f": 2}  # a value of one kind fits into those after it
_KIND_NAMES = {"b": "true or false", "i": "one integer", "f": "one number"}


def as_array(value: Any, what: str) -> Array:
    """`value` as an array whose type will not drift as it is combined with others."""
    try:
        array = jnp.asarray(value)
    except (TypeError, ValueError):
        raise BatchqError(f"{what} must be made of numbers or arrays, got {value!r}") from None
    if not isinstance(array.dtype, np.dtype):
        raise BatchqError(f"{what} holds a key from jax.random: draw from `chance` instead")
    return array.astype(array.dtype)


def as_scalar(value: object, kind: str, what: str) -> Array:
    """`value` as one bool ("b"), integer ("i") or number ("f"). Its width is left as it is."""
    array = as_array(value, what)
    if array.shape != () or _kind(array) > _KINDS[kind]:
        raise BatchqError(f"{what} must be {_KIND_NAMES[kind]}, got {_describe(array)}")
    return array


def as_int32(array: Array) -> Array:
    """A wider integer is clipped, so that it cannot wrap around into range."""
    if array.dtype.itemsize == 8:
        array = jnp.clip(array.astype(int), -(2**31), 2**31 - 1)
    return array.astype(jnp.int32)


def as_index(value: object, what: str) -> Array:
    """`value` as one int32."""
    if not isinstance(value, int | float | np.generic | np.ndarray | Array):
        raise BatchqError(f"{what} must be one integer, got a {type(value).__name__}")
    return as_int32(as_scalar(value, "i", what))


def conform(new: Any, old: Any, source: str, origin: str) -> Any:
    """`new` with the dtypes of `old`, as a loop needs. Anything that would lose information is an error.

    For its message, `source` names what returned `new`, and `origin` names `old`.
    """
    if new is None and old is not None:
        raise BatchqError(f"{source} must return the same structure as {origin}, and got None: is `return` missing?")
    if jax.tree.structure(new) != jax.tree.structure(old):  # type: ignore[operator]
        raise BatchqError(
            f"{source} must return the same structure as {origin}: "
            f"got {jax.tree.structure(new)}, after {jax.tree.structure(old)}"
        )

    def conform_leaf(path: jax.tree_util.KeyPath, new: Array, old: Array) -> Array:
        new = as_array(new, f"what {source} returns")
        old = jnp.asarray(old)
        are_integers = _kind(new) == _kind(old) == _KINDS["i"]
        is_narrowed = are_integers and old.dtype.itemsize < new.dtype.itemsize
        loses_information = _kind(new) > _kind(old) or (is_narrowed and old.dtype.itemsize < 4)
        if new.shape != old.shape or loses_information:
            place = f" at {jax.tree_util.keystr(path)}" if path else ""
            raise BatchqError(f"{source} returned {_describe(new)}{place}, but {origin} is {_describe(old)}")
        return as_int32(new) if is_narrowed and old.dtype == jnp.int32 else new.astype(old.dtype)

    return jax.tree.map_with_path(conform_leaf, new, old)


def _kind(array: Array) -> int:
    return _KINDS.get(np.dtype(array.dtype).kind, len(_KINDS))


def _describe(array: Array) -> str:
    return f"{array.dtype} of shape {array.shape}" if array.shape else str(array.dtype)
