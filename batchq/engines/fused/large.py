"""Rules for primitives on large arrays, and the constant arrays that all runs share."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchq.engines.base import Unsupported
from batchq.engines.fused import passes
from batchq.engines.fused.arithmetic import convert
from batchq.engines.fused.arrays import as_array, flat_indices, map_entries
from batchq.engines.fused.formulas import CHEAP, LARGE, Formula, mapped, new_scratch
from batchq.engines.fused.ir import INT32, Builder, Vector
from batchq.engines.fused.memory import PADDING, Buffer, Index, store_entry
from batchq.engines.fused.tables import Table, Value

MAX_REARRANGED = 2**23  # entries. It takes an array of as many numbers to say which goes where
_SLOW = ("div", "rem", "sqrt", "tanh")
_REDUCTIONS = {"sum": "add", "prod": "mul"}


def is_constant(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype != object


def is_uniform(value: Value) -> bool:
    """Whether it was broadcast from one entry."""
    return isinstance(value, np.ndarray) and value.size > 0 and (value.size == 1 or not any(value.strides))


def is_in_registers(value: Value) -> bool:
    """Whether it is an array of several vectors."""
    return isinstance(value, np.ndarray) and not is_constant(value) and not is_uniform(value)


def before_broadcast(array: np.ndarray) -> np.ndarray:
    """The array with a length of 1 along each axis that only repeats it."""
    slices = [slice(None) if stride else slice(1) for stride in array.strides]
    return np.asarray(array[*slices, ...])


class LargeArrays:
    def __init__(self, ir: Builder) -> None:
        self._ir = ir
        self.shared_arrays: list[np.ndarray] = []
        """What the code looks things up in. Each is at `%constant0`, `%constant1` and so on."""

    def shared(self, value: np.ndarray) -> Table:
        """A constant array as a table that all runs share."""
        if value.size >= 2**31 - PADDING:
            raise Unsupported("an array of 2^31 entries or more")
        entries = np.ascontiguousarray(value).reshape(-1)
        are_same = [_have_same_bits(x, entries) for x in self.shared_arrays]
        if not any(are_same):
            self.shared_arrays.append(entries)
        number = [*are_same, True].index(True)
        bounds = (int(entries.min()), int(entries.max())) if entries.dtype.kind in "iu" else None
        buffer = Buffer(f"%constant{number}", entries.dtype, value.size, bounds=bounds)
        buffer = self._ir.cached(buffer.pointer, lambda: buffer)
        return Table(buffer, value.shape)

    def formula(self, value: Value) -> Formula:
        """Any value as a formula."""
        ir = self._ir
        if isinstance(value, Formula):
            return value
        if isinstance(value, Table):
            return value.formula(ir)
        if is_uniform(value):
            entry = value.flat[0]
            return Formula.full(value.shape, ir.constant(entry, value.dtype) if is_constant(value) else entry)
        if is_constant(value):
            if value.dtype.kind == "i" and value.dtype.itemsize >= 4 and _counts_up(value) == 0:
                return Formula(value.shape, value.dtype, lambda index: convert(ir, index.positions, value.dtype))
            return self.shared(value).formula(ir)

        distinct = before_broadcast(value)
        buffer = new_scratch(ir, value.flat[0].dtype, distinct.size)
        for offset, entry in enumerate(distinct.flat):
            store_entry(ir, buffer, ir.constant(offset, INT32), entry)
        sources = np.broadcast_to(np.arange(distinct.size).reshape(distinct.shape), value.shape)
        return self.taken([Formula.of_buffer(ir, buffer, distinct.shape)], sources)

    def elementwise(
        self, name: str, rule: Callable[..., Vector], operands: Sequence[Value], shape: tuple[int, ...], dtype: np.dtype
    ) -> Value:
        ir = self._ir
        formulas = [self._broadcast(x, shape) for x in operands]
        return mapped(ir, functools.partial(rule, ir), formulas, dtype, cost=CHEAP if name in _SLOW else 1)

    def _broadcast(self, value: Value, shape: tuple[int, ...]) -> Formula:
        if isinstance(value, np.ndarray):
            return self.formula(np.broadcast_to(value, shape))
        if value.shape == shape:
            return self.formula(value)
        return self.rearranged(lambda x: np.broadcast_to(x, shape), [value])

    def rearranged(self, rule: Callable[..., Any], operands: Sequence[Value]) -> Any:
        """The rule is applied to the numbers of the operands' entries, which tells where each one goes."""
        ends = np.cumsum([x.size for x in operands])
        _check_rearranged(ends[-1])
        numbers = [np.arange(end - x.size, end).reshape(x.shape) for x, end in zip(operands, ends, strict=True)]
        formulas = [self.formula(x) for x in operands if x.size]
        sources = rule(*numbers)
        if isinstance(sources, list):
            return [self.taken(formulas, part) for part in sources]
        return self.taken(formulas, sources)

    def taken(self, operands: Sequence[Formula], sources: np.ndarray) -> Any:
        """The entries with these numbers, counting through one operand after another."""
        ir = self._ir
        if sources.size == 0:
            return np.empty(sources.shape, object)
        _check_rearranged(sources.size)
        operands = [x.cheap(ir, most=2) if 4 * sources.size >= x.size else x for x in operands]
        if len(operands) == 1 and (first := _counts_up(sources)) is not None:
            return operands[0].part(ir, ir.constant(first, INT32), sources.shape)
        source_of = self.shared(sources.astype(np.int32)).formula(ir)

        def compute(index: Index) -> Vector:
            source = source_of.at(ir, index)
            entry = operands[0].at(ir, index.moved_to(ir, source, operands[0].size))
            for operand, start in zip(operands[1:], itertools.accumulate(x.size for x in operands), strict=False):
                its_entry = operand.at(ir, index.moved_to(ir, ir.op("sub", source, start), operand.size))
                entry = ir.select(ir.compare("sge", source, start), its_entry, entry)
            return entry

        return Formula.of(operands, sources.shape, operands[0].dtype, compute, cost=4 * len(operands))

    def folded(self, name: str, value: Value, parameters: dict[str, Any], rule: Callable[..., np.ndarray]) -> Any:
        """A reduction or a running sum, or None if it is not one that a loop can do. `rule` is that for registers."""
        ir, x = self._ir, self.formula(value)
        if name.startswith("cum"):
            if name != "cumsum" or parameters["reverse"]:
                return None
            if x.shape[parameters["axis"]] == x.size and x.dtype.kind != "f":
                return passes.running_sum(ir, x)
            return passes.short_running_sums(ir, x) if parameters["axis"] == len(x.shape) - 1 else None

        axes = parameters["axes"]
        shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
        length = x.size // math.prod(shape)
        is_ordered = x.dtype.kind == "f" and name in ("reduce_sum", "reduce_prod")
        if length > LARGE and (math.prod(shape) > LARGE or is_ordered):
            return None

        def fold_row(row: Formula) -> Vector:
            if name.startswith("arg"):
                return passes.arg_extreme(ir, name.removeprefix("arg"), row, np.dtype(parameters["index_dtype"]))
            operation = name.removeprefix("reduce_")
            return passes.reduce(ir, _REDUCTIONS.get(operation, operation), row)

        if length == x.size:
            return as_array(fold_row(x)).reshape(shape)
        _check_rearranged(x.size)
        rows = np.moveaxis(flat_indices(x.shape), axes, range(-len(axes), 0)).reshape(-1, length)
        if length <= LARGE:
            return self._fold_short_rows(
                x, rows.reshape(*shape, length), functools.partial(rule, axes=(0,)), parameters
            )
        return map_entries(lambda number: fold_row(self.taken([x], rows[number])), flat_indices(shape))

    def _fold_short_rows(
        self, x: Formula, rows: np.ndarray, rule: Callable[..., np.ndarray], parameters: dict[str, Any]
    ) -> Formula:
        ir = self._ir
        length = rows.shape[-1]
        first_of = self.formula(rows[..., 0].astype(np.int32))
        distances = rows.reshape(-1, length)[0].tolist()

        def compute(index: Index) -> Vector:
            first = first_of.at(ir, index)
            row = [x.at(ir, index.moved_to(ir, ir.op("add", first, distance), x.size)) for distance in distances]
            folded: Vector = rule(ir, np.array(row, object)).item()
            return folded

        dtype = np.dtype(parameters.get("index_dtype", x.dtype))
        return Formula.of([x], rows.shape[:-1], dtype, compute, cost=4 * length * max(1, x.cost))


def _check_rearranged(size: int) -> None:
    if size > MAX_REARRANGED:
        raise Unsupported(f"a slice, a sum or a rearrangement of {size:,} entries")


def _have_same_bits(x: np.ndarray, y: np.ndarray) -> bool:
    return x.dtype == y.dtype and np.array_equal(x.view(np.uint8), y.view(np.uint8))


def _counts_up(numbers: np.ndarray) -> int | None:
    """The first number, if each is one more than the last."""
    flat = numbers.ravel()
    return int(flat[0]) if (np.diff(flat) == 1).all() else None
