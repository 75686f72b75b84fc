"""A kernel as PTX, with one run in each thread, launched through the CUDA driver."""

import math
import weakref
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from batchq.api.errors import BatchqError
from batchq.engines.fused.cpu import LOCK, Machine
from batchq.engines.fused.kernel import Kernel, Slot, Target
from batchq.engines.fused.launch import Launcher, laid_out

THREADS = 64  # in a CUDA thread block. Few, so that a few thousand runs still spread over the whole GPU
_SMALL_TABLE = 128  # entries
# The driver compiles this PTX for the GPU at hand.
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
    """Neighbouring threads often read the same entry of a small table, so those entries lie side by side."""
    return Target(lanes=1, runs_last=largest_leaf <= _SMALL_TABLE, flush=True)


def ptx(kernel: Kernel) -> str:
    wrapper = (ONE_THREAD + _ENTRY).format(pointers=", ".join(kernel.pointers), threads=THREADS)
    with LOCK:
        module, machine = _NVPTX.optimise(kernel.text + wrapper)
        return machine.emit_assembly(module)


def driver() -> ModuleType:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise BatchqError('the fused engine needs cuda-bindings on a GPU: pip install ".[cuda]"') from None
    return driver


def _call(api: ModuleType, name: str, *arguments: Any) -> Any:
    """Call the driver, check its status, and give its first result."""
    status, *results = getattr(api, name)(*arguments)
    if status != api.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"{name} failed: {status!r}")
    return results[0] if results else None


class Gpu:
    """One GPU, in the primary context that JAX uses too. Every call waits for its work to finish."""

    def __init__(self, api: ModuleType, context: object) -> None:
        self._api = api
        self._context = context

    @classmethod
    def open(cls, ordinal: int) -> "Gpu":
        api = driver()
        _call(api, "cuInit", 0)
        device = _call(api, "cuDeviceGet", ordinal)
        return cls(api, _call(api, "cuDevicePrimaryCtxRetain", device))

    def call(self, name: str, *arguments: Any) -> Any:
        _call(self._api, "cuCtxSetCurrent", self._context)  # which is a setting of the thread
        return _call(self._api, name, *arguments)

    def free_bytes(self) -> int:
        return self.call("cuMemGetInfo")

    def load(self, code: str, name: str) -> object:
        """Compile PTX, and give one of its functions."""
        image = np.frombuffer(code.encode() + b"\0", np.uint8)
        module = self.call("cuModuleLoadData", image.ctypes.data)
        return self.call("cuModuleGetFunction", module, name.encode())

    def upload(self, array: np.ndarray, rows: int | None = None) -> "GpuArray":
        """Allocate space for an array, and copy all of it or only its first `rows`."""
        address = int(self.call("cuMemAlloc", max(array.nbytes, 1)))
        uploaded = GpuArray(self, address, array.shape, array.dtype)
        weakref.finalize(uploaded, self.call, "cuMemFree", address).atexit = False
        n_bytes = array[:rows].nbytes
        if n_bytes:
            self.call("cuMemcpyHtoD", address, array.ctypes.data, n_bytes)
        return uploaded

    def launch(self, function: object, threads: int, arguments: list[int]) -> None:
        """Every argument is 64 bits wide. The driver wants the address of a list of their addresses."""
        values = np.array(arguments, np.uint64)
        addresses = np.array([values.ctypes.data + 8 * index for index in range(values.size)], np.uint64)
        grid = (math.ceil(threads / THREADS), 1, 1)
        self.call("cuLaunchKernel", function, *grid, THREADS, 1, 1, 0, 0, addresses.ctypes.data, 0)
        self.call("cuCtxSynchronize")


@dataclass(frozen=True, eq=False)
class GpuArray:
    """An array on a GPU. It is our own allocation: nothing writes through a JAX array's pointer."""

    gpu: Gpu
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        if array.nbytes:
            self.gpu.call("cuMemcpyDtoH", array.ctypes.data, self.address, array.nbytes)
        return array


@dataclass(frozen=True, eq=False)
class GpuTable:
    """A block's table, which stays on the GPU until someone reads it."""

    slot: Slot
    allocation: GpuArray
    runs: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.runs, *self.slot.shape)

    def __len__(self) -> int:
        return self.runs

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return self.slot.view(np.asarray(self.allocation)[0])


class GpuLauncher(Launcher[GpuArray]):
    def __init__(self, kernel: Kernel, shared: list[GpuArray], gpu: Gpu, function: object) -> None:
        super().__init__(kernel, shared)
        self._gpu = gpu
        self._function = function

    def _allocate(self, array: np.ndarray, rows: int | None = None) -> GpuArray:
        return self._gpu.upload(array, rows)

    def _address(self, allocation: GpuArray) -> int:
        return allocation.address

    def _table(self, slot: Slot, leaf: Any) -> tuple[GpuArray, GpuTable]:
        if not (isinstance(leaf, GpuTable) and leaf.slot == slot):
            leaf = GpuTable(slot, self._gpu.upload(laid_out(slot, leaf)), len(leaf))
        return leaf.allocation, leaf

    def _launch(self, pointers: list[int], runs: int, lengths: int, segments: int) -> None:
        self._gpu.launch(self._function, runs, [*pointers, runs, lengths, segments])


def compile_kernel(kernel: Kernel, gpu: Gpu) -> GpuLauncher:
    function = gpu.load(ptx(kernel), "advance_all")
    return GpuLauncher(kernel, [gpu.upload(array) for array in kernel.shared], gpu, function)
