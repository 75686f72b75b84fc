"""Computing just the row that is looked up, as in `softmax(q, axis=1)[state]` or `(m @ w)[state]`. No bit changes."""

import math
from collections.abc import Callable, Collection
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from batchq.tracing.jaxprs import Site, rewritten

_REDUCTIONS = ("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_and", "reduce_or", "argmax", "argmin")
_OF_AXES = ("cumsum", "slice", "broadcast_in_dim", "reshape", "squeeze", "transpose")
_LARGE = 8  # entries. A smaller array is cheap as a whole


def by_rows(function: Callable, elementwise: Collection[str]) -> Callable:
    """`function`, with each look-up of a row moved ahead of the operations that made its array.

    Those are still there, but may no longer be needed. `elementwise` names primitives.
    """
    made: dict[int, tuple[Site, tuple, Any]] = {}  # by id. Holding the result keeps its id from being reused

    def record(site: Site, *operands: Any) -> Any:
        result = site.bind(*operands)
        is_costly = any(jnp.size(x) > _LARGE or id(x) in made for x in (result, *operands))
        is_new = all(result is not x for x in operands)
        if is_costly and is_new and jnp.ndim(result) > 0 and not all(site.constant):
            made[id(result)] = site, operands, result
        return result

    def look_up(site: Site, array: Array, *starts: Array) -> Any:
        sizes = site.params["slice_sizes"]
        if id(array) not in made or array.shape[:1] <= (1,) or sizes[0] != 1:
            return NotImplemented
        row = _Rows(made, starts[0]).of(array, axis=0)
        return lax.dynamic_slice(row, (jnp.zeros_like(starts[0]), *starts[1:]), sizes, allow_negative_indices=False)

    recorded = [*elementwise, "stop_gradient", "copy", *_REDUCTIONS, *_OF_AXES]
    return rewritten(function, dict.fromkeys(recorded, record) | {"dynamic_slice": look_up})


class _Rows:
    """One index along an axis of any array. That axis stays, with a length of 1."""

    def __init__(self, made: dict[int, tuple[Site, tuple, Any]], index: Array) -> None:
        self._made, self._index = made, index
        self._found: dict[tuple[int, int], Any] = {}

    def of(self, array: Any, axis: int) -> Any:
        if jnp.ndim(array) == 0 or array.shape[axis] == 1:
            return array
        if (id(array), axis) not in self._found:
            row = self._computed(array, axis) if id(array) in self._made else None
            if row is None:
                row = lax.dynamic_slice_in_dim(array, self._index, 1, axis, allow_negative_indices=False)
            self._found[id(array), axis] = row
        return self._found[id(array), axis]

    def _computed(self, array: Array, axis: int) -> Any:
        """From rows of its operands. None if its operation mixes the rows."""
        site, operands, _ = self._made[id(array)]
        name, parameters, x = site.eqn.primitive.name, site.params, operands[0]
        shape = _with_one(array.shape, axis)
        if name in _REDUCTIONS:
            kept = [other for other in range(x.ndim) if other not in parameters["axes"]]
            return site.bind(self.of(x, kept[axis]))
        if name == "cumsum":
            return None if parameters["axis"] == axis else site.bind(self.of(x, axis))
        if name == "slice":
            is_whole = x.shape[axis] == array.shape[axis]
            limits = _with_one(parameters["limit_indices"], axis)
            return site.bind(self.of(x, axis), limit_indices=limits) if is_whole else None
        if name == "broadcast_in_dim":
            axes = list(parameters["broadcast_dimensions"])
            return site.bind(self.of(x, axes.index(axis)) if axis in axes else x, shape=shape)
        if name == "transpose":
            return site.bind(self.of(x, parameters["permutation"][axis]))
        if name in ("reshape", "squeeze"):
            before = _same_axis(array.shape, axis, x.shape)
            is_transposed = name == "reshape" and parameters["dimensions"] is not None
            return None if before is None or is_transposed else self.of(x, before).reshape(shape)
        return site.bind(*(self.of(operand, axis) for operand in operands))


def _with_one(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return (*shape[:axis], 1, *shape[axis + 1 :])


def _same_axis(shape: tuple[int, ...], axis: int, other_shape: tuple[int, ...]) -> int | None:
    """The axis of another shape that a reshape leaves as it is."""
    for other, size in enumerate(other_shape):
        if size == shape[axis] and math.prod(other_shape[:other]) == math.prod(shape[:axis]):
            return other
    return None
