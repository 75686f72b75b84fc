"""Handing a block's arrays to a kernel, wherever it runs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from batchq.engines.fused.kernel import LIMITS, Kernel, Slot
from batchq.engines.fused.memory import PADDING

Allocation = TypeVar("Allocation")
"""An array where the kernel can reach it. `np.asarray` reads it on the host."""


class Shared(NamedTuple):
    """The arguments that all runs of a sweep share. Make them by `Launcher.share`."""

    allocations: list[Any]
    windows: int
    max_steps: int


class Launcher(ABC, Generic[Allocation]):
    """A compiled kernel. A subclass allocates and launches."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    @abstractmethod
    def _allocate(self, array: np.ndarray) -> Allocation:
        """An allocation that holds a contiguous array. It may be the array itself."""

    @abstractmethod
    def _address(self, allocation: Allocation) -> int: ...

    @abstractmethod
    def _resident(self, slot: Slot, leaf: Any) -> tuple[Allocation, Any]:
        """A large leaf's allocation, and a leaf that is a view of it. A leaf from an earlier call is not copied."""

    @abstractmethod
    def _launch(self, arguments: list[int], order: np.ndarray) -> None: ...

    def share(self, data: Sequence[np.ndarray], ends: np.ndarray, max_steps: int) -> Shared:
        """`ends` are those of the windows, and then one that is never reached."""
        arrays = [np.pad(array.ravel(), (0, PADDING)) for array in (*data, *self.kernel.constants)]
        return Shared([self._allocate(array) for array in (*arrays, ends.astype(np.int64))], ends.size - 1, max_steps)

    def __call__(
        self, shared: Shared, fixed: list[Any], limits: Sequence[Any], carry: list[Any], curves: list[Any], order: Any
    ) -> tuple[list[Any], list[Any]]:
        """Take the runs in `order` to their limits, which none has reached. Gives the carry and the curves.

        Both may have been changed in place.
        """
        kernel, runs = self.kernel, len(carry[0])
        curve_slots = [slot._replace(shape=(shared.windows, *slot.shape)) for slot in kernel.curves]
        slots = [*kernel.fixed, *LIMITS, *kernel.carried, *curve_slots]
        leaves = [*fixed, *limits, *carry, *curves]
        if [leaf.shape for leaf in leaves] != [(runs, *slot.shape) for slot in slots]:
            raise ValueError("a block must have the compiled shapes")
        if kernel.target.runs > 1 and runs * max(slot.stride for slot in kernel.carried) >= 2**32:
            raise ValueError("a block's tables must have fewer than 2^32 entries")

        allocations, results = [], []
        first_curve = len(slots) - len(curves)
        for position, (slot, leaf) in enumerate(zip(slots, leaves, strict=True)):
            if slot.is_table or position >= first_curve:
                allocation, view = self._resident(slot, leaf)
            else:
                allocation, view = self._allocate(_contiguous(leaf, slot.dtype)), None
            allocations.append(allocation)
            results.append(view)
        addresses = [self._address(allocation) for allocation in (*allocations, *shared.allocations)]
        self._launch([*addresses, shared.windows, shared.max_steps], np.ascontiguousarray(order, np.int32))

        first_carried = first_curve - len(carry)
        changed = list(zip(allocations, results, strict=True))[first_carried:]
        after = [np.asarray(allocation) if view is None else view for allocation, view in changed]
        return after[: len(carry)], after[len(carry) :]


def empty(slot: Slot, runs: int) -> np.ndarray:
    """A leaf for a block, in the layout that the kernel wants."""
    return view(slot, np.empty((runs, slot.stride), slot.dtype))


def view(slot: Slot, rows: np.ndarray) -> np.ndarray:
    """An array of padded rows as a leaf."""
    return rows[:, : slot.size].reshape(len(rows), *slot.shape)


def laid_out(slot: Slot, leaf: Any) -> np.ndarray:
    """A leaf as an array of padded rows. If it is a view of one already, nothing is copied."""
    if not slot.is_table:
        return _contiguous(leaf, slot.dtype).reshape(len(leaf), slot.size)
    base = getattr(leaf, "base", None)
    if isinstance(base, np.ndarray) and base.shape == (len(leaf), slot.stride) and base.dtype == slot.dtype:
        return base
    copy = empty(slot, len(leaf))
    copy[...] = leaf
    return laid_out(slot, copy)


def _contiguous(leaf: Any, dtype: np.dtype) -> np.ndarray:
    return np.require(leaf, dtype, ["C_CONTIGUOUS", "WRITEABLE", "ALIGNED"])
