"""Code that takes the runs of a vector one at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from batchq.engines.fused.ir import Builder, Place, Vector
from batchq.engines.fused.pointers import address, group_address, load, store, stored_type


class LaneArray:
    """An array on the stack, with an entry for each lane of each group."""

    def __init__(self, ir: Builder, dtype: np.dtype) -> None:
        self._ir, self.dtype = ir, dtype
        self._pointer = ir.alloca(f"<{ir.groups * ir.lanes} x {stored_type(dtype)}>")

    @classmethod
    def of(cls, ir: Builder, x: Vector) -> "LaneArray":
        array = cls(ir, x.dtype)
        store(ir, group_address(ir, array._pointer, x.dtype), x)
        return array

    def address(self, lane: str) -> str:
        return address(self._ir, self._pointer, self.dtype, lane)

    def set(self, lane: str, x: Vector) -> None:
        """From a vector of one place."""
        store(self._ir, self.address(lane), x)

    def vector(self) -> Vector:
        return load(self._ir, group_address(self._ir, self._pointer, self.dtype), self.dtype)


class Lane:
    """The lane that a loop has come to. Inside the loop, vectors have another length and belong to that lane's run."""

    def __init__(self, ir: Builder, number: str, before_loop: Place, top_of_loop: Place) -> None:
        self._ir, self.number = ir, number
        self._before_loop, self._top_of_loop = before_loop, top_of_loop
        self._taken: dict[Vector, Vector] = {}

    def take(self, x: Vector) -> Vector:
        """This lane's value of a vector from outside the loop, in all places of a vector for inside it."""
        ir = self._ir
        if x.literal is not None:
            return x
        if x not in self._taken:
            with ir.at(self._before_loop):
                array = LaneArray.of(ir, x)
            with ir.at(self._top_of_loop):
                with ir.with_lanes(1):
                    scalar = ir.extract(load(ir, array.address(self.number), x.dtype), 0)
                self._taken[x] = ir.splat(scalar, x.dtype)
        return self._taken[x]

    def scalar(self, x: Vector) -> str:
        """This lane's value of a vector from outside the loop."""
        return self._ir.extract(self.take(x), 0)

    def give(self, x: Vector) -> Callable[[], Vector]:
        """Keep the first place of `x` as this lane's result. Call what is returned after the loop, for all results."""
        ir = self._ir
        with ir.at(self._before_loop):
            array = LaneArray(ir, x.dtype)
        scalar = ir.extract(x, 0)
        with ir.with_lanes(1):
            array.set(self.number, ir.splat(scalar, x.dtype))
        return array.vector


@contextmanager
def each_lane(ir: Builder, mask: Vector | None = None, width: int = 1) -> Iterator[Lane]:
    """Code that runs once for each lane, or for each where `mask` holds, with vectors of `width` places."""
    before_loop = ir.place()
    lane_numbers = ir.counting(ir.groups * ir.lanes) if mask is None else _set_bits(ir, ir.bits(mask))
    with lane_numbers as number, ir.with_lanes(width):
        yield Lane(ir, number, before_loop, ir.place())


@contextmanager
def _set_bits(ir: Builder, bits: str) -> Iterator[str]:
    """Code that repeats for the position of each bit that is set in an i64."""
    remaining = ir.alloca("i64")
    ir.emit(f"store i64 {bits}, ptr {remaining}")
    with ir.loop() as go_on_if:
        bits = ir.assign(f"load i64, ptr {remaining}")
        go_on_if(ir.pure(f"icmp ne i64 {bits}, 0"))
        without_lowest = ir.pure(f"and i64 {bits}, {ir.pure(f'sub i64 {bits}, 1')}")
        ir.emit(f"store i64 {without_lowest}, ptr {remaining}")
        yield ir.pure(f"call i64 @llvm.cttz(i64 {bits}, i1 true)")
