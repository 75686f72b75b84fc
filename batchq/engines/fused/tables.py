"""Arrays that stay in RAM, and the only code that makes an address from a computed index.

A JAX array is immutable, and a buffer is not. So stores are buffered, forwarded to later loads, and committed at
the end of each iteration of a loop. A value that describes the buffer before a commit is refused after it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from batchq.engines.base import Unsupported
from batchq.engines.fused.ir import BOOL, Builder, Vector, scalar_type

PADDING = 2
"""Entries after each table. A row is loaded in pieces that may overhang, and a dropped write lands here."""
_MANY_LANES = 8  # from here on, loads and stores are volatile, so that LLVM keeps them in our order
_CACHE_LINE = 64  # bytes
_PREFETCH = 256  # bytes in each iteration


@dataclass(eq=False)
class Buffer:
    """Entry `offset` of a lane's table is `lane * lane_stride + offset * entry_stride` past `pointer`."""

    pointer: str
    dtype: np.dtype
    size: int
    lane_stride: int = 0
    entry_stride: str | None = None
    """An i64, if it is not 1."""
    leaf: int | None = None
    """Which leaf of the run this is. None for data that all runs share, which is never written."""
    version: int = 0
    """How many commits it has had."""
    row_cache: "RowCache | None" = None


class PendingWrite(NamedTuple):
    offset: Vector
    value: Vector
    mask: Vector | None


class LoopVariable(NamedTuple):
    """A vector that a loop carries from one iteration to the next."""

    current: Vector
    initial: Vector
    following: Vector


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
    writes: tuple[PendingWrite, ...] = ()

    def read(self, ir: Builder, offset: Vector, count: int) -> list[Vector]:
        """`count` consecutive entries. They must lie within the table."""
        self._check_current()
        key = self.buffer, self.version, offset, count
        entries = ir.cached(key, lambda: _read_row(ir, self.buffer, offset, count))
        for write in self.writes:
            distance = ir.op("sub", write.offset, offset)
            hits = [ir.both(ir.compare("eq", distance, index), write.mask) for index in range(count)]
            entries = [ir.select(hit, write.value, entry) for hit, entry in zip(hits, entries, strict=True)]
        return entries

    def with_writes(self, writes: Sequence[PendingWrite]) -> "Table":
        """Each offset must lie within the table, even where its mask is off."""
        return replace(self, writes=(*self.writes, *writes))

    def where(self, ir: Builder, mask: Vector, other: "Table") -> "Table":
        """This table where `mask` holds, and `other` elsewhere."""
        self._check_current()
        other._check_current()
        if other.buffer is not self.buffer:
            raise NotInPlace(self.buffer, "a choice between two tables")

        common = []
        for ours, theirs in zip(self.writes, other.writes, strict=False):
            if ours != theirs:
                break
            common.append(ours)
        masked = []
        for table, is_chosen in ((self, mask), (other, ir.op("xor", mask, 1))):
            for write in table.writes[len(common) :]:
                masked.append(write._replace(mask=ir.both(write.mask, is_chosen)))
        return replace(self, writes=(*common, *masked))

    def commit(self, ir: Builder, active: Vector | None) -> "Table":
        """Store the pending writes, in the lanes that are active. Every other value of this buffer goes stale."""
        self._check_current()
        buffer = self.buffer
        for offset, value, mask in self.writes:
            is_kept = ir.both(mask, active)
            if is_kept:
                offset = ir.select(is_kept, offset, ir.constant(buffer.size, offset.dtype))
            _store(ir, buffer, offset, value)
        buffer.version += 1
        return Table(buffer, self.shape, buffer.version)

    def _check_current(self) -> None:
        if self.version != self.buffer.version:
            raise NotInPlace(self.buffer, "a read of values from before a loop that writes")


Value = Table | np.ndarray
"""What stands for a JAX array: a table, an array of vectors in registers, or an array of constants."""


class RowCache:
    """Keeps the last row that an iteration of a loop reads, since the next is likely to read it first.

    That is what acting and learning do. It saves a third of the loads, and the wait for the store between.
    """

    def __init__(self, depth: int, version: int) -> None:
        self.depth = depth
        """Of the loop's body. A read in a deeper scope may not run, and so passes the cache by."""
        self._version = version
        self._carried: list[Vector] = []
        """An offset and the entries there, as the previous iteration left them."""

    def read(self, ir: Builder, buffer: Buffer, offset: Vector, count: int) -> list[Vector]:
        is_first_read = not self._carried and buffer.version == self._version
        if is_first_read:
            cached_offset = Vector(ir.new_name(), offset.dtype)
            cached_row = [Vector(ir.new_name(), buffer.dtype) for _ in range(count)]
            self._carried = [cached_offset, *cached_row]
            self._last_offset = offset
            is_miss = ir.any_lane(ir.compare("ne", offset, cached_offset))
            return ir.if_unlikely(is_miss, lambda: _load(ir, buffer, offset, count), otherwise=cached_row)
        if count == len(self._carried) - 1:
            self._last_offset = offset
        return _load(ir, buffer, offset, count)

    def loop_variables(self, ir: Builder, table: Table) -> list[LoopVariable]:
        """What the loop must carry, given the table at the end of an iteration."""
        if not self._carried:
            return []
        offset, *row = self._carried
        initial = [ir.constant(-1, offset.dtype), *(Vector("zeroinitializer", entry.dtype) for entry in row)]
        following = [self._last_offset, *table.read(ir, self._last_offset, len(row))]
        return list(map(LoopVariable, self._carried, initial, following))


def prefetch_next_group(ir: Builder, buffer: Buffer, iteration: str) -> None:
    """Bring the tables of the next group of lanes into the cache, a little at a time. This cannot fault."""
    group_bytes = ir.lanes * buffer.lane_stride * buffer.dtype.itemsize
    if not 2**13 < group_bytes <= 2**19:  # the hardware copes with less, and more would evict our own tables
        return
    fetched = ir.assign(f"mul i64 {iteration}, {_PREFETCH}")
    fetched = ir.assign(f"call i64 @llvm.umin(i64 {fetched}, i64 {group_bytes})")
    start = ir.assign(f"getelementptr i8, ptr {buffer.pointer}, i64 {fetched}")
    for distance in range(group_bytes, group_bytes + _PREFETCH, _CACHE_LINE):
        address = ir.assign(f"getelementptr i8, ptr {start}, i64 {distance}")
        ir.emit(f"call void @llvm.prefetch(ptr {address}, i32 0, i32 2, i32 1)")


def stored_type(dtype: np.dtype) -> str:
    """A bool is stored as a byte."""
    return "i8" if dtype == BOOL else scalar_type(dtype)


def to_stored(ir: Builder, x: Vector) -> Vector:
    return ir.cast("zext", x, np.uint8) if x.dtype == BOOL else x


def from_stored(ir: Builder, name: str, dtype: np.dtype) -> Vector:
    if dtype == BOOL:
        return ir.compare("ne", Vector(name, np.dtype(np.uint8)), 0)
    return Vector(name, dtype)


def _scalars(ir: Builder, x: Vector) -> Iterator[str]:
    """A vector's lanes. The code that fetches each is emitted only when it is wanted."""
    if ir.lanes < _MANY_LANES:
        return (ir.pure(f"extractelement {ir.typed(x)}, i32 {lane}") for lane in range(ir.lanes))

    def spill() -> str:  # one store and many loads beat as many extractions
        pointer = ir.alloca(ir.type(x.dtype))
        ir.emit(f"store volatile {ir.typed(x)}, ptr {pointer}")
        return pointer

    kind = scalar_type(x.dtype)
    spilled = ir.cached(("spilled", x), spill)
    addresses = (ir.pure(f"getelementptr {kind}, ptr {spilled}, i32 {lane}") for lane in range(ir.lanes))
    return (ir.assign(f"load volatile {kind}, ptr {address}") for address in addresses)


def _entry_address(ir: Builder, buffer: Buffer, pointer: str, offset: str | int) -> str:
    if buffer.entry_stride:
        offset = ir.pure(f"mul i64 {offset}, {buffer.entry_stride}")
    return ir.pure(f"getelementptr {stored_type(buffer.dtype)}, ptr {pointer}, i64 {offset}")


def _lane_addresses(ir: Builder, buffer: Buffer, offset: Vector) -> Iterator[str]:
    kind = stored_type(buffer.dtype)
    for lane, scalar in enumerate(_scalars(ir, offset)):
        in_first_lane = _entry_address(ir, buffer, buffer.pointer, ir.pure(f"zext i32 {scalar} to i64"))
        yield ir.pure(f"getelementptr {kind}, ptr {in_first_lane}, i64 {lane * buffer.lane_stride}")


def _store(ir: Builder, buffer: Buffer, offset: Vector, value: Vector) -> None:
    size = buffer.dtype.itemsize
    bits = ir.cast("bitcast", to_stored(ir, value), f"i{size}")
    volatile = "volatile" if ir.lanes >= _MANY_LANES else ""
    for address, scalar in zip(_lane_addresses(ir, buffer, offset), _scalars(ir, bits), strict=True):
        ir.emit(f"store {volatile} {scalar_type(bits.dtype)} {scalar}, ptr {address}, align {size}")


def _read_row(ir: Builder, buffer: Buffer, offset: Vector, count: int) -> list[Vector]:
    cache = buffer.row_cache
    if cache and cache.depth == ir.depth:
        return cache.read(ir, buffer, offset, count)
    return _load(ir, buffer, offset, count)


def _load(ir: Builder, buffer: Buffer, offset: Vector, count: int) -> list[Vector]:
    """Each lane loads its row two entries at a time, and shuffles make those one vector for each entry."""
    kind = stored_type(buffer.dtype)
    width = 1 if ir.lanes == 1 or buffer.entry_stride or count == 1 else 2

    def load_piece(row_address: str, start: int) -> str:
        address = _entry_address(ir, buffer, row_address, start)
        return ir.assign(f"load <{width} x {kind}>, ptr {address}, align {buffer.dtype.itemsize}")

    rows = []
    for row_address in _lane_addresses(ir, buffer, offset):
        rows.append([load_piece(row_address, start) for start in range(0, count, width)])
    entries = []
    for pieces in zip(*rows, strict=True):
        entries += _transpose(ir, pieces, width, kind)
    return [from_stored(ir, entry, buffer.dtype) for entry in entries[:count]]


def _transpose(ir: Builder, pieces: Sequence[str], width: int, kind: str) -> list[str]:
    """From a piece of `width` entries for each lane, to a vector of lanes for each entry."""

    def shuffle(x: str, y: str, size: int, picks: Sequence[int]) -> str:
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        vector = f"<{size} x {kind}>"
        return ir.pure(f"shufflevector {vector} {x}, {vector} {y}, <{len(picks)} x i32> <{mask}>")

    def concatenate(parts: Sequence[str], size: int) -> str:
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [shuffle(x, y, size, range(2 * size)) for x, y in pairs]
            size *= 2
        return parts[0]

    if width == 1:
        return [concatenate(pieces, 1)]
    # With even lanes in one vector and odd lanes in another, no entry has to cross a 128-bit boundary.
    even, odd = concatenate(pieces[::2], 2), concatenate(pieces[1::2], 2)
    first_picks = [ir.lanes + lane - 1 if lane % 2 else lane for lane in range(ir.lanes)]
    second_picks = [pick + 1 for pick in first_picks]
    return [shuffle(even, odd, ir.lanes, picks) for picks in (first_picks, second_picks)]
