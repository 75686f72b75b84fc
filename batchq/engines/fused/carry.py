"""What a loop hands from one iteration to the next."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from batchq.engines.fused.arrays import MAX_VECTORS, map_entries
from batchq.engines.fused.formulas import LARGE, Fill
from batchq.engines.fused.ir import Variable, Vector
from batchq.engines.fused.large import is_in_registers
from batchq.engines.fused.tables import NotInPlace, Table, Value, commit, is_leaf

if TYPE_CHECKING:
    from batchq.engines.fused.lowering import Lowering


class Carry:
    """Each part is one of the run's tables, or an array in registers."""

    def __init__(self, lowering: "Lowering", start: Sequence[Value]) -> None:
        self._lowering = lowering
        self._parts: list[Any] = []
        for value in start:
            if is_leaf(value):
                self._parts.append(value)
            else:
                self._parts.append(map_entries(functools.partial(Variable.of, lowering.ir), lowering.vectors(value)))
        self.commit({position: part for position, part in enumerate(self._parts) if isinstance(part, Table)})

    def get(self) -> list[Any]:
        return [part if isinstance(part, Table) else map_entries(Variable.get, part) for part in self._parts]

    def scalar(self, position: int) -> Vector:
        variable: Variable = self._parts[position].item()
        return variable.get()

    def set(self, values: dict[int, Value], running: Vector | None = None) -> None:
        """By position. A lane that is not `running` keeps what it has. For a table, it must not be active either."""
        tables = {}
        for position, value in values.items():
            if isinstance(self._parts[position], Table):
                tables[position] = value
            else:
                self.assign(position, value, running)
        self.commit(self.as_writes(tables))

    def assign(self, position: int, value: Value, running: Vector | None = None) -> np.ndarray:
        """To a part in registers. Gives the value as vectors."""
        ir, vectors = self._lowering.ir, self._lowering.vectors(value, "a copy")
        for variable, new in zip(self._parts[position].flat, vectors.flat, strict=True):
            variable.set(ir.select(running, new, variable.get()) if running else new)
        return vectors

    def as_writes(self, values: dict[int, Value]) -> dict[int, Table]:
        """New values for some tables, by position, each as writes to its own buffer."""
        lowering = self._lowering

        def written(table: Table, value: Value) -> Table:
            if isinstance(value, Table) and value.buffer is table.buffer:
                return value.rebased()
            if table.size <= (MAX_VECTORS if is_in_registers(value) else LARGE):
                raise NotInPlace(table.buffer, "a new value for every entry")
            current = replace(table, version=table.buffer.version)
            return current.with_writes(lowering.ir, [Fill(None, lowering.large.formula(value), None)])

        return {position: written(self._parts[position], value) for position, value in values.items()}

    def commit(self, tables: dict[int, Table]) -> None:
        commit(self._lowering.ir, list(tables.values()), self._lowering.active)
        for position in tables:
            table = self._parts[position]
            self._parts[position] = replace(table, version=table.buffer.version, writes=())
