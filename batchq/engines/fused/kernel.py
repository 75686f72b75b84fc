"""A loop over a step as one LLVM function, `@advance`, and where it expects its arrays.

It advances the runs from `%first` on, one to a lane, by `%steps` steps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from batchq.core import portable
from batchq.engines.base import Unsupported
from batchq.engines.fused.arrays import each
from batchq.engines.fused.ir import Builder, Vector
from batchq.engines.fused.lowering import FEW, MAX_VECTORS, Lowering
from batchq.engines.fused.memory import SPARE, Buffer, NotInPlace, Table, from_stored, stored_type, to_stored


class Target(NamedTuple):
    lanes: int
    runs_last: bool = False
    """Whether a table is laid out (cell, run), as everything else is, and not (run, cell)."""
    flush: bool = False


class Slot(NamedTuple):
    """One leaf of a run, or of its inputs."""

    shape: tuple[int, ...]
    dtype: np.dtype
    table: bool
    runs_last: bool

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def packed(self, leaf: Any) -> np.ndarray:
        """A block's leaf as the kernel wants it. A table that `unpacked` gave out is taken back as it is."""
        runs, cells = len(leaf), self.size + SPARE * self.table
        shape, base = (cells, runs) if self.runs_last else (runs, cells), getattr(leaf, "base", None)
        if self.table and isinstance(base, np.ndarray) and base.shape == shape and base.flags.owndata:
            return base
        array = np.zeros(shape, self.dtype)
        self.unpacked(array)[...] = leaf
        return array

    def unpacked(self, array: np.ndarray) -> np.ndarray:
        rows = array.T if self.runs_last else array
        return rows[:, : self.size].reshape(len(rows), *self.shape)


@dataclass(frozen=True)
class Kernel:
    """Its arguments are a pointer for each slot, then for each shared array, then `%runs`, `%first` and `%steps`."""

    text: str
    fixed: list[Slot]
    carried: list[Slot]
    shared: list[np.ndarray]

    @property
    def pointers(self) -> list[str]:
        return _pointers(len(self.fixed) + len(self.carried), len(self.shared))


def _pointers(slots: int, shared: int) -> list[str]:
    return [f"ptr %slot{i}" for i in range(slots)] + [f"ptr %shared{i}" for i in range(shared)]


class Loop:
    """`carry = step(fixed, carry)` while `going(fixed, carry)`, traced for one run. Both are pytrees of shapes."""

    def __init__(self, step: Callable, going: Callable | None, fixed: Any, carry: Any) -> None:
        self._step = jax.make_jaxpr(portable.explicit(step))(fixed, carry)
        self._going = going and jax.make_jaxpr(going)(fixed, carry)
        self._fixed, self._carry = jax.tree.leaves(fixed), jax.tree.leaves(carry)

    def kernel(self, target: Target) -> Kernel:
        """Every leaf of more than a few cells is tried as a table first."""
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
        lowering = Lowering(b)
        fixed = [Slot(x.shape, x.dtype, False, True) for x in self._fixed]
        carried = [
            Slot(x.shape, x.dtype, i in tables, target.runs_last or i not in tables) for i, x in enumerate(self._carry)
        ]
        if any(slot.size >= 2**31 - 8 or not isinstance(slot.dtype, np.dtype) for slot in carried):
            raise Unsupported("a table of 2^31 cells or more, or a key from jax.random")

        def pointer(index: int, slot: Slot, cell: int = 0) -> str:
            offset = b.pure(f"add i64 {b.pure(f'mul i64 %runs, {cell}')}, %first")
            offset = offset if slot.runs_last else b.pure(f"mul i64 %first, {slot.size + SPARE}")
            return b.pure(f"getelementptr {stored_type(slot.dtype)}, ptr %slot{index}, i64 {offset}")

        def load(index: int, slot: Slot) -> Any:
            if slot.table:
                strides: tuple = (1, "%runs") if slot.runs_last else (slot.size + SPARE, None)
                return Table(
                    Buffer(pointer(index, slot), slot.dtype, slot.size, *strides, index - len(fixed)), slot.shape
                )  # type: ignore[call-arg,misc]

            def one(cell: int) -> Vector:
                kind, align = f"<{b.lanes} x {stored_type(slot.dtype)}>", slot.dtype.itemsize
                return from_stored(
                    b, b.let(f"load {kind}, ptr {pointer(index, slot, cell)}, align {align}"), slot.dtype
                )

            return each(one, np.arange(slot.size).reshape(slot.shape))

        values = [load(index, slot) for index, slot in enumerate(fixed + carried)]
        given, going = values[: len(fixed)], self._going
        after = lowering.loop(
            values[len(fixed) :],
            lambda carry: lowering.call(self._step, *given, *carry),
            "%steps",
            (lambda carry: lowering.call(going, *given, *carry)[0]) if going else None,
        )
        for index, (slot, value) in enumerate(zip(carried, after, strict=True), start=len(fixed)):
            for cell, x in enumerate(() if slot.table else value.flat):
                b.do(f"store {b.typed(to_stored(b, x))}, ptr {pointer(index, slot, cell)}, align {slot.dtype.itemsize}")
        b.do("ret void")

        arguments = ", ".join([*_pointers(len(values), len(lowering.shared)), "i64 %runs", "i64 %first", "i64 %steps"])
        text = f"define internal void @advance({arguments}) #0 {{\n{b.text()}\n}}\n"
        return Kernel(text, fixed, carried, [np.pad(cells, (0, SPARE)) for cells, _ in lowering.shared])
