"""Handing a block's leaves to a kernel, wherever it runs."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from batchq.engines.fused.kernel import Kernel, Slot

Allocation = TypeVar("Allocation")
"""An array where the kernel can reach it. `np.asarray` reads it on the host."""


class Launcher(ABC, Generic[Allocation]):
    """A compiled kernel, with the arrays that all runs share. A subclass allocates and launches."""

    def __init__(self, kernel: Kernel, shared: Sequence[Allocation]) -> None:
        self._kernel = kernel
        self._shared = shared

    @abstractmethod
    def _allocate(self, array: np.ndarray, rows: int | None = None) -> Allocation:
        """An allocation that holds `array`. Only its first `rows` will be read before they are written."""

    @abstractmethod
    def _address(self, allocation: Allocation) -> int: ...

    @abstractmethod
    def _table(self, slot: Slot, leaf: Any) -> tuple[Allocation, Any]:
        """A table's allocation, and a leaf that is a view of it. A leaf from an earlier call is not copied."""

    @abstractmethod
    def _launch(self, pointers: list[int], runs: int, lengths: int, segments: int) -> None:
        """`lengths` is the address of the segments' lengths."""

    def __call__(
        self, fixed: list[Any], carry: list[Any], segments: Sequence[int], cleared: Collection[int] = ()
    ) -> list[list[Any]]:
        """A block's leaves after each segment. Tables change in place, and the `cleared` leaves restart from 0."""
        kernel = self._kernel
        runs = len(carry[0])
        shapes = [leaf.shape for leaf in (*fixed, *carry)]
        compiled_shapes = [(runs, *slot.shape) for slot in kernel.fixed + kernel.carried]
        if runs == 0 or runs % kernel.lanes or not segments or shapes != compiled_shapes:
            raise ValueError(f"a block must have the compiled shapes, and a multiple of {kernel.lanes} runs")

        # Each is an allocation, which this list keeps alive, and an offset into it in bytes.
        arguments = [(self._allocate(laid_out(slot, leaf)), 0) for slot, leaf in zip(kernel.fixed, fixed, strict=True)]
        outputs = []
        for index, (slot, leaf) in enumerate(zip(kernel.carried, carry, strict=True)):
            if slot.is_table:
                table, view = self._table(slot, leaf)
                arguments += [(table, 0), (table, 0)]
                outputs.append(view)
                continue
            # Segment k reads row k and writes row k + 1. A cleared leaf writes to another array, and so reads zeros.
            rows = laid_out(slot, leaf, len(segments) + 1)
            if index in cleared:
                source = self._allocate(rows)
                destination = self._allocate(np.zeros(rows.shape, rows.dtype), rows=0)
            else:
                source = destination = self._allocate(rows, rows=1)
            arguments += [(source, 0), (destination, rows[0].nbytes)]
            outputs.append(destination)
        arguments += [(array, 0) for array in self._shared]

        lengths = self._allocate(np.array(segments, np.int64))
        pointers = [self._address(allocation) + offset for allocation, offset in arguments]
        self._launch(pointers, runs, self._address(lengths), len(segments))

        by_leaf = []
        for slot, output in zip(kernel.carried, outputs, strict=True):
            if slot.is_table:
                by_leaf.append([output] * len(segments))
            else:
                by_leaf.append([slot.view(row) for row in np.asarray(output)[1:]])
        return [list(leaves) for leaves in zip(*by_leaf, strict=True)]


def laid_out(slot: Slot, leaf: Any, rows: int = 1) -> np.ndarray:
    """Some rows in the slot's layout. The first holds the leaf, and the others are zero."""
    array = np.zeros((rows, *slot.layout(len(leaf))), slot.dtype)
    slot.view(array[0])[...] = leaf
    return array
