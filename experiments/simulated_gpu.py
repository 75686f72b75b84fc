"""A stand-in for the CUDA driver, so that the one-lane kernel and all of its launch code can run on the host.

It checks batchq's side only. What a real driver and GPU do with the PTX, it cannot say.
"""

import contextlib
import ctypes
import threading
import types
from unittest import mock

import jax
import numpy as np

from batchq.engines import choose
from batchq.engines.fused import cpu, cuda

ENTRY = """
define void @thread({parameters}, ptr %scratch, ptr %order, i64 %count, i64 %thread) {{
  call void @one_thread({parameters}, ptr %scratch, ptr %order, i64 %count, i64 %thread)
  ret void
}}
"""
GUARD = 4096  # bytes on each side of an allocation


class Driver:
    """The calls that batchq makes, with the signatures of `cuda.bindings.driver`. Each returns (status, *results)."""

    CUresult = types.SimpleNamespace(CUDA_SUCCESS=0)

    def __init__(self):
        self.allocations, self.launches, self.thread = {}, 0, threading.local()

    def cuInit(self, flags):
        return (0,)

    def cuDeviceGet(self, ordinal):
        return 0, ordinal

    def cuDevicePrimaryCtxRetain(self, dev):
        return 0, ("context", dev)

    def cuCtxSetCurrent(self, ctx):
        self.thread.context = ctx
        return (0,)

    def cuCtxSynchronize(self):
        return (0 if all(map(self._intact, list(self.allocations.values()))) else "a write out of bounds",)

    def cuMemGetInfo(self):
        return 0, 2**30, 2**32

    def cuMemAlloc(self, bytesize):
        memory = np.full(bytesize + 2 * GUARD, 0xA5, np.uint8)
        self.allocations[memory.ctypes.data + GUARD] = memory
        return 0 if bytesize and self.thread.context else "invalid", memory.ctypes.data + GUARD

    def cuMemFree(self, dptr):
        return (0 if self._intact(self.allocations.pop(dptr)) else "a write out of bounds",)

    def cuMemcpyHtoD(self, dstDevice, srcHost, ByteCount):
        ctypes.memmove(dstDevice, srcHost, ByteCount)
        return (0 if dstDevice in self.allocations else "invalid",)

    def cuMemcpyDtoH(self, dstHost, srcDevice, ByteCount):
        ctypes.memmove(dstHost, srcDevice, ByteCount)
        return (0 if srcDevice in self.allocations else "invalid",)

    def cuModuleLoadData(self, image):
        text = ctypes.string_at(image).decode()
        count = text.partition("@thread(")[2].partition(")")[0].count(",")
        return 0, (cpu.load(cpu.object_code(text, cpu.Machine.host())), count)

    def cuModuleGetFunction(self, hmod, name):
        return 0, hmod

    def cuLaunchKernel(
        self,
        f,
        gridDimX,
        gridDimY,
        gridDimZ,
        blockDimX,
        blockDimY,
        blockDimZ,
        sharedMemBytes,
        hStream,
        kernelParams,
        extra,
    ):
        code, count = f
        arguments = [
            ctypes.c_uint64.from_address(x).value for x in (ctypes.c_uint64 * count).from_address(kernelParams)
        ]
        thread = ctypes.CFUNCTYPE(None, *[ctypes.c_uint64] * (count + 1))(code.get_function_address("thread"))
        for index in reversed(range(gridDimX * blockDimX)):
            thread(*arguments, index)
        self.launches += 1
        return (0,)

    @staticmethod
    def _intact(memory):
        return (memory[:GUARD] == 0xA5).all() and (memory[-GUARD:] == 0xA5).all()


def for_the_host(kernel, text):
    """In place of PTX: the same thread's code, with its index as an argument."""
    return cuda.one_thread(kernel, text) + ENTRY.format(parameters=kernel.parameters)


class FakeGpu:
    platform, local_hardware_id = "gpu", 0

    def memory_stats(self):
        return {"bytes_limit": 2**30}


@contextlib.contextmanager
def simulated():
    """Within this, sweeps on one thread choose their engine as they would on a GPU, and then run on the host."""
    driver, cpu_device = Driver(), jax.devices("cpu")[0]

    def as_on_a_gpu(asked, job, device):
        return choose.choose(asked, job, FakeGpu())

    with (
        mock.patch("batchq.sweeps.compiled.choose", as_on_a_gpu),
        mock.patch.object(cuda, "driver", lambda: driver),
        mock.patch.object(cuda, "ptx", for_the_host),
        mock.patch.object(cuda, "NVPTX", cpu.Machine("a stand-in")),  # so that the compile cache keeps the two apart
        jax.default_device(cpu_device),
    ):
        yield driver
