"""Rules for reading and writing at computed indices.

As in XLA, a read out of bounds is clamped, and a scatter out of bounds is dropped. A promise that indices are in
bounds is ignored.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jax import lax
from jax.extend.core import Jaxpr

from batchq.engines.base import Unsupported
from batchq.engines.fused.arithmetic import RULES, clamp, convert
from batchq.engines.fused.arrays import Ints, map_entries
from batchq.engines.fused.ir import INT32, INT64, Builder, Vector
from batchq.engines.fused.tables import PendingWrite, Table, Value

Mode = lax.GatherScatterMode
_MAX_CANDIDATES = 1024  # along an axis. Only an array in registers needs them, and none is so large


class Box(NamedTuple):
    """A rectangular part of an array, at a computed position."""

    offset: Vector
    """The flat index of its first entry, clamped so that all of it is in bounds."""
    in_bounds: Vector | None
    """Whether it was in bounds before the clamp. None if it always is."""
    distances: np.ndarray
    """The flat distance of each of its entries from `offset`."""
    candidates: np.ndarray
    """The values that `offset` can take. An array in registers is indexed by comparing with each."""

    @classmethod
    def at(cls, ir: Builder, shape: Sequence[int], sizes: Sequence[int], starts: Sequence[Vector | int]) -> "Box":
        offset = ir.constant(0, INT32)
        in_bounds = None
        distances = np.zeros((), int)
        candidates = np.zeros(1, int)
        for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
            last_start = shape[axis] - size
            stride = math.prod(shape[axis + 1 :])
            if isinstance(start, Vector):
                if start.dtype.itemsize < 4:
                    start = convert(ir, start, INT64)
                in_bounds = ir.both(in_bounds, ir.compare("ule", start, last_start))
                start = convert(ir, clamp(ir, 0, start, last_start), INT32)
                offset = ir.op("add", offset, ir.op("mul", start, stride))
                possible_starts = np.arange(min(last_start + 1, _MAX_CANDIDATES))
            else:
                if not 0 <= start <= last_start:
                    in_bounds = ir.constant(False, bool)
                start = int(min(max(start, 0), last_start))
                if start:
                    offset = ir.op("add", offset, start * stride)
                possible_starts = np.array([start])
            distances = distances[..., None] + stride * np.arange(size)
            candidates = (candidates[:_MAX_CANDIDATES, None] + stride * possible_starts).ravel()
        return cls(offset, in_bounds, distances, candidates)

    def read(self, ir: Builder, array: Value) -> np.ndarray:
        distances = self.distances.ravel()
        if isinstance(array, Table):
            entries = []
            for row in _consecutive(distances):
                entries += array.read(ir, self._offset_plus(ir, row[0]), row.size)
            return np.array(entries, object).reshape(self.distances.shape)

        first, *others = self.candidates
        values = array.ravel()[first + distances]
        for start in others:
            is_here = ir.compare("eq", self.offset, start)
            values = map_entries(functools.partial(ir.select, is_here), array.ravel()[start + distances], values)
        return values.reshape(self.distances.shape)

    def write(self, ir: Builder, array: Value, values: np.ndarray, mask: Vector | None) -> Value:
        distances, values = self.distances.ravel(), values.ravel()
        if isinstance(array, Table):
            writes = [
                PendingWrite(self._offset_plus(ir, distance), value, mask)
                for distance, value in zip(distances, values, strict=True)
            ]
            return array.with_writes(writes)

        result = array.flatten()
        for start in self.candidates:
            is_here = ir.both(ir.compare("eq", self.offset, start), mask)
            indices = start + distances
            result[indices] = map_entries(functools.partial(ir.select, is_here), values, result[indices])
        return result.reshape(array.shape)

    def _offset_plus(self, ir: Builder, distance: int) -> Vector:
        return ir.op("add", self.offset, int(distance)) if distance else self.offset


def _consecutive(numbers: np.ndarray) -> list[np.ndarray]:
    """Split wherever a number is not one more than the last."""
    return np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1) if numbers.size else []


def _dynamic_slice(ir: Builder, array: Value, *starts: np.ndarray, slice_sizes: Ints) -> np.ndarray:
    box = Box.at(ir, array.shape, slice_sizes, [start.item() for start in starts])
    return box.read(ir, array)


def _dynamic_update_slice(ir: Builder, array: Value, update: np.ndarray, *starts: np.ndarray) -> Value:
    box = Box.at(ir, array.shape, update.shape, [start.item() for start in starts])
    return box.write(ir, array, update, mask=None)


def _starts(
    array: Value,
    indices: np.ndarray,
    row: Ints,
    dimension_numbers: lax.GatherDimensionNumbers | lax.ScatterDimensionNumbers,
) -> list[Vector | int]:
    """Where the box of one row of `indices` starts, along each axis of the array."""
    _, _, indexed_axes, batch_axes, batch_axes_of_indices = dimension_numbers
    starts = dict(zip(indexed_axes, indices[row].tolist(), strict=True))
    for axis, axis_of_indices in zip(batch_axes, batch_axes_of_indices, strict=True):
        starts[axis] = row[axis_of_indices]
    return [starts.get(axis, 0) for axis in range(len(array.shape))]


def _gather(
    ir: Builder,
    array: Value,
    indices: np.ndarray,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Ints,
    mode: Mode,
    fill_value: float,
) -> np.ndarray:
    def filled(in_bounds: Vector, x: Vector) -> Vector:
        return ir.select(in_bounds, x, ir.constant(fill_value, x.dtype))

    dropped_axes = (*dimension_numbers.collapsed_slice_dims, *dimension_numbers.operand_batching_dims)
    kept_sizes = [size for axis, size in enumerate(slice_sizes) if axis not in dropped_axes]
    result = np.empty((*indices.shape[:-1], *kept_sizes), object)
    for row in np.ndindex(indices.shape[:-1]):
        box = Box.at(ir, array.shape, slice_sizes, _starts(array, indices, row, dimension_numbers))
        values = box.read(ir, array).reshape(kept_sizes)
        if mode == Mode.FILL_OR_DROP and box.in_bounds:
            values = map_entries(functools.partial(filled, box.in_bounds), values)
        result[*row, ...] = values
    return np.moveaxis(result, range(indices.ndim - 1, result.ndim), dimension_numbers.offset_dims)


def _scatter(combine: str | None) -> Callable[..., Value]:
    def rule(
        ir: Builder,
        array: Value,
        indices: np.ndarray,
        updates: np.ndarray,
        dimension_numbers: lax.ScatterDimensionNumbers,
        mode: Mode,
        update_jaxpr: Jaxpr | None,
    ) -> Value:
        if update_jaxpr is not None and not combine:
            raise Unsupported("a function applied to entries in place")
        box_axes = dimension_numbers.update_window_dims
        dropped_axes = (*dimension_numbers.inserted_window_dims, *dimension_numbers.operand_batching_dims)
        kept_sizes = iter([updates.shape[axis] for axis in box_axes])
        sizes = [1 if axis in dropped_axes else next(kept_sizes) for axis in range(len(array.shape))]
        updates = np.moveaxis(updates, box_axes, range(indices.ndim - 1, updates.ndim))
        for row in np.ndindex(indices.shape[:-1]):
            box = Box.at(ir, array.shape, sizes, _starts(array, indices, row, dimension_numbers))
            values = updates[*row, ...].reshape(sizes)
            if combine:
                values = map_entries(functools.partial(RULES[combine], ir), box.read(ir, array), values)
            array = box.write(ir, array, values, mask=None if mode == Mode.CLIP else box.in_bounds)
        return array

    return rule


INDEXING: dict[str, Callable[..., Value]] = {
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "scatter": _scatter(None),
    # JAX spells these with a hyphen or with an underscore.
    **{f"scatter{mark}{name}": _scatter(name) for name in ("add", "sub", "mul", "min", "max") for mark in "-_"},
}
"""`rule(builder, operand, *arrays, **parameters)`. Only the operand may be a table. An index may be an int."""
