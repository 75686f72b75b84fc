"""Computing the random words, and what is made of them alone, for many steps at once and once for each seed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchq.engines.fused.arrays import flat_indices, map_entries
from batchq.engines.fused.ir import BOOL, GROUP, INT32, Builder, Vector
from batchq.engines.fused.pointers import address, group_address, load, store

_MOST_STEPS = 256  # that are drawn at once
_BUFFER_BYTES = 2**14  # that they may take, unless one vector of each needs more


class DrawsAhead:
    """For lanes in lockstep. Each seed is in `sharing` of them, and the seeds repeat along the lanes.

    So the lanes have room for `sharing` steps of each seed. A stretch of steps is drawn into a buffer, and each step
    then repeats its few entries to fill a vector.
    """

    def __init__(self, ir: Builder, sharing: int, avals: Sequence[Any]) -> None:
        """`avals` are the shapes and dtypes of what a step is handed."""
        self._ir, self._sharing = ir, sharing
        self._seeds = ir.groups * ir.lanes // sharing
        bytes_a_step = self._seeds * sum(aval.size * _in_buffer(aval.dtype).itemsize for aval in avals)
        self._capacity = max(1, min(_MOST_STEPS, _BUFFER_BYTES // max(1, bytes_a_step)) // sharing) * sharing
        self._buffers = [self._new_buffers(aval) for aval in avals]
        self._bounds: dict[Vector, tuple | None] = {}
        self._from_time, self._until_time = ir.alloca("i64"), ir.alloca("i64")
        for time in (self._from_time, self._until_time):
            ir.emit(f"store i64 0, ptr {time}")

    def _new_buffers(self, aval: Any) -> np.ndarray:
        """For each entry, a pointer and the dtype of what it holds."""
        size = self._capacity * self._seeds * _in_buffer(aval.dtype).itemsize
        return map_entries(
            lambda _: Vector(self._ir.alloca(f"[{size} x i8], align 64"), aval.dtype), flat_indices(aval.shape)
        )

    def prepare(self, time: str, most_steps: str, draw: Callable[[Vector], list[np.ndarray]]) -> str:
        """Draw if the buffer is used up, and give the number of steps that are ready.

        `draw(steps)` gives, in each lane, the draws for that many steps after `time`.
        """
        ir = self._ir
        with ir.when(ir.pure(f"icmp sge i64 {time}, {ir.assign(f'load i64, ptr {self._until_time}')}")):
            steps = ir.pure(f"call i64 @llvm.smin(i64 {most_steps}, i64 {self._capacity})")
            ir.emit(f"store i64 {time}, ptr {self._from_time}")
            ir.emit(f"store i64 {ir.pure(f'add i64 {time}, {steps}')}, ptr {self._until_time}")
            with ir.counting(steps, self._sharing) as step:
                first = ir.splat(ir.pure(f"trunc i64 {step} to i32"), INT32)
                self._store(draw(ir.op("add", first, ir.op("udiv", ir.lane_numbers(), self._seeds))), step)
        self._steps_used = ir.pure(f"sub i64 {time}, {ir.assign(f'load i64, ptr {self._from_time}')}")
        return ir.pure(f"sub i64 {ir.assign(f'load i64, ptr {self._until_time}')}, {time}")

    def _store(self, draws: list[np.ndarray], step: str) -> None:
        ir = self._ir
        offset = ir.pure(f"mul i64 {step}, {self._seeds}")
        for buffers, vectors in zip(self._buffers, draws, strict=True):
            for buffer, x in zip(buffers.flat, vectors.flat, strict=True):
                self._bounds[buffer] = ir.bounds(x)
                x = ir.words_of(x) if x.dtype == BOOL else x
                store(ir, group_address(ir, address(ir, buffer.name, x.dtype, offset), x.dtype), x)

    def get(self, step: str) -> list[np.ndarray]:
        """The draws of a step, which counts from the time of the last `prepare`."""
        ir = self._ir
        offset = ir.pure(f"mul i64 {ir.pure(f'add i64 {self._steps_used}, {step}')}, {self._seeds}")
        seeds = min(self._seeds, ir.lanes)  # in one group
        if seeds < self._seeds:
            lanes_before = ir.pure(f"mul i64 {GROUP}, {ir.lanes}")
            offset = ir.pure(f"add i64 {offset}, {ir.pure(f'urem i64 {lanes_before}, {self._seeds}')}")

        def repeated(buffer: Vector) -> Vector:
            dtype = _in_buffer(buffer.dtype)
            with ir.with_lanes(seeds):
                of_seeds, llvm_type = load(ir, address(ir, buffer.name, dtype, offset), dtype), ir.type(dtype)
            x = Vector(ir.shuffle(of_seeds.name, "poison", llvm_type, np.arange(ir.lanes) % seeds), dtype)
            if bounds := self._bounds[buffer]:
                ir.note_bounds(x, *bounds)
            return ir.mask_of(x) if buffer.dtype == BOOL else x

        return [map_entries(repeated, buffers) for buffers in self._buffers]


def _in_buffer(dtype: np.dtype) -> np.dtype:
    """A mask of 32 bits can be used as it is loaded."""
    return INT32 if dtype == BOOL else dtype
