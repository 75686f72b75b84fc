"""Code that takes one run at a time, with plain numbers. It suits a loop whose length differs from run to run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from batchq.engines.fused.arrays import map_entries
from batchq.engines.fused.formulas import Entry, Formula
from batchq.engines.fused.ir import INT32, INT64, Builder, Vector
from batchq.engines.fused.lanes import Lane, LaneArray, each_lane
from batchq.engines.fused.large import before_broadcast, is_constant
from batchq.engines.fused.memory import Buffer, load_row
from batchq.engines.fused.pointers import address, load
from batchq.engines.fused.tables import Table, Value


def first_lanes(ir: Builder, runs: Vector) -> Vector:
    """For each lane, the first that has the same run."""
    numbers, firsts = LaneArray.of(ir, runs), LaneArray(ir, INT32)
    with ir.counting(ir.groups * ir.lanes) as lane:
        with ir.with_lanes(1):
            run = ir.extract(load(ir, numbers.address(lane), runs.dtype), 0)
        same = ir.bits(ir.compare("eq", runs, ir.splat(run, runs.dtype)))
        first = ir.pure(f"trunc i64 {ir.pure(f'call i64 @llvm.cttz(i64 {same}, i1 true)')} to i32")
        with ir.with_lanes(1):
            firsts.set(lane, ir.splat(first, INT32))
    return firsts.vector()


def can_be_taken(value: Value) -> bool:
    """Whether one run's part of it can be had without computing a large array."""
    if isinstance(value, Table):
        return all(isinstance(write, Entry) for write in value.writes)
    return not isinstance(value, Formula)


def run_by_run(
    ir: Builder,
    mask: Vector,
    firsts: Vector,
    constants: Sequence[Value],
    carry: Sequence[Value],
    change: Callable[[list[Value], list[Value]], Sequence[Value]],
) -> dict[int, np.ndarray]:
    """`carry = change(constants, carry)`, for each run where `mask` holds. Tables must be changed in place.

    Gives the parts that are in registers, by position. `firsts` is from `first_lanes`.
    """
    in_registers = {
        position: map_entries(lambda x: LaneArray.of(ir, x), part)
        for position, part in enumerate(carry)
        if isinstance(part, np.ndarray)
    }
    is_first = ir.compare("eq", firsts, ir.lane_numbers())

    with each_lane(ir, ir.op("and", mask, is_first)) as lane:
        of_this_run = Taker(ir, lane)
        arguments = list(map(of_this_run, constants)), list(map(of_this_run, carry))
        with ir.alone():
            after = change(*arguments)
        for position, arrays in in_registers.items():
            for array, x in zip(arrays.flat, np.asarray(after[position]).flat, strict=True):
                array.set(lane.number, x)

    with each_lane(ir, ir.op("and", mask, ir.op("xor", is_first, 1))) as lane:
        first = ir.extract(ir.cast("zext", lane.take(firsts), INT64), 0)
        for arrays in in_registers.values():
            for array in arrays.flat:
                array.set(lane.number, load(ir, array.address(first), array.dtype))
    return {position: map_entries(LaneArray.vector, arrays) for position, arrays in in_registers.items()}


class Taker:
    """Gives one lane's part of any value."""

    def __init__(self, ir: Builder, lane: Lane) -> None:
        self._ir, self._lane = ir, lane
        self._buffers: dict[Buffer, Buffer] = {}

    def __call__(self, value: Any) -> Value:
        if isinstance(value, Table):
            writes = [Entry(*(x and self._vector(x) for x in write)) for write in value.writes]  # type: ignore[arg-type]
            return replace(value, buffer=self._buffer(value.buffer), writes=tuple(writes), load_row=load_row)
        if is_constant(value):
            return np.asarray(value)
        return np.broadcast_to(map_entries(self._vector, before_broadcast(value)), value.shape)

    def _vector(self, x: Vector) -> Vector:
        taken = self._lane.take(x)
        if x.literal is None and (bounds := self._ir.bounds(x)):
            self._ir.note_bounds(taken, *bounds)
        return taken

    def _buffer(self, buffer: Buffer) -> Buffer:
        if buffer.starts is None:
            return buffer
        if buffer not in self._buffers:
            ir = self._ir
            start = ir.extract(ir.cast("zext", self._lane.take(buffer.starts), INT64), 0)
            self._buffers[buffer] = replace(
                buffer, pointer=address(ir, buffer.pointer, buffer.dtype, start), starts=None
            )
        return self._buffers[buffer]
