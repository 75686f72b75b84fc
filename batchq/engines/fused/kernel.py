"""A loop over a step as one LLVM function, `@advance`, and the layout of its arrays.

`@advance` takes the runs from `%first` on, one in each lane, through `%steps` steps. `@segments` calls it once for
each segment. Tables change in place. Every other leaf is read from row `%segment` of one array and written to that
row of another. So a caller can take a group of runs through many segments while their tables are in the cache, and
still see how each segment ended.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

from batchq.engines.base import Unsupported
from batchq.engines.fused.arrays import flat_indices, map_entries
from batchq.engines.fused.ir import Builder, Vector
from batchq.engines.fused.lowering import FEW_ENTRIES, MAX_VECTORS, Lowering
from batchq.engines.fused.tables import (
    PADDING,
    Buffer,
    NotInPlace,
    Table,
    Value,
    from_stored,
    prefetch_next_group,
    stored_type,
    to_stored,
)
from batchq.tracing import portable

_FUNCTIONS = """\
define internal void @advance({arguments}) #0 {{
{body}
ret void
}}

define internal void @segments({pointers}, i64 %runs, ptr %lengths, i64 %segments, i64 %first) alwaysinline nounwind {{
entry:
  br label %one_segment
one_segment:
  %segment = phi i64 [0, %entry], [%next_segment, %one_segment]
  %length = getelementptr i64, ptr %lengths, i64 %segment
  %steps = load i64, ptr %length
  call void @advance({arguments})
  %next_segment = add i64 %segment, 1
  %more = icmp slt i64 %next_segment, %segments
  br i1 %more, label %one_segment, label %done
done:
  ret void
}}
"""


class Target(NamedTuple):
    """What a kernel's code depends on, of the device that will run it."""

    lanes: int
    runs_last: bool = False
    """Whether a table is laid out (entry, run), as everything else is, and not (run, entry)."""
    flush: bool = False
    """Whether the code itself must flush subnormal floats to zero."""


class Slot(NamedTuple):
    """One leaf of a run, or of its inputs, as an argument of the kernel."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    is_table: bool
    runs_last: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def output_name(self) -> str:
        return f"{self.name}out"

    def layout(self, runs: int) -> tuple[int, int]:
        """The shape of the array that holds it for a block."""
        entries = self.size + PADDING if self.is_table else self.size
        return (entries, runs) if self.runs_last else (runs, entries)

    def view(self, array: np.ndarray) -> np.ndarray:
        """An array in that layout as a block's leaf: (run, *shape)."""
        rows = array.T if self.runs_last else array
        return rows[:, : self.size].reshape(len(rows), *self.shape)


@dataclass(frozen=True)
class Kernel:
    """A lowered loop. It is not yet machine code."""

    body: str
    lanes: int
    fixed: list[Slot]
    carried: list[Slot]
    shared: list[np.ndarray]

    @property
    def pointers(self) -> list[str]:
        """The first arguments. A carried slot has two, to read and to write, which for a table are the same."""
        names = [slot.name for slot in self.fixed]
        for slot in self.carried:
            names += [slot.name, slot.output_name]
        names += [f"%shared{index}" for index in range(len(self.shared))]
        return [f"ptr {name}" for name in names]

    @property
    def text(self) -> str:
        arguments = [*self.pointers, "i64 %runs", "i64 %first", "i64 %segment", "i64 %steps"]
        return _FUNCTIONS.format(body=self.body, pointers=", ".join(self.pointers), arguments=", ".join(arguments))


@dataclass(frozen=True)
class Loop:
    """A loop over one run's step, as jaxprs. Make one by `trace_loop`."""

    step: ClosedJaxpr
    draw: ClosedJaxpr
    condition: ClosedJaxpr | None
    fixed: list[jax.ShapeDtypeStruct]
    carry: list[jax.ShapeDtypeStruct]
    data: tuple[np.ndarray, ...]


def trace_loop(
    step: Callable, draw: Callable, condition: Callable | None, fixed: Any, carry: Any, data: tuple = ()
) -> Loop:
    """`carry = step(data, fixed, carry, words)` while `condition(fixed, carry)`, for one run.

    `draw(fixed, carry, ahead)` gives the words for this step, if `ahead` is 0, or for the next. `data` is arrays
    that all runs share. They are traced as arguments, as in the scan engine, so that both divide by one alike.
    """
    traced_draw, words = jax.make_jaxpr(draw, return_shape=True)(fixed, carry, np.int32(0))
    return Loop(
        step=jax.make_jaxpr(portable.explicit(step))(data, fixed, carry, words),
        draw=traced_draw,
        condition=jax.make_jaxpr(condition)(fixed, carry) if condition else None,
        fixed=jax.tree.leaves(fixed),
        carry=jax.tree.leaves(carry),
        data=data,
    )


def lower_loop(loop: Loop, target: Target) -> Kernel:
    """Every leaf of more than a few entries is tried as a table first, and in registers if that fails."""
    if any(leaf.size >= 2**31 - PADDING or not isinstance(leaf.dtype, np.dtype) for leaf in loop.carry):
        raise Unsupported("a table of 2^31 entries or more, or a key from jax.random")
    tables = {index for index, leaf in enumerate(loop.carry) if leaf.size > FEW_ENTRIES}
    while True:
        try:
            return _lower(loop, target, tables)
        except NotInPlace as error:
            if error.buffer.leaf is None or error.buffer.size > MAX_VECTORS:
                raise
            tables.remove(error.buffer.leaf)


def _lower(loop: Loop, target: Target, tables: set[int]) -> Kernel:
    fixed = [
        Slot(f"%fixed{index}", leaf.shape, leaf.dtype, is_table=False, runs_last=True)
        for index, leaf in enumerate(loop.fixed)
    ]
    carried = []
    for index, leaf in enumerate(loop.carry):
        is_table = index in tables
        runs_last = target.runs_last or not is_table
        carried.append(Slot(f"%carried{index}", leaf.shape, leaf.dtype, is_table, runs_last))

    ir = Builder(target.lanes, target.flush)
    lowering = Lowering(ir)
    inputs = [_load(ir, slot, segment="0") for slot in fixed]
    start = [
        _table(ir, slot, index) if slot.is_table else _load(ir, slot, "%segment") for index, slot in enumerate(carried)
    ]
    for slot, value in zip(carried, _emit_steps(lowering, loop, inputs, start), strict=True):
        if not isinstance(value, Table):
            _store(ir, slot, value)
    shared = [np.pad(entries, (0, PADDING)) for entries, _ in lowering.shared]
    return Kernel(ir.text(), target.lanes, fixed, carried, shared)


def _emit_steps(lowering: Lowering, loop: Loop, inputs: list[np.ndarray], start: list[Value]) -> list[Value]:
    """The loop over time. Its carry is the run's leaves, and then the random words for the coming step."""
    ir = lowering.ir

    def iteration(carry: list[Value], index: str) -> list[Value]:
        if ir.lanes > 1:
            _prefetch(ir, carry, index)
        start_of_step = ir.line_count
        leaves = lowering.call(loop.step, *loop.data, *inputs, *carry)
        end_of_step = ir.line_count
        # A step is one long chain of waits. The next step's random words are made in its gaps.
        with ir.isolated():
            words = lowering.call(loop.draw, *inputs, *carry[:-1], np.int32(1))
        ir.interleave(start_of_step, end_of_step)
        return leaves + words

    def condition(carry: list[Value]) -> Value:
        assert loop.condition
        return lowering.call(loop.condition, *inputs, *carry[:-1])[0]

    first_words = lowering.call(loop.draw, *inputs, *start, np.int32(0))
    return lowering.loop(start + first_words, iteration, "%steps", condition if loop.condition else None)[:-1]


def _prefetch(ir: Builder, carry: list[Value], index: str) -> None:
    for table in carry:
        if isinstance(table, Table):
            past_the_end = ir.pure("shl i64 %segment, 20")  # so that only the first segment fetches anything
            prefetch_next_group(ir, table.buffer, ir.pure(f"add i64 {index}, {past_the_end}"))


def _address(ir: Builder, slot: Slot, array: str, segment: str, entry: int) -> str:
    """Of `array[segment, entry, %first]`, with its alignment."""
    first_row = ir.pure(f"mul i64 {segment}, {slot.size}")
    row = ir.pure(f"add i64 {first_row}, {entry}")
    row_offset = ir.pure(f"mul i64 {row}, %runs")
    offset = ir.pure(f"add i64 {row_offset}, %first")
    pointer = ir.pure(f"getelementptr {stored_type(slot.dtype)}, ptr {array}, i64 {offset}")
    return f"ptr {pointer}, align {slot.dtype.itemsize}"


def _load(ir: Builder, slot: Slot, segment: str) -> np.ndarray:
    def load_entry(entry: int) -> Vector:
        address = _address(ir, slot, slot.name, segment, entry)
        loaded = ir.assign(f"load <{ir.lanes} x {stored_type(slot.dtype)}>, {address}")
        return from_stored(ir, loaded, slot.dtype)

    return map_entries(load_entry, flat_indices(slot.shape))


def _store(ir: Builder, slot: Slot, vectors: np.ndarray) -> None:
    for entry, vector in enumerate(vectors.flat):
        stored = to_stored(ir, vector)
        address = _address(ir, slot, slot.output_name, "%segment", entry)
        ir.emit(f"store {ir.typed(stored)}, {address}")


def _table(ir: Builder, slot: Slot, leaf: int) -> Table:
    run_stride = 1 if slot.runs_last else slot.size + PADDING
    entry_stride = "%runs" if slot.runs_last else None
    offset = ir.pure(f"mul i64 %first, {run_stride}")
    pointer = ir.pure(f"getelementptr {stored_type(slot.dtype)}, ptr {slot.name}, i64 {offset}")
    return Table(Buffer(pointer, slot.dtype, slot.size, run_stride, entry_stride, leaf), slot.shape)
