"""Keeping a row of a table in registers from one step to the next."""

from collections.abc import Sequence

from batchq.engines.fused.ir import Builder, Place, Variable, Vector
from batchq.engines.fused.memory import Buffer, load_row
from batchq.engines.fused.simplify import Simplifier
from batchq.engines.fused.tables import Table


class RowCache:
    """The last row that a step reads is, as a rule, the first that the next step reads.

    That is what learning and acting do. Keeping it saves half of the loads, and the wait for the store in between.
    It is kept if the first row's offset is computed from the carry alone, since then a step can tell what it will be.

    Each `carry` is all the vectors that the loop has in registers.
    """

    def __init__(self, ir: Simplifier, buffer: Buffer, before_loop: Place, first_carry: Sequence[Vector]) -> None:
        self._ir, self._buffer = ir, buffer
        self._before_loop, self._first_carry = before_loop, first_carry
        self._row: list[Variable] = []

    def begin_step(self, carry: Sequence[Vector]) -> None:
        self._carry_names = [x.name for x in carry]
        self._depth, self._version = self._ir.depth, self._buffer.version

    def load_row(self, ir: Builder, buffer: Buffer, offset: Vector, count: int) -> list[Vector]:
        """In place of `memory.load_row`."""
        always_runs = ir.depth == self._depth
        is_first = always_runs and not self._row and buffer.version == self._version
        if is_first and self._ir.sources(offset) <= set(self._carry_names):
            self._first_offset = self._last_offset = offset
            with ir.at(self._before_loop):
                row = load_row(ir, buffer, self._offset_for(self._first_carry), count)
                self._row = [Variable.of(ir, entry) for entry in row]
            return [entry.get() for entry in self._row]
        if always_runs and count == len(self._row):
            self._last_offset = offset
        return load_row(ir, buffer, offset, count)

    def keep_last_row(self, table: Table) -> None:
        """Before the commit of the table that the step ends with."""
        if self._row:
            self._set(table.read(self._ir, self._last_offset, len(self._row)))

    def end_step(self, next_carry: Sequence[Vector]) -> None:
        """After the commit. If the next step begins elsewhere, as after an episode, its row is loaded."""
        if self._row:
            ir, offset = self._ir, self._offset_for(next_carry)
            with ir.when(ir.any_lane(ir.compare("ne", offset, self._last_offset)), unlikely=True):
                self._set(load_row(ir, self._buffer, offset, len(self._row)))

    def _offset_for(self, carry: Sequence[Vector]) -> Vector:
        return self._ir.repeated(self._first_offset, dict(zip(self._carry_names, carry, strict=True)))

    def _set(self, row: Sequence[Vector]) -> None:
        for variable, entry in zip(self._row, row, strict=True):
            variable.set(entry)
