"""A loop as one LLVM function, `@advance`, and the layout of its arrays.

`@advance` takes the runs whose numbers are at `%lanes`, one in each lane, and steps them until one reaches its limit.
It returns a bit for each lane that has not. A run may be in several lanes, which then all write the same numbers.

Every array has a row for each run, and is changed in place.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from batchq.engines.base import Unsupported
from batchq.engines.fused.arrays import MAX_VECTORS, as_array, flat_indices, map_entries
from batchq.engines.fused.draws import DrawsAhead
from batchq.engines.fused.formulas import LARGE, along
from batchq.engines.fused.ir import (
    BOOL,
    INT32,
    INT64,
    Builder,
    InstructionSet,
    Variable,
    Vector,
    address,
    group_address,
    load,
    store,
)
from batchq.engines.fused.lanes import Lane, each_lane
from batchq.engines.fused.loop import Loop
from batchq.engines.fused.lowering import FEW_ENTRIES, Carry, Lowering
from batchq.engines.fused.memory import PADDING, Buffer, Index, load_row
from batchq.engines.fused.row_cache import RowCache
from batchq.engines.fused.simplify import Simplifier
from batchq.engines.fused.stages import needed, stages
from batchq.engines.fused.tables import NotInPlace, Table, Value
from batchq.tracing.jaxprs import arguments_of, aval_of, read

_LONG_CODE = 16_000  # lines
_LANES_WITH_PASSES = 8


class Target(NamedTuple):
    """What a kernel's code depends on, beside its loop."""

    lanes: int
    groups: int = 1
    instructions: InstructionSet = "other"
    sharing: int = 1
    """In lockstep, how many runs at a time have each seed. The seeds repeat along the lanes."""
    common: tuple[int, ...] = (0, 1)
    """The positions of the fixed leaves that are the same in the runs of a seed."""

    @property
    def runs(self) -> int:
        """That it has in hand at a time."""
        return self.lanes * self.groups


class Slot(NamedTuple):
    """One leaf of a run, of its inputs or of its curves, as an argument of the kernel."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    is_table: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stride(self) -> int:
        """From one row of its array to the next."""
        return self.size + PADDING if self.is_table else self.size


LIMITS = Slot("%stop_time", (), INT64), Slot("%stop_progress", (), INT64)


@dataclass(frozen=True)
class Kernel:
    """How a lowered loop is called."""

    target: Target
    fixed: list[Slot]
    carried: list[Slot]
    curves: list[Slot]
    """Each has a row for each window of each run."""
    n_data: int
    constants: list[np.ndarray]
    scratch_bytes: int
    has_passes: bool
    has_folded_data: bool
    """If so, it is right only for the data that it was lowered with."""

    @property
    def parameters(self) -> str:
        """`%ends` has the end of each window, and then one that is never reached."""
        names = [slot.name for slot in (*self.fixed, *LIMITS, *self.carried, *self.curves)]
        names += [f"%data{index}" for index in range(self.n_data)]
        names += [f"%constant{index}" for index in range(len(self.constants))]
        return ", ".join([*(f"ptr {name}" for name in names), "ptr %ends", "i64 %windows", "i64 %max_steps"])


def lower_loop(loop: Loop, target: Target) -> tuple[Kernel, str]:
    """A kernel, which may take fewer runs at a time than the target, and its code.

    Every leaf of more than a few entries is tried as a table, and then in registers.
    """
    arrays = [*loop.carry, *loop.data]
    if any(leaf.size >= 2**31 - PADDING or not isinstance(leaf.dtype, np.dtype) for leaf in arrays):
        raise Unsupported("a table of 2^31 entries or more, or a key from jax.random")
    tables = {index for index, leaf in enumerate(loop.carry) if leaf.size > FEW_ENTRIES}
    while True:
        try:
            kernel, text = _Writer(loop, target, tables).write()
            if (narrower := _narrower(kernel, text)) is None:
                return kernel, text
            target = narrower
        except NotInPlace as error:
            if error.buffer.leaf not in tables or error.buffer.size > MAX_VECTORS:
                raise
            tables.remove(error.buffer.leaf)


def _narrower(kernel: Kernel, text: str) -> Target | None:
    """A long step has enough to overlap without several groups. A pass takes as long for a spare lane as for a run."""
    target = kernel.target
    if target.runs == target.sharing:
        return None
    if target.groups > 1 and (kernel.has_passes or text.count("\n") > _LONG_CODE):
        return target._replace(groups=target.groups // 2)
    if kernel.has_passes and target.lanes > _LANES_WITH_PASSES:
        return target._replace(lanes=target.lanes // 2)
    return None


class _Writer:
    def __init__(self, loop: Loop, target: Target, tables: set[int]) -> None:
        self._loop, self._target = loop, target
        self._ir = Simplifier(target.lanes, target.groups, target.instructions)
        self._lowering = Lowering(self._ir)
        self._fixed = _slots("fixed", loop.fixed)
        self._carried = _slots("carried", loop.carry, tables)
        self._curves = _slots("curve", loop.points)
        close = loop.close.jaxpr
        self._stepped = {leaf for leaf, var in enumerate(close.invars) if close.outvars[leaf] is var} - {loop.clock}
        """The leaves that change only by what a step computes."""

    def write(self) -> tuple[Kernel, str]:
        ir, lowering = self._ir, self._lowering
        self._runs = load(ir, group_address(ir, "%lanes", INT32), INT32)
        fixed = self._load(self._fixed)
        stop_time, stop_progress = (limit.item() for limit in self._load(LIMITS))
        self._carry = Carry(lowering, self._load(self._carried))
        self._prepare_step(fixed)

        window_end = Variable.of(ir, self._window_end())
        with ir.loop() as go_on_if:
            self._take_steps(stop_time, ir.call("smin", stop_progress, window_end.get()))
            is_due = self._is_due(window_end.get())
            with ir.when(ir.any_lane(is_due)):
                self._close_window(None if self._loop.is_lockstep else is_due)
                window_end.set(self._window_end())
            has_time = ir.compare("slt", self._count(self._loop.clock), stop_time)
            is_running = ir.both(has_time, ir.compare("slt", self._count(self._loop.progress), stop_progress))
            go_on_if(ir.reduce("and", is_running))
        self._store_carry()
        ir.emit(f"ret i64 {ir.bits(is_running)}")

        kernel = Kernel(
            self._target,
            self._fixed,
            self._carried,
            self._curves,
            n_data=len(self._loop.data),
            constants=lowering.large.constants,
            scratch_bytes=ir.scratch_bytes,
            has_passes=ir.has_passes,
            has_folded_data=lowering.has_folded_data,
        )
        signature = f"define internal i64 @advance({kernel.parameters}, ptr %scratch, ptr %lanes) #0"
        return kernel, f"{signature} {{\n{ir.text()}\n}}\n"

    def _count(self, leaf: int) -> Vector:
        count = self._carry.scalar(leaf)
        return self._ir.splat(self._ir.first(count), INT64) if self._loop.is_lockstep else count

    # Steps

    def _prepare_step(self, fixed: list[Value]) -> None:
        """Compute what is the same in every step."""
        loop, lowering, jaxpr = self._loop, self._lowering, self._loop.step.jaxpr
        data = [lowering.data(f"%data{index}", array) for index, array in enumerate(loop.data)]
        self._values = arguments_of(loop.step, [*data, *fixed, *[None] * len(loop.carry)])
        self._carry_vars = jaxpr.invars[-len(loop.carry) :]
        self._clock_var = self._carry_vars[loop.clock]
        self._results = [*jaxpr.outvars[: loop.clock], self._clock_var, *jaxpr.outvars[loop.clock + 1 :]]
        fixed_vars = jaxpr.invars[len(data) : len(data) + len(fixed)]
        of_cell = [var for position, var in enumerate(fixed_vars) if position not in self._target.common]
        self._stages = stages(jaxpr.eqns, self._results, self._clock_var, self._carry_vars, of_cell)

        lowering.run(self._stages.once, self._values)
        for var, value in self._values.items():
            mask = value.item() if isinstance(value, np.ndarray) and value.ndim == 0 else None
            if isinstance(mask, Vector) and mask.dtype == BOOL and mask.literal is None:
                # As it is, LLVM would make its comparison again in every step.
                self._values[var] = as_array(self._ir.mask_of(self._ir.words_of(mask)))
        self._row_caches = self._new_row_caches()
        self._draws_ahead = None
        if loop.is_lockstep and self._target.runs > 1:
            avals = list(map(aval_of, self._stages.passed))
            self._draws_ahead = DrawsAhead(self._ir, self._target.sharing, avals)

    def _new_row_caches(self) -> dict[int, RowCache]:
        """By leaf, for the tables that only steps change."""
        first = self._carry.get()
        return {
            leaf: RowCache(self._ir, table.buffer, self._ir.place(), self._stepped_vectors(first))
            for leaf, table in enumerate(first)
            if isinstance(table, Table) and leaf in self._stepped
        }

    def _draw(self, time: Vector) -> list[np.ndarray]:
        values = self._values | {self._clock_var: as_array(time)}
        self._lowering.run(self._stages.ahead, values)
        return [self._lowering.vectors(value) for value in read(values, self._stages.passed)]

    def _take_steps(self, stop_time: Vector, stop_progress: Vector) -> None:
        """At least one, and then until a lane must stop or the draws are used up."""
        ir, loop = self._ir, self._loop
        start = self._count(loop.clock)
        high_word, low_word = ir.op("and", start, -(2**32)), ir.cast("trunc", start, INT32)

        def time_after(steps: Vector) -> Vector:
            """Its high word stays the same, so that what is drawn from that is computed only once."""
            return ir.op("or", high_word, ir.cast("zext", ir.op("add", low_word, steps), INT64))

        stop_time = ir.call("smin", stop_time, ir.op("add", high_word, 2**32))
        steps = ir.reduce("smin", ir.op("sub", stop_time, start))
        if self._draws_ahead:
            steps = self._draws_ahead.prepare(ir.extract(start, 0), steps, lambda steps: self._draw(time_after(steps)))
        if loop.is_lockstep:
            steps = ir.pure(f"call i64 @llvm.smin(i64 {steps}, i64 {ir.first(ir.op('sub', stop_progress, start))})")

        counter = ir.alloca("i64")
        ir.emit(f"store i64 0, ptr {counter}")
        with ir.loop() as go_on_if:
            step = ir.assign(f"load i64, ptr {counter}")
            time = time_after(ir.splat(ir.pure(f"trunc i64 {step} to i32"), INT32))
            self._step(time, self._draws_ahead.get(step) if self._draws_ahead else self._draw(time))
            taken = ir.pure(f"add i64 {step}, 1")
            ir.emit(f"store i64 {taken}, ptr {counter}")
            if not loop.is_lockstep:
                go_on_if(ir.reduce("and", ir.compare("slt", self._count(loop.progress), stop_progress)))
            go_on_if(ir.pure(f"icmp slt i64 {taken}, {steps}"))
        self._carry.assign(loop.clock, as_array(ir.op("add", start, ir.splat(taken, INT64))))

    def _step(self, time: Vector, draws: list[np.ndarray]) -> None:
        carry, before = self._carry, self._carry.get()
        for leaf, cache in self._row_caches.items():
            cache.begin_step(self._stepped_vectors(before))
            before[leaf] = replace(before[leaf], load_row=cache.load_row)
        values = self._values | dict(zip(self._carry_vars, before, strict=True))
        values |= {self._clock_var: as_array(time)} | dict(zip(self._stages.passed, draws, strict=True))

        self._lowering.run(self._stages.rest, values)
        leaves = [leaf for leaf, slot in enumerate(self._carried) if slot.is_table]
        tables = carry.as_writes({leaf: read(values, [self._results[leaf]])[0] for leaf in leaves})
        for leaf, cache in self._row_caches.items():
            cache.keep_last_row(tables[leaf])
        carry.commit(tables)

        self._lowering.run(self._stages.last, values)
        after = list(before)
        for leaf, result in enumerate(read(values, self._results)):
            if leaf not in tables and leaf != self._loop.clock:  # which is put forward after the last step
                after[leaf] = carry.assign(leaf, result)
        for cache in self._row_caches.values():
            cache.end_step(self._stepped_vectors(after))

    def _stepped_vectors(self, carry: Sequence[Value]) -> list[Vector]:
        """Of the `_stepped` leaves that are in registers."""
        leaves = [x for leaf, x in enumerate(carry) if leaf in self._stepped and isinstance(x, np.ndarray)]
        return [vector for x in leaves for vector in x.flat]

    # Windows

    def _window(self) -> Vector:
        return self._ir.call("umin", self._count(self._loop.window), self._ir.splat("%windows", INT64))

    def _window_end(self) -> Vector:
        ir, window = self._ir, self._window()
        if self._loop.is_lockstep:
            pointer = address(ir, "%ends", INT64, ir.extract(window, 0))
            return ir.splat(ir.assign(f"load i64, ptr {pointer}"), INT64)
        return load_row(ir, Buffer("%ends", INT64, 2**31), ir.cast("trunc", window, INT32), 1)[0]

    def _is_due(self, end: Vector) -> Vector:
        carry = self._carry.get()
        for leaf in (self._loop.clock, self._loop.progress):
            carry[leaf] = as_array(self._count(leaf))
        max_steps = self._ir.splat("%max_steps", INT64)
        (is_due,) = self._lowering.call(self._loop.is_due, *carry, as_array(end), as_array(max_steps))
        mask: Vector = self._lowering.vectors(is_due).item()
        return mask

    def _close_window(self, is_due: Vector | None) -> None:
        ir, lowering, close = self._ir, self._lowering, self._loop.close
        first_row = ir.op("mul", ir.cast("zext", self._runs, INT64), ir.splat("%windows", INT64))
        rows = ir.op("add", first_row, self._window())
        with lowering.masked(is_due):
            values = arguments_of(close, self._carry.get())
            lowering.run(needed(close.jaxpr.eqns, close.jaxpr.outvars), values)
            results = read(values, close.jaxpr.outvars)
            after, points = results[: len(self._carried)], results[len(self._carried) :]
            self._store(self._curves, points, rows, is_due)
            self._carry.set(after, is_due)

    # Arrays

    def _load(self, slots: Sequence[Slot]) -> list[Any]:
        ir = self._ir
        rows = ir.cast("zext", self._runs, INT64)

        def load_entries(lane: Lane, slot: Slot) -> np.ndarray:
            row = _row(ir, slot, lane.scalar(rows))
            entries = flat_indices(slot.shape)
            return map_entries(
                lambda entry: lane.give(load(ir, address(ir, row, slot.dtype, entry), slot.dtype)), entries
            )

        with each_lane(ir) as lane:
            loaded = [None if slot.is_table else load_entries(lane, slot) for slot in slots]
        return [
            self._table(slot, leaf) if entries is None else map_entries(lambda result: result(), entries)
            for leaf, (slot, entries) in enumerate(zip(slots, loaded, strict=True))
        ]

    def _table(self, slot: Slot, leaf: int) -> Table:
        ir = self._ir
        if ir.groups * ir.lanes == 1:  # then the block's tables may have any number of entries
            row = _row(ir, slot, ir.extract(ir.cast("zext", self._runs, INT64), 0))
            buffer = Buffer(row, slot.dtype, slot.size, leaf=leaf)
        else:
            buffer = Buffer(slot.name, slot.dtype, slot.size, ir.op("mul", self._runs, slot.stride), leaf)
        return Table(buffer, slot.shape)

    def _store_carry(self) -> None:
        in_registers = [pair for pair in zip(self._carried, self._carry.get(), strict=True) if not pair[0].is_table]
        slots, values = zip(*in_registers, strict=True)
        self._store(slots, values, self._ir.cast("zext", self._runs, INT64), mask=None)

    def _store(self, slots: Sequence[Slot], values: Sequence[Value], rows: Vector, mask: Vector | None) -> None:
        ir, lowering = self._ir, self._lowering
        values = [
            lowering.large.formula(x) if x.size > LARGE and not isinstance(x, np.ndarray) else lowering.vectors(x)
            for x in values
        ]

        def store_value(lane: Lane, row: str, value: Any) -> None:
            def store_entry(index: Index, is_inside: Vector | None) -> None:
                store(ir, address(ir, row, value.dtype, ir.pure(f"zext i32 {index.first} to i64")), value.at(ir, index))

            if isinstance(value, np.ndarray):
                for entry, x in enumerate(value.flat):
                    store(ir, address(ir, row, x.dtype, entry), lane.take(x))
            else:
                along(ir, lane, value.size, store_entry)

        with each_lane(ir, mask) as lane:
            for slot, value in zip(slots, values, strict=True):
                store_value(lane, _row(ir, slot, lane.scalar(rows)), value)


def _slots(stem: str, avals: Sequence[Any], tables: Collection[int] = ()) -> list[Slot]:
    return [Slot(f"%{stem}{index}", aval.shape, aval.dtype, index in tables) for index, aval in enumerate(avals)]


def _row(ir: Builder, slot: Slot, row: str) -> str:
    return address(ir, slot.name, slot.dtype, ir.pure(f"mul i64 {row}, {slot.stride}"))
