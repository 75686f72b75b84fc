"""A kernel as PTX, with one run to a thread, launched through the CUDA driver."""

import math
import weakref
from typing import Any

import numpy as np

from batchq.api.errors import BatchqError
from batchq.engines.fused.cpu import LOCK, Machine
from batchq.engines.fused.kernel import Kernel, Slot, Target
from batchq.engines.fused.launch import Launcher, laid_out

THREADS = 64  # to a block. Few, so that a few thousand runs still spread over the whole card
_SMALL_TABLE = 128  # cells
# The driver compiles this PTX for the card at hand.
_NVPTX = Machine("nvptx64-nvidia-cuda", "sm_70", "+ptx70")

ONE_THREAD = """
define internal void @one_thread({pointers}, i64 %runs, ptr %lengths, i64 %segments, i64 %first) #0 {{
entry:
  %inside = icmp slt i64 %first, %runs
  br i1 %inside, label %run, label %done
run:
  call void @segments({pointers}, i64 %runs, ptr %lengths, i64 %segments, i64 %first)
  br label %done
done:
  ret void
}}
attributes #0 = {{ alwaysinline nounwind }}
"""
_ENTRY = """
define ptx_kernel void @advance_all({pointers}, i64 %runs, ptr %lengths, i64 %segments) {{
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %before = mul i32 %block, {threads}
  %index = add i32 %before, %thread
  %first = zext i32 %index to i64
  call void @one_thread({pointers}, i64 %runs, ptr %lengths, i64 %segments, i64 %first)
  ret void
}}
"""


def target(largest_leaf: int) -> Target:
    """In small tables, neighbouring threads often read the same cell, so there those cells lie side by side."""
    return Target(lanes=1, runs_last=largest_leaf <= _SMALL_TABLE, flush=True)


def ptx(kernel: Kernel) -> str:
    names = {"pointers": ", ".join(kernel.pointers), "threads": THREADS}
    with LOCK:
        module, machine = _NVPTX.optimised(kernel.text + (ONE_THREAD + _ENTRY).format(**names))
        return machine.emit_assembly(module)


def driver() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise BatchqError('the fused engine needs cuda-bindings on a GPU: pip install ".[cuda]"') from None
    return driver


class Card:
    """One GPU, in the primary context that JAX uses too. Every call waits for its work to finish."""

    def __init__(self, ordinal: int) -> None:
        self._driver = driver()
        self._checked("cuInit", 0)
        self._context = self._checked("cuDevicePrimaryCtxRetain", self._checked("cuDeviceGet", ordinal))

    def _checked(self, name: str, *arguments: Any) -> Any:
        status, *results = getattr(self._driver, name)(*arguments)
        if status != self._driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"{name} failed: {status!r}")
        return results[0] if results else None

    def call(self, name: str, *arguments: Any) -> Any:
        self._checked("cuCtxSetCurrent", self._context)  # which is a setting of the thread
        return self._checked(name, *arguments)

    def free_bytes(self) -> int:
        return self.call("cuMemGetInfo")

    def load(self, code: str, name: str) -> Any:
        image = np.frombuffer(code.encode() + b"\0", np.uint8)
        return self.call("cuModuleGetFunction", self.call("cuModuleLoadData", image.ctypes.data), name.encode())

    def launch(self, function: Any, threads: int, arguments: list[int]) -> None:
        """Every argument is 64 bits wide. The driver wants the address of a list of their addresses."""
        values = np.array(arguments, np.uint64)
        addresses = np.array([values.ctypes.data + 8 * index for index in range(values.size)], np.uint64)
        grid, block = (math.ceil(threads / THREADS), 1, 1), (THREADS, 1, 1)
        self.call("cuLaunchKernel", function, *grid, *block, 0, 0, addresses.ctypes.data, 0)
        self.call("cuCtxSynchronize")


class Memory:
    """An array on a card. It is our own allocation: nothing writes through a JAX array's pointer."""

    def __init__(self, card: Card, array: np.ndarray, rows: int | None) -> None:
        self._card, self._shape, self._dtype = card, array.shape, array.dtype
        self.address = int(card.call("cuMemAlloc", max(array.nbytes, 1)))
        weakref.finalize(self, card.call, "cuMemFree", self.address).atexit = False
        if size := array[:rows].nbytes:
            card.call("cuMemcpyHtoD", self.address, array.ctypes.data, size)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        array = np.empty(self._shape, self._dtype)
        if array.nbytes:
            self._card.call("cuMemcpyDtoH", array.ctypes.data, self.address, array.nbytes)
        return array


class Resident:
    """A block's table, which stays on the card until someone reads it."""

    def __init__(self, slot: Slot, memory: Memory, runs: int) -> None:
        self.slot, self.memory, self.shape = slot, memory, (runs, *slot.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.slot.view(np.asarray(self.memory)[0])


class OnCard(Launcher):
    def __init__(self, kernel: Kernel, card: Card) -> None:
        self._card, self._function = card, card.load(ptx(kernel), "advance_all")
        super().__init__(kernel, lanes=1)

    def _place(self, array: np.ndarray, rows: int | None = None) -> Memory:
        return Memory(self._card, array, rows)

    def _address(self, memory: Memory) -> int:
        return memory.address

    def _table(self, slot: Slot, leaf: Any) -> tuple[Memory, Resident]:
        if not (isinstance(leaf, Resident) and leaf.slot == slot):
            leaf = Resident(slot, self._place(laid_out(slot, leaf)), len(leaf))
        return leaf.memory, leaf

    def _launch(self, pointers: list[int], runs: int, lengths: int, segments: int) -> None:
        self._card.launch(self._function, runs, [*pointers, runs, lengths, segments])
