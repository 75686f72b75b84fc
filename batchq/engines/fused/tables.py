"""Arrays that stay in RAM from step to step.

A JAX array is immutable, and a buffer is not. So writes are held back, forwarded to later reads, and committed at
the end of each iteration of a loop. A value that describes the buffer before a commit is refused after it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeGuard

import numpy as np

from batchq.engines.base import Unsupported
from batchq.engines.fused.formulas import Entry, Fill, Formula, Write
from batchq.engines.fused.ir import INT32, Builder, Vector
from batchq.engines.fused.memory import Buffer, Index, load_at, load_row, store_entry


class NotInPlace(Unsupported):
    """A table is used in a way that needs a copy of it. A small one can live in registers instead."""

    def __init__(self, buffer: Buffer, use: str) -> None:
        super().__init__(f"{use}, on a table of {buffer.size:,} entries")
        self.buffer = buffer


@dataclass(frozen=True)
class Table:
    """What a buffer held at some version, with `writes` applied in order."""

    buffer: Buffer
    shape: tuple[int, ...]
    version: int = 0
    writes: tuple[Write, ...] = ()
    load_row: Callable[[Builder, Buffer, Vector, int], list[Vector]] = load_row
    """It may know of a row that is in registers already."""

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def read(self, ir: Builder, offset: Vector, count: int) -> list[Vector]:
        """For each run, `count` consecutive entries. They must lie within the table."""
        self._check_current()
        key = self.buffer, self.version, offset, count
        entries = ir.cached(key, lambda: self.load_row(ir, self.buffer, offset, count))
        for write in self.writes:
            if isinstance(write, Entry):  # one subtraction serves the whole row
                write = write._replace(offset=ir.op("sub", write.offset, offset))
                positions = [ir.constant(entry, INT32) for entry in range(count)]
            else:
                positions = [ir.op("add", offset, entry) for entry in range(count)]
            entries = [write.applied(ir, Index(at), entry) for at, entry in zip(positions, entries, strict=True)]
        return entries

    def reshape(self, shape: Sequence[int]) -> "Table":
        return replace(self, shape=tuple(shape))

    def part(self, ir: Builder, offset: Vector, shape: tuple[int, ...]) -> Formula:
        """Consecutive entries. They must lie within the table."""
        return self.formula(ir).part(ir, offset, shape)

    def formula(self, ir: Builder) -> Formula:
        def unwritten(index: Index) -> Vector:
            self._check_current()
            return load_at(ir, self.buffer, index)

        def make() -> Formula:
            before = Formula(self.shape, self.dtype, unwritten, is_changing=self.buffer.leaf is not None)
            return before.with_writes(ir, self.writes) if self.writes else before

        return ir.cached(self, make)

    def with_writes(self, ir: Builder, writes: Sequence[Write]) -> "Table":
        return replace(self, writes=(*self.writes, *writes))

    def where(self, ir: Builder, mask: Vector, other: "Table") -> "Table":
        """This table where `mask` holds, and elsewhere `other`, which has the same buffer."""
        self._check_current()
        other._check_current()
        common = []
        for ours, theirs in zip(self.writes, other.writes, strict=False):
            if ours != theirs:
                break
            common.append(ours)
        masked = []
        for table, is_chosen in ((self, mask), (other, ir.op("xor", mask, 1))):
            masked += _masked(ir, table.writes[len(common) :], is_chosen)
        return replace(self, writes=(*common, *masked))

    def rebased(self) -> "Table":
        """The same value, without the writes that `store_early` has stored since it was made."""
        stored = self.buffer.stored_early
        if stored and self.version + 1 == self.buffer.version and self.writes[: len(stored)] == stored:
            return replace(self, version=self.buffer.version, writes=self.writes[len(stored) :])
        return self

    def _check_current(self) -> None:
        if self.version != self.buffer.version:
            raise NotInPlace(self.buffer, "a read of values from before a loop that writes")


Value = Table | Formula | np.ndarray
"""What stands for a JAX array: a table, a formula, an array of vectors in registers, or an array of constants."""


def is_leaf(value: Value) -> TypeGuard[Table]:
    """Whether it is one of the run's own tables."""
    return isinstance(value, Table) and value.buffer.leaf is not None


def commit(ir: Builder, tables: Sequence[Table], active: Vector | None) -> None:
    """Store the writes, in the lanes that are active. Every other value of these buffers goes stale."""
    all_writes = []
    for table in tables:  # one table's new entries may be computed from another's old ones
        table._check_current()
        writes = _masked(ir, table.writes, active)
        all_writes.append([write.detached(ir) if isinstance(write, Fill) else write for write in writes])

    for table, writes in zip(tables, all_writes, strict=True):
        table._check_current()
        buffer = table.buffer
        for write in writes:
            if isinstance(write, Fill):
                write.store(ir, buffer)
            elif write.mask:
                in_padding = ir.constant(buffer.size, INT32)
                store_entry(ir, buffer, ir.select(write.mask, write.offset, in_padding), write.value)
            else:
                store_entry(ir, buffer, write.offset, write.value)
        buffer.version += 1
        buffer.stored_early = None


def store_early(ir: Builder, table: Table) -> Table:
    """Commit a table's writes in every lane, so that a loop need not look through them at each read."""
    table = table.rebased()
    if table.writes:
        commit(ir, [table], None)
        table.buffer.stored_early = table.writes
    return table.rebased()


def _masked(ir: Builder, writes: Sequence[Write], mask: Vector | None) -> list[Write]:
    return [write._replace(mask=ir.both(write.mask, mask)) for write in writes]
