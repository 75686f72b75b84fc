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
from batchq.engines.fused.launch import Launcher, laid_out, view

THREADS = 64  # in a CUDA thread block. Few, so that a few thousand runs still spread over the whole GPU
TARGET = Target(lanes=1, instructions="gpu")
NVPTX = Machine("nvptx64-nvidia-cuda", "sm_70", "+ptx70")
"""The driver compiles this PTX for the GPU at hand."""

_ONE_THREAD = """
define internal void @one_thread({parameters}, ptr %all_scratch, ptr %order, i64 %count, i64 %thread) #0 {{
entry:
  %inside = icmp slt i64 %thread, %count
  br i1 %inside, label %run, label %done
run:
  %lanes = getelementptr i32, ptr %order, i64 %thread
  %scratch_before = mul i64 %thread, {scratch_bytes}
  %scratch = getelementptr i8, ptr %all_scratch, i64 %scratch_before
  %running = call i64 @advance({parameters}, ptr %scratch, ptr %lanes)
  br label %done
done:
  ret void
}}
attributes #0 = {{ alwaysinline nounwind }}
"""
_ENTRY = """
define ptx_kernel void @advance_all({parameters}, ptr %scratch, ptr %order, i64 %count) {{
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %in_block = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %before = mul i32 %block, {threads}
  %index = add i32 %before, %in_block
  %thread = zext i32 %index to i64
  call void @one_thread({parameters}, ptr %scratch, ptr %order, i64 %count, i64 %thread)
  ret void
}}
"""


def one_thread(kernel: Kernel, text: str) -> str:
    """A kernel's code, and `@one_thread`, which takes one run of the order through it."""
    return text + _ONE_THREAD.format(parameters=kernel.parameters, scratch_bytes=kernel.scratch_bytes)


def ptx(kernel: Kernel, text: str) -> str:
    entry = _ENTRY.format(parameters=kernel.parameters, threads=THREADS)
    with LOCK:
        module, machine = NVPTX.optimise(one_thread(kernel, text) + entry)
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

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> "GpuArray":
        address = int(self.call("cuMemAlloc", max(math.prod(shape) * dtype.itemsize, 1)))
        allocated = GpuArray(self, address, shape, dtype)
        weakref.finalize(allocated, self.call, "cuMemFree", address).atexit = False
        return allocated

    def upload(self, array: np.ndarray) -> "GpuArray":
        uploaded = self.allocate(array.shape, array.dtype)
        if array.nbytes:
            self.call("cuMemcpyHtoD", uploaded.address, array.ctypes.data, array.nbytes)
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
    """A block's table or curve, which stays on the GPU until someone reads it."""

    slot: Slot
    allocation: GpuArray
    runs: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.runs, *self.slot.shape)

    def __len__(self) -> int:
        return self.runs

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return view(self.slot, np.asarray(self.allocation))


class GpuLauncher(Launcher[GpuArray]):
    def __init__(self, kernel: Kernel, code: str, gpu: Gpu) -> None:
        super().__init__(kernel)
        self._gpu = gpu
        self._function = gpu.load(code, "advance_all")

    def _allocate(self, array: np.ndarray) -> GpuArray:
        return self._gpu.upload(array)

    def _address(self, allocation: GpuArray) -> int:
        return allocation.address

    def _resident(self, slot: Slot, leaf: Any) -> tuple[GpuArray, GpuTable]:
        if not (isinstance(leaf, GpuTable) and leaf.slot == slot):
            leaf = GpuTable(slot, self._gpu.upload(laid_out(slot, leaf)), len(leaf))
        return leaf.allocation, leaf

    def _launch(self, arguments: list[int], order: np.ndarray) -> None:
        scratch = self._gpu.allocate((order.size, self.kernel.scratch_bytes), np.dtype(np.uint8))
        uploaded = self._gpu.upload(order)
        self._gpu.launch(self._function, order.size, [*arguments, scratch.address, uploaded.address, order.size])
