"""A loop over a step as one LLVM function, `@advance`, and where it expects its arrays.

`@segments` calls it for each segment.
It advances the runs from `%first` on, one to a lane, by `%steps` steps. Tables change in place. Every other
leaf is read from row `%segment` of one array and written to that row of another, so that a caller can take a
group of runs through many segments while their tables are in the cache, and still see how each segment ended.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from batchq.engines.base import Unsupported
from batchq.engines.fused.arrays import each
from batchq.engines.fused.ir import Builder, Vector
from batchq.engines.fused.lowering import FEW, MAX_VECTORS, Lowering
from batchq.engines.fused.memory import (
    SPARE,
    Buffer,
    NotInPlace,
    Table,
    fetch_ahead,
    from_stored,
    stored_type,
    to_stored,
)
from batchq.tracing import portable

_LEGS = """
define internal void @segments({pointers}, i64 %runs, ptr %lengths, i64 %segments, i64 %first) alwaysinline nounwind {{
entry:
  br label %one_leg
one_leg:
  %segment = phi i64 [0, %entry], [%next_leg, %one_leg]
  %length = getelementptr i64, ptr %lengths, i64 %segment
  %steps = load i64, ptr %length
  call void @advance({arguments})
  %next_leg = add i64 %segment, 1
  %more = icmp slt i64 %next_leg, %segments
  br i1 %more, label %one_leg, label %done
done:
  ret void
}}
"""


class Target(NamedTuple):
    lanes: int
    runs_last: bool = False
    """Whether a table is laid out (cell, run), as everything else is, and not (run, cell)."""
    flush: bool = False


class Slot(NamedTuple):
    """One leaf of a run, or of its inputs."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    table: bool
    runs_last: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def layout(self, runs: int) -> tuple[int, int]:
        cells = self.size + SPARE * self.table
        return (cells, runs) if self.runs_last else (runs, cells)

    def view(self, array: Any) -> Any:
        """An array in that layout as a block's leaf: (run, *shape)."""
        rows = array.T if self.runs_last else array
        return rows[:, : self.size].reshape(len(rows), *self.shape)


@dataclass(frozen=True)
class Kernel:
    body: str
    fixed: list[Slot]
    carried: list[Slot]
    shared: list[np.ndarray]

    @property
    def pointers(self) -> list[str]:
        """The first arguments. A carried slot has two, to read and to write, which for a table are the same."""
        names = [slot.name for slot in self.fixed] + [slot.name + end for slot in self.carried for end in ("", "out")]
        return [f"ptr {name}" for name in (*names, *(f"%shared{i}" for i in range(len(self.shared))))]

    @property
    def arguments(self) -> str:
        return ", ".join([*self.pointers, "i64 %runs", "i64 %first", "i64 %segment", "i64 %steps"])

    @property
    def text(self) -> str:
        segments = _LEGS.format(pointers=", ".join(self.pointers), arguments=self.arguments)
        return f"define internal void @advance({self.arguments}) #0 {{\n{self.body}\nret void\n}}\n" + segments


class Loop:
    """`carry = step(data, fixed, carry, words)` while `going(fixed, carry)`, traced for one run.

    `draw(fixed, carry, ahead)` gives the words for this step, if `ahead` is 0, or for the next. `data` is arrays
    that all runs share. They are traced as arguments, as in the scan engine, so that both divide by one alike.
    """

    def __init__(
        self, step: Callable, draw: Callable, going: Callable | None, fixed: Any, carry: Any, data: tuple = ()
    ) -> None:
        self._draw, words = jax.make_jaxpr(draw, return_shape=True)(fixed, carry, np.int32(0))
        self._step = jax.make_jaxpr(portable.explicit(step))(data, fixed, carry, words)
        self._data = data
        self._going = going and jax.make_jaxpr(going)(fixed, carry)
        self._fixed, self._carry = jax.tree.leaves(fixed), jax.tree.leaves(carry)

    def kernel(self, target: Target) -> Kernel:
        """Every leaf of more than a few cells is tried as a table first."""
        if any(leaf.size >= 2**31 - SPARE or not isinstance(leaf.dtype, np.dtype) for leaf in self._carry):
            raise Unsupported("a table of 2^31 cells or more, or a key from jax.random")
        tables = {index for index, leaf in enumerate(self._carry) if leaf.size > FEW}
        while True:
            try:
                return self._lower(target, tables)
            except NotInPlace as error:
                if error.buffer.leaf is None or error.buffer.size > MAX_VECTORS:
                    raise
                tables.remove(error.buffer.leaf)

    def _lower(self, target: Target, tables: set[int]) -> Kernel:
        b = Builder(target.lanes, target.flush)
        lowering, going = Lowering(b), self._going
        fixed = [Slot(f"%fixed{i}", x.shape, x.dtype, False, True) for i, x in enumerate(self._fixed)]
        carried = [
            Slot(f"%carried{i}", x.shape, x.dtype, i in tables, target.runs_last or i not in tables)
            for i, x in enumerate(self._carry)
        ]
        given = [_load(b, slot, "0") for slot in fixed]
        start = [_table(b, slot, i) if slot.table else _load(b, slot, "%segment") for i, slot in enumerate(carried)]

        def turn(carry: list[Any], number: str) -> list[Any]:
            for table in carry:
                if isinstance(table, Table) and target.lanes > 1:
                    fetch_ahead(
                        b, table.buffer, b.pure(f"add i64 {number}, {b.pure('shl i64 %segment, 20')}")
                    )  # in segment 0
            # A step is one long chain of waits. The next step's random words are made in its gaps.
            first = b.size
            after, middle = lowering.call(self._step, *self._data, *given, *carry), b.size
            with b.alone():
                words = lowering.call(self._draw, *given, *carry[:-1], np.int32(1))
            b.spread(first, middle)
            return after + words

        *after, _ = lowering.loop(
            start + lowering.call(self._draw, *given, *start, np.int32(0)),
            turn,
            "%steps",
            (lambda carry: lowering.call(going, *given, *carry[:-1])[0]) if going else None,
        )
        for slot, value in zip(carried, after, strict=True):
            for cell, x in enumerate(() if slot.table else value.flat):
                b.do(f"store {b.typed(to_stored(b, x))}, {_address(b, slot, slot.name + 'out', '%segment', cell)}")
        return Kernel(b.text(), fixed, carried, [np.pad(cells, (0, SPARE)) for cells, _ in lowering.shared])


def _address(b: Builder, slot: Slot, array: str, segment: str, cell: int) -> str:
    row = b.pure(f"add i64 {b.pure(f'mul i64 {segment}, {slot.size}')}, {cell}")
    offset = b.pure(f"add i64 {b.pure(f'mul i64 {row}, %runs')}, %first")
    pointer = b.pure(f"getelementptr {stored_type(slot.dtype)}, ptr {array}, i64 {offset}")
    return f"ptr {pointer}, align {slot.dtype.itemsize}"


def _load(b: Builder, slot: Slot, segment: str) -> np.ndarray:
    def one(cell: int) -> Vector:
        loaded = b.let(f"load <{b.lanes} x {stored_type(slot.dtype)}>, {_address(b, slot, slot.name, segment, cell)}")
        return from_stored(b, loaded, slot.dtype)

    return each(one, np.arange(slot.size).reshape(slot.shape))


def _table(b: Builder, slot: Slot, leaf: int) -> Table:
    run_stride, cell_stride = (1, "%runs") if slot.runs_last else (slot.size + SPARE, None)
    offset = b.pure(f"mul i64 %first, {run_stride}")
    pointer = b.pure(f"getelementptr {stored_type(slot.dtype)}, ptr {slot.name}, i64 {offset}")
    return Table(Buffer(pointer, slot.dtype, slot.size, run_stride, cell_stride, leaf), slot.shape)
