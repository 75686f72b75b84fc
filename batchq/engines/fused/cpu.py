"""A kernel as machine code for this CPU."""

import ctypes
import threading
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from batchq.engines.base import Unsupported
from batchq.engines.fused.kernel import Kernel

# XLA treats floats below the normal range as zero, and so must we. Each entry leaves the control word
# that it found in %mode, and gives the code that puts it back.
_FLUSH_TO_ZERO = {
    "x86_64": (
        """%word = alloca i32
        call void @llvm.x86.sse.stmxcsr(ptr %word)
        %mode = load i32, ptr %word
        %flushing = or i32 %mode, 32832
        store i32 %flushing, ptr %word
        call void @llvm.x86.sse.ldmxcsr(ptr %word)""",
        """store i32 %mode, ptr %word
        call void @llvm.x86.sse.ldmxcsr(ptr %word)""",
    ),
    "aarch64": (
        """%mode = call i64 @llvm.aarch64.get.fpcr()
        %flushing = or i64 %mode, 16777216
        call void @llvm.aarch64.set.fpcr(i64 %flushing)""",
        "call void @llvm.aarch64.set.fpcr(i64 %mode)",
    ),
}
_WRAPPER = """
define void @advance_all({pointers}, i64 %runs, i64 %steps) {{
entry:
  {enter}
  br label %group
group:
  %first = phi i64 [0, %entry], [%next, %group]
  call void @advance({pointers}, i64 %runs, i64 %first, i64 %steps)
  %next = add i64 %first, {lanes}
  %more = icmp slt i64 %next, %runs
  br i1 %more, label %group, label %done
done:
  {leave}
  ret void
}}
attributes #0 = {{ noinline nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512" }}
"""
_LOCK = threading.Lock()  # LLVM has one context


class Machine(NamedTuple):
    triple: str
    cpu: str = "generic"
    features: str = ""

    @classmethod
    def host(cls) -> "Machine":
        return cls(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())

    @property
    def lanes(self) -> int:
        """Two registers' worth of 32-bit numbers, so that one half works while the other waits."""
        return 32 if "+avx512f" in self.features else 16

    def optimised(self, text: str) -> tuple[Any, Any]:
        """An LLVM module, and the machine to generate its code for."""
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        machine = llvm.Target.from_triple(self.triple).create_target_machine(self.cpu, self.features, jit=True)
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = self.triple, str(machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
        passes = llvm.create_pass_builder(machine, options)
        passes.getModulePassManager().run(module, passes)
        return module, machine


def wrapped(kernel: Kernel, lanes: int, machine: Machine) -> str:
    """The kernel, and a function that takes every group of lanes through it."""
    family = machine.triple.partition("-")[0].replace("arm64", "aarch64")
    if family not in _FLUSH_TO_ZERO:
        raise Unsupported(f"no code for a {family} CPU")
    enter, leave = _FLUSH_TO_ZERO[family]
    return kernel.text + _WRAPPER.format(pointers=", ".join(kernel.pointers), lanes=lanes, enter=enter, leave=leave)


class Compiled:
    """Calls release the GIL, so threads run blocks side by side."""

    def __init__(self, kernel: Kernel, lanes: int, machine: Machine) -> None:
        self.kernel, self.lanes = kernel, lanes
        with _LOCK:
            self._code = llvm.create_mcjit_compiler(*machine.optimised(wrapped(kernel, lanes, machine)))
            self._code.finalize_object()
            address = self._code.get_function_address("advance_all")
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(kernel.pointers), ctypes.c_int64, ctypes.c_int64)
        self._function = signature(address)

    def __call__(self, fixed: list[Any], carry: list[Any], steps: int) -> list[np.ndarray]:
        """Advance a block, given as leaves. Its tables are changed in place."""
        kernel, runs = self.kernel, len(carry[0])
        slots, leaves = kernel.fixed + kernel.carried, [*fixed, *carry]
        if (
            runs % self.lanes
            or not runs
            or any(x.shape != (runs, *s.shape) for s, x in zip(slots, leaves, strict=True))
        ):
            raise ValueError(f"a block must be of the compiled shapes, with a multiple of {self.lanes} runs")
        arrays = [slot.packed(leaf) for slot, leaf in zip(slots, leaves, strict=True)]
        self._function(*(array.ctypes.data for array in arrays + kernel.shared), runs, steps)
        return [slot.unpacked(array) for slot, array in zip(kernel.carried, arrays[len(fixed) :], strict=True)]
