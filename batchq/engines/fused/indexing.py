"""Windows of an array at computed positions, by XLA's rules: a read is clamped, and a stray scatter is dropped.

A promise that indices are in bounds is ignored.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from batchq.engines.base import Unsupported
from batchq.engines.fused.arithmetic import RULES, convert
from batchq.engines.fused.arrays import each
from batchq.engines.fused.ir import INT32, INT64, Builder, Vector
from batchq.engines.fused.memory import Table, Write

Indexed = Table | np.ndarray
Mode = lax.GatherScatterMode


class Window(NamedTuple):
    """A box within an array. Its flat `offset` is always in bounds, and `inside` says if it was asked to be."""

    offset: Vector
    inside: Vector | None
    cells: np.ndarray
    """The flat distance of each cell from `offset`."""
    candidates: np.ndarray
    """The values that `offset` can take."""

    @classmethod
    def at(cls, b: Builder, shape: Sequence[int], sizes: Sequence[int], starts: Sequence[Any]) -> "Window":
        """A start is a vector of any integer type, or an int."""
        offset, inside = b.constant(0, INT32), None
        cells, candidates = np.zeros((), int), np.zeros(1, int)
        for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
            last, stride = shape[axis] - size, math.prod(shape[axis + 1 :])
            cells = cells[..., None] + stride * np.arange(size)
            if isinstance(start, Vector):
                start = convert(b, start, INT64) if start.dtype.itemsize < 4 else start
                inside = b.both(inside, b.compare("ule", start, last))
                start = convert(b, RULES["min"](b, RULES["max"](b, start, 0), last), INT32)
                offset, options = b.op("add", offset, b.op("mul", start, stride)), np.arange(min(last + 1, 1024))
            else:
                inside = inside if 0 <= start <= last else b.constant(False, bool)
                options = np.array([min(max(start, 0), last)])
                offset = b.op("add", offset, int(options[0]) * stride) if options[0] else offset
            candidates = (candidates[:1024, None] + stride * options).ravel()  # whole for any array in registers
        return cls(offset, inside, cells, candidates)

    def read(self, b: Builder, array: Indexed) -> np.ndarray:
        flat = self.cells.ravel()
        if isinstance(array, Table):
            rows = np.split(flat, np.flatnonzero(np.diff(flat) != 1) + 1) if flat.size else []
            cells = [x for row in rows for x in array.read(b, self._moved(b, row[0]), row.size)]
            return np.array(cells, object).reshape(self.cells.shape)
        first, *others = self.candidates
        values = array.ravel()[first + self.cells.ravel()]
        for start in others:
            here = b.compare("eq", self.offset, start)
            values = each(functools.partial(b.select, here), array.ravel()[start + flat], values)
        return np.asarray(values).reshape(self.cells.shape)

    def write(self, b: Builder, array: Indexed, values: np.ndarray, mask: Vector | None) -> Indexed:
        flat, values = self.cells.ravel(), values.ravel()
        if isinstance(array, Table):
            return array.written(*(Write(self._moved(b, at), x, mask) for at, x in zip(flat, values, strict=True)))
        result = array.flatten()
        for start in self.candidates:
            here = b.both(b.compare("eq", self.offset, start), mask)
            result[start + flat] = each(functools.partial(b.select, here), values, result[start + flat])
        return result.reshape(array.shape)

    def _moved(self, b: Builder, cells: int) -> Vector:
        return b.op("add", self.offset, int(cells)) if cells else self.offset


def dynamic_slice(b: Builder, array: Indexed, *starts: np.ndarray, slice_sizes: tuple) -> np.ndarray:
    return Window.at(b, array.shape, slice_sizes, [start.item() for start in starts]).read(b, array)


def dynamic_update_slice(b: Builder, array: Indexed, update: np.ndarray, *starts: np.ndarray) -> Indexed:
    return Window.at(b, array.shape, update.shape, [start.item() for start in starts]).write(b, array, update, None)


def _starts(ndim: int, indices: np.ndarray, at: tuple, mapped: tuple, batched: tuple, batched_as: tuple) -> list[Any]:
    """Where the window of one row of `indices` starts, along each axis of the operand."""
    starts = dict(zip(mapped, indices[at].tolist(), strict=True))
    starts |= {axis: at[index_axis] for axis, index_axis in zip(batched, batched_as, strict=True)}
    return [starts.get(axis, 0) for axis in range(ndim)]


def gather(
    b: Builder,
    array: Indexed,
    indices: np.ndarray,
    dimension_numbers: Any,
    slice_sizes: tuple,
    mode: Mode,
    fill_value: Any,
) -> np.ndarray:
    offset_dims, collapsed, mapped, batched, batched_as = dimension_numbers
    kept = [size for axis, size in enumerate(slice_sizes) if axis not in (*collapsed, *batched)]
    result = np.empty((*indices.shape[:-1], *kept), object)
    for at in np.ndindex(indices.shape[:-1]):
        starts = _starts(len(array.shape), indices, at, mapped, batched, batched_as)
        window = Window.at(b, array.shape, slice_sizes, starts)
        values = window.read(b, array).reshape(kept)
        if mode == Mode.FILL_OR_DROP and (inside := window.inside):
            values = each(lambda x, inside=inside: b.select(inside, x, b.constant(fill_value, x.dtype)), values)
        result[*at, ...] = values
    return np.moveaxis(result, range(indices.ndim - 1, result.ndim), offset_dims)


def _scatter(combine: str | None) -> Callable:
    def rule(
        b: Builder,
        array: Indexed,
        indices: np.ndarray,
        updates: np.ndarray,
        dimension_numbers: Any,
        mode: Mode,
        update_jaxpr: Any,
    ) -> Indexed:
        if update_jaxpr is not None and not combine:
            raise Unsupported("a function applied to cells in place")
        window_dims, inserted, mapped, batched, batched_as = dimension_numbers
        kept = iter([updates.shape[axis] for axis in window_dims])
        sizes = [1 if axis in (*inserted, *batched) else next(kept) for axis in range(len(array.shape))]
        updates = np.moveaxis(updates, window_dims, range(indices.ndim - 1, updates.ndim))
        for at in np.ndindex(indices.shape[:-1]):
            window = Window.at(b, array.shape, sizes, _starts(len(sizes), indices, at, mapped, batched, batched_as))
            values = updates[*at, ...].reshape(sizes)
            if combine:
                values = each(functools.partial(RULES[combine], b), window.read(b, array), values)
            array = window.write(b, array, values, None if mode == Mode.CLIP else window.inside)
        return array

    return rule


INDEXING: dict[str, Callable[..., Indexed]] = {
    **{rule.__name__: rule for rule in (dynamic_slice, dynamic_update_slice, gather)},
    **{f"scatter{mark}{name}": _scatter(name) for name in ("add", "sub", "mul", "min", "max") for mark in "-_"},
    "scatter": _scatter(None),
}
"""`rule(builder, operand, *arrays, **parameters)`. The operand alone may be a table, and an index may be an int."""
