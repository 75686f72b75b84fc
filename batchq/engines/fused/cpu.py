"""A kernel as machine code for this CPU."""

import ctypes
import functools
import threading
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from batchq.engines.base import Unsupported
from batchq.engines.fused.kernel import Kernel, Slot
from batchq.engines.fused.launch import Launcher, laid_out

# XLA treats subnormal floats as zero, and so must we. For each family of CPU: the code that saves the control
# word in %mode and turns flushing on, and the code that puts the control word back.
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
define void @advance_all({pointers}, i64 %runs, ptr %lengths, i64 %segments) {{
entry:
  {enter}
  br label %group
group:
  %first = phi i64 [0, %entry], [%next_first, %group]
  call void @segments({pointers}, i64 %runs, ptr %lengths, i64 %segments, i64 %first)
  %next_first = add i64 %first, {lanes}
  %more_runs = icmp slt i64 %next_first, %runs
  br i1 %more_runs, label %group, label %done
done:
  {leave}
  ret void
}}
attributes #0 = {{ noinline nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512" {tuning} }}
"""
LOCK = threading.Lock()  # LLVM has one context


class Machine(NamedTuple):
    """A processor, as LLVM names it."""

    triple: str
    cpu: str = "generic"
    features: str = ""

    @classmethod
    def host(cls) -> "Machine":
        features = llvm.get_host_cpu_features().flatten()
        machine = cls(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
        if machine.family not in _FLUSH_TO_ZERO:
            raise Unsupported(f"no code for a {machine.family} CPU")
        return machine

    @property
    def family(self) -> str:
        return self.triple.partition("-")[0].replace("arm64", "aarch64")

    @property
    def keeps_order(self) -> bool:
        """Whether instructions stay in the order that we wrote. That is a fifth quicker with 32 wide registers."""
        return "+avx512f" in self.features

    def optimise(self, text: str) -> tuple[llvm.ModuleRef, llvm.TargetMachine]:
        """An LLVM module, and the machine to generate its code for."""
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        target = llvm.Target.from_triple(self.triple)
        machine = target.create_target_machine(self.cpu, self.features, jit=self.family != "nvptx64")
        module = llvm.parse_assembly(text)
        module.triple = self.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
        passes = llvm.create_pass_builder(machine, options)
        passes.getModulePassManager().run(module, passes)
        return module, machine


def module_text(kernel: Kernel, machine: Machine) -> str:
    """The kernel, and `@advance_all`, which takes every group of lanes through it."""
    enter, leave = _FLUSH_TO_ZERO[machine.family]
    return kernel.text + _WRAPPER.format(
        pointers=", ".join(kernel.pointers),
        lanes=kernel.lanes,
        enter=enter,
        leave=leave,
        tuning='"tune-cpu"="x86-64-v4"' if machine.keeps_order else "",
    )


@functools.lru_cache(maxsize=32)
def machine_code(text: str, machine: Machine) -> llvm.ExecutionEngine:
    """Compile a module. Its functions live as long as the result does."""
    with LOCK:
        code = llvm.create_mcjit_compiler(*machine.optimise(text))
        llvm.set_option("", "-enable-misched=false" if machine.keeps_order else "-enable-misched=true")
        try:
            code.finalize_object()
        finally:
            llvm.set_option("", "-enable-misched=true")  # the option is the whole process's
    return code


class CpuLauncher(Launcher[np.ndarray]):
    """Calls release the GIL, so threads run blocks side by side."""

    def __init__(self, kernel: Kernel, code: llvm.ExecutionEngine) -> None:
        super().__init__(kernel, kernel.shared)
        self._code = code  # which keeps the function alive
        pointer, number = ctypes.c_void_p, ctypes.c_int64
        signature = ctypes.CFUNCTYPE(None, *[pointer] * len(kernel.pointers), number, pointer, number)
        self._function = signature(code.get_function_address("advance_all"))

    def _allocate(self, array: np.ndarray, rows: int | None = None) -> np.ndarray:
        return array

    def _address(self, allocation: np.ndarray) -> int:
        return allocation.ctypes.data

    def _table(self, slot: Slot, leaf: Any) -> tuple[np.ndarray, np.ndarray]:
        base = getattr(leaf, "base", None)
        shape = (1, *slot.layout(len(leaf)))
        is_laid_out = isinstance(base, np.ndarray) and base.shape == shape and base.dtype == slot.dtype
        table = leaf.base if is_laid_out else laid_out(slot, leaf)
        return table, slot.view(table[0])

    def _launch(self, pointers: list[int], runs: int, lengths: int, segments: int) -> None:
        self._function(*pointers, runs, lengths, segments)


def compile_kernel(kernel: Kernel, machine: Machine) -> CpuLauncher:
    return CpuLauncher(kernel, machine_code(module_text(kernel, machine), machine))
