"""Moving values between a kernel's lanes and the arrays of a block, which have a row for each run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from batchq.engines.fused.arrays import flat_indices, map_entries
from batchq.engines.fused.formulas import LARGE, Formula, along
from batchq.engines.fused.ir import INT32, Vector
from batchq.engines.fused.kernel import Slot
from batchq.engines.fused.lanes import Lane, each_lane
from batchq.engines.fused.lowering import Lowering
from batchq.engines.fused.memory import Buffer, Index
from batchq.engines.fused.pointers import address, load, store
from batchq.engines.fused.tables import Table, Value


class Rows:
    def __init__(self, lowering: Lowering, runs: Vector) -> None:
        self._lowering, self._ir = lowering, lowering.ir
        self.runs = runs
        """The number of each lane's run, as an int64."""

    def load(self, slots: Sequence[Slot]) -> list[Any]:
        """A table stays where it is."""
        ir = self._ir

        def load_entries(lane: Lane, slot: Slot) -> np.ndarray:
            row = self._address(slot, lane.scalar(self.runs))
            pointers = map_entries(lambda entry: address(ir, row, slot.dtype, entry), flat_indices(slot.shape))
            return map_entries(lambda pointer: lane.give(load(ir, pointer, slot.dtype)), pointers)

        with each_lane(ir) as lane:
            given = {slot: load_entries(lane, slot) for slot in slots if not slot.is_table}
        return [
            self._table(slot, leaf) if slot.is_table else map_entries(lambda result: result(), given[slot])
            for leaf, slot in enumerate(slots)
        ]

    def store(self, values: Mapping[Slot, Value], rows: Vector, mask: Vector | None = None) -> None:
        ir, lowering = self._ir, self._lowering
        ready = {
            slot: lowering.vectors(x) if x.size <= LARGE or isinstance(x, np.ndarray) else lowering.large.formula(x)
            for slot, x in values.items()
        }
        with each_lane(ir, mask) as lane:
            for slot, value in ready.items():
                row = self._address(slot, lane.scalar(rows))
                if isinstance(value, Formula):
                    self._store_formula(lane, row, value)
                else:
                    for entry, x in enumerate(value.flat):
                        store(ir, address(ir, row, x.dtype, entry), lane.take(x))

    def _store_formula(self, lane: Lane, row: str, formula: Formula) -> None:
        ir = self._ir

        def store_entry(index: Index, is_inside: Vector | None) -> None:
            pointer = address(ir, row, formula.dtype, ir.pure(f"zext i32 {index.first} to i64"))
            store(ir, pointer, formula.at(ir, index))

        along(ir, lane, formula.size, store_entry)

    def _table(self, slot: Slot, leaf: int) -> Table:
        ir = self._ir
        if ir.has_one_run:  # then the block's tables may have any number of entries
            buffer = Buffer(self._address(slot, ir.extract(self.runs, 0)), slot.dtype, slot.size, leaf=leaf)
        else:
            starts = ir.op("mul", ir.cast("trunc", self.runs, INT32), slot.stride)
            buffer = Buffer(slot.name, slot.dtype, slot.size, starts, leaf)
        return Table(buffer, slot.shape)

    def _address(self, slot: Slot, row: str) -> str:
        return address(self._ir, slot.name, slot.dtype, self._ir.pure(f"mul i64 {row}, {slot.stride}"))
