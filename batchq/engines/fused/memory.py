"""Arrays that stay in memory, and the only code that makes an address from a computed index.

A JAX array is a value, and memory is not. So a write is only noted, and later reads see through the
notes. Memory changes once a turn of a loop, and any value that still describes the old contents is
refused from then on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from batchq.engines.base import Unsupported
from batchq.engines.fused.ir import BOOL, Builder, Vector, scalar_type

SPARE = 2
"""Cells after each table. A row is read in pieces that may overhang, and a dropped write lands here."""
_WIDE = 8  # lanes, from which the order of loads and stores is ours to fix


@dataclass(eq=False)
class Buffer:
    """The cell at `offset` of a lane's table is `lane * lane_stride + offset * cell_stride` past `pointer`."""

    pointer: str
    dtype: np.dtype
    size: int
    lane_stride: int = 0
    cell_stride: str | None = None
    """An i64, if it is not 1."""
    leaf: int | None = None
    """Which leaf of the run this is. None for data that all runs share, which is never written."""
    version: int = 0
    last_row: "LastRow | None" = None


class Write(NamedTuple):
    offset: Vector
    value: Vector
    mask: Vector | None


class NotInPlace(Unsupported):
    """A table is used in a way that needs a copy of it. A small one can live in registers instead."""

    def __init__(self, buffer: Buffer, use: str) -> None:
        super().__init__(f"{use}, on a table of {buffer.size:,} cells")
        self.buffer = buffer


@dataclass(frozen=True)
class Table:
    """What a buffer held at some version, with `writes` applied in order."""

    buffer: Buffer
    shape: tuple[int, ...]
    version: int = 0
    writes: tuple[Write, ...] = ()

    def _check_current(self) -> None:
        if self.version != self.buffer.version:
            raise NotInPlace(self.buffer, "a read of values from before a loop that writes")

    def read(self, b: Builder, offset: Vector, count: int) -> list[Vector]:
        """`count` consecutive cells. They must lie within the table."""
        self._check_current()
        cells = b.once((self.buffer, self.version, offset, count), lambda: _row(b, self.buffer, offset, count))
        for write in self.writes:
            ahead = b.op("sub", write.offset, offset)
            hits = [b.both(b.compare("eq", ahead, k), write.mask) for k in range(count)]
            cells = [b.select(hit, write.value, cell) for hit, cell in zip(hits, cells, strict=True)]
        return cells

    def written(self, *writes: Write) -> "Table":
        """Each offset must lie within the table, even where its mask is off."""
        return replace(self, writes=self.writes + writes)

    def merged(self, b: Builder, mask: Vector, other: "Table") -> "Table":
        """This table where `mask` holds, and `other` elsewhere."""
        self._check_current()
        other._check_current()
        if other.buffer is not self.buffer:
            raise NotInPlace(self.buffer, "a choice between two tables")
        shared = next((i for i, (x, y) in enumerate(zip(self.writes, other.writes, strict=False)) if x != y), None)
        shared = min(len(self.writes), len(other.writes)) if shared is None else shared
        sides = (self, mask), (other, b.op("xor", mask, 1))
        own = (w._replace(mask=b.both(w.mask, side)) for table, side in sides for w in table.writes[shared:])
        return replace(self, writes=(*self.writes[:shared], *own))

    def committed(self, b: Builder, active: Vector | None) -> "Table":
        """Carry out the writes, in the lanes that are active. Every other value of this buffer goes stale."""
        self._check_current()
        buffer = self.buffer
        for offset, value, mask in self.writes:
            if mask := b.both(mask, active):
                offset = b.select(mask, offset, b.constant(buffer.size, offset.dtype))
            bits = b.cast("bitcast", to_stored(b, value), f"i{buffer.dtype.itemsize}")
            for address, scalar in zip(_addresses(b, buffer, offset), _scalars(b, bits), strict=True):
                volatile = "volatile" if b.lanes >= _WIDE else ""
                b.do(f"store {volatile} {scalar_type(bits.dtype)} {scalar}, ptr {address}, align {bits.dtype.itemsize}")
        buffer.version += 1
        return Table(buffer, self.shape, buffer.version)


class LastRow:
    """Keeps the last row that a turn of a loop reads, since the next turn is likely to read it first.

    That is what acting and learning do. It saves a third of the loads, and the wait for the write between.
    """

    def __init__(self, b: Builder, buffer: Buffer) -> None:
        self.depth, self.version, buffer.last_row = b.depth, buffer.version, self
        self.carried: list[Vector] = []
        """An offset and its cells, as the turn before left them."""

    def read(self, b: Builder, buffer: Buffer, offset: Vector, count: int) -> list[Vector]:
        if not self.carried and buffer.version == self.version:
            self.carried = [Vector(b.fresh(), dtype) for dtype in (offset.dtype, *[buffer.dtype] * count)]
            self.offset, missed = offset, b.any(b.compare("ne", offset, self.carried[0]))
            return b.rarely(missed, lambda: _load(b, buffer, offset, count), otherwise=self.carried[1:])
        if count == len(self.carried) - 1:
            self.offset = offset
        return _load(b, buffer, offset, count)

    def ends(self, b: Builder, table: Table) -> list[tuple[Vector, Vector, Vector]]:
        """Each carried value, what it is before the first turn, and what it is after this one."""
        table.buffer.last_row = None
        if not self.carried:
            return []
        offset, *cells = self.carried
        before = [b.constant(-1, offset.dtype), *(Vector("zeroinitializer", cell.dtype) for cell in cells)]
        return list(zip(self.carried, before, [self.offset, *table.read(b, self.offset, len(cells))], strict=True))


def _row(b: Builder, buffer: Buffer, offset: Vector, count: int) -> list[Vector]:
    kept = buffer.last_row
    return kept.read(b, buffer, offset, count) if kept and kept.depth == b.depth else _load(b, buffer, offset, count)


def fetch_ahead(b: Builder, buffer: Buffer, turn: str) -> None:
    """Bring the next group's tables into the cache, a little in each turn. A prefetch cannot fault."""
    group = b.lanes * buffer.lane_stride * buffer.dtype.itemsize
    if 2**13 < group <= 2**19:  # the hardware copes with less, and more would push our own tables out
        done = b.let(f"call i64 @llvm.umin(i64 {b.let(f'mul i64 {turn}, 256')}, i64 {group})")
        start = b.let(f"getelementptr i8, ptr {buffer.pointer}, i64 {done}")
        for line in range(group, group + 256, 64):
            address = b.let(f"getelementptr i8, ptr {start}, i64 {line}")
            b.do(f"call void @llvm.prefetch(ptr {address}, i32 0, i32 2, i32 1)")


def stored_type(dtype: np.dtype) -> str:
    return "i8" if dtype == BOOL else scalar_type(dtype)


def to_stored(b: Builder, x: Vector) -> Vector:
    return b.cast("zext", x, np.uint8) if x.dtype == BOOL else x


def from_stored(b: Builder, name: str, dtype: np.dtype) -> Vector:
    return b.compare("ne", Vector(name, np.dtype(np.uint8)), 0) if dtype == BOOL else Vector(name, dtype)


def _scalars(b: Builder, x: Vector) -> Iterator[str]:
    """A vector's lanes, each fetched when it is wanted. One store and many loads beat as many extractions."""
    kind = scalar_type(x.dtype)
    if b.lanes < _WIDE:
        return (b.pure(f"extractelement {b.typed(x)}, i32 {lane}") for lane in range(b.lanes))

    def spilt() -> str:
        slot = b.scratch(b.type(x.dtype))
        b.do(f"store volatile {b.typed(x)}, ptr {slot}")
        return slot

    slot = b.once(("spilt", x), spilt)
    places = (b.pure(f"getelementptr {kind}, ptr {slot}, i32 {lane}") for lane in range(b.lanes))
    return (b.let(f"load volatile {kind}, ptr {place}") for place in places)


def _step(b: Builder, buffer: Buffer, pointer: str, cells: str | int) -> str:
    cells = b.pure(f"mul i64 {cells}, {buffer.cell_stride}") if buffer.cell_stride else cells
    return b.pure(f"getelementptr {stored_type(buffer.dtype)}, ptr {pointer}, i64 {cells}")


def _addresses(b: Builder, buffer: Buffer, offset: Vector) -> Iterator[str]:
    for lane, scalar in enumerate(_scalars(b, offset)):
        cell = _step(b, buffer, buffer.pointer, b.pure(f"zext i32 {scalar} to i64"))
        yield b.pure(f"getelementptr {stored_type(buffer.dtype)}, ptr {cell}, i64 {lane * buffer.lane_stride}")


def _load(b: Builder, buffer: Buffer, offset: Vector, count: int) -> list[Vector]:
    """Each lane loads its row two cells at a time, and shuffles turn those into one vector for each cell."""
    kind, width = stored_type(buffer.dtype), 1 if b.lanes == 1 or buffer.cell_stride or count == 1 else 2
    pieces = []
    for address in _addresses(b, buffer, offset):
        places = (_step(b, buffer, address, cell) for cell in range(0, count, width))
        pieces.append(
            [b.let(f"load <{width} x {kind}>, ptr {place}, align {buffer.dtype.itemsize}") for place in places]
        )
    cells = [cell for column in zip(*pieces, strict=True) for cell in _transposed(b, list(column), width, kind)]
    return [from_stored(b, cell, buffer.dtype) for cell in cells[:count]]


def _transposed(b: Builder, pieces: list[str], width: int, kind: str) -> list[str]:
    """From a piece of `width` cells for each lane, to a vector of lanes for each cell."""

    def shuffle(x: str, y: str, size: int, picks: Sequence[int]) -> str:
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        return b.pure(f"shufflevector <{size} x {kind}> {x}, <{size} x {kind}> {y}, <{len(picks)} x i32> <{mask}>")

    def joined(pieces: list[str], size: int) -> str:
        while len(pieces) > 1:
            pieces = [shuffle(x, y, size, range(2 * size)) for x, y in zip(pieces[::2], pieces[1::2], strict=True)]
            size *= 2
        return pieces[0]

    if width == 1:
        return [joined(pieces, 1)]
    # With even lanes in one vector and odd lanes in another, no cell has to cross a 128-bit boundary.
    even, odd, n = joined(pieces[::2], 2), joined(pieces[1::2], 2), b.lanes
    return [shuffle(even, odd, n, [lane - lane % 2 + cell + lane % 2 * n for lane in range(n)]) for cell in (0, 1)]
