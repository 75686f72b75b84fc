"""Handing a block's leaves to a kernel, wherever it runs."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from batchq.engines.fused.kernel import Kernel, Slot


class Launcher(ABC):
    """A compiled kernel. A subclass says what memory is: it has an `address`, and reads as an array on the host."""

    def __init__(self, kernel: Kernel, lanes: int) -> None:
        self.kernel, self.lanes = kernel, lanes
        self._shared = [self._place(array) for array in kernel.shared]

    @abstractmethod
    def _place(self, array: np.ndarray, rows: int | None = None) -> Any:
        """Memory that holds `array`. Only the first `rows` of it will be read before they are written."""

    @abstractmethod
    def _address(self, memory: Any) -> int: ...

    @abstractmethod
    def _table(self, slot: Slot, leaf: Any) -> tuple[Any, Any]:
        """The memory of a table, which is reused if an earlier call gave the leaf out, and a leaf that shows it."""

    @abstractmethod
    def _launch(self, pointers: list[int], runs: int, lengths: int, segments: int) -> None: ...

    def __call__(
        self, fixed: list[Any], carry: list[Any], segments: Sequence[int], cleared: Collection[int] = ()
    ) -> list[list[Any]]:
        """A block's leaves after each segment. Tables change in place, and the `cleared` leaves restart from 0."""
        kernel, runs, count = self.kernel, len(carry[0]), len(segments)
        shapes = [(runs, *slot.shape) for slot in kernel.fixed + kernel.carried]
        if runs % self.lanes or not (runs and segments) or [x.shape for x in (*fixed, *carry)] != shapes:
            raise ValueError(f"a block must have the compiled shapes, and a multiple of {self.lanes} runs")

        places = [(self._place(laid_out(slot, leaf)), 0) for slot, leaf in zip(kernel.fixed, fixed, strict=True)]
        outputs = []
        for index, (slot, leaf) in enumerate(zip(kernel.carried, carry, strict=True)):
            if slot.table:
                memory, shown = self._table(slot, leaf)
                places += [(memory, 0), (memory, 0)]
                outputs.append(shown)
                continue
            # Leg k reads row k and writes row k + 1. A leaf that is cleared writes elsewhere, and so reads zeros.
            rows = laid_out(slot, leaf, count + 1)
            source = self._place(rows, None if index in cleared else 1)
            result = self._place(np.zeros(rows.shape, rows.dtype), 0) if index in cleared else source
            places += [(source, 0), (result, rows[0].nbytes)]
            outputs.append(result)
        places += [(memory, 0) for memory in self._shared]

        lengths = self._place(np.array(segments, np.int64))
        self._launch([self._address(memory) + offset for memory, offset in places], runs, self._address(lengths), count)
        by_leaf = [
            [output] * count if slot.table else [slot.view(row) for row in np.asarray(output)[1:]]
            for slot, output in zip(kernel.carried, outputs, strict=True)
        ]
        return [list(leaves) for leaves in zip(*by_leaf, strict=True)]


def laid_out(slot: Slot, leaf: Any, rows: int = 1) -> np.ndarray:
    """Room for a leaf `rows` times over, with the leaf in the first."""
    array = np.zeros((rows, *slot.layout(len(leaf))), slot.dtype)
    slot.view(array[0])[...] = leaf
    return array
