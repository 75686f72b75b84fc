"""A kernel as machine code for this CPU."""

import ctypes
import threading
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from batchq.engines.base import Unsupported
from batchq.engines.fused.kernel import Kernel, Slot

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
define void @advance_all({pointers}, i64 %runs, ptr %lengths, i64 %legs) {{
entry:
  {enter}
  br label %group
group:
  %first = phi i64 [0, %entry], [%next_first, %group_done]
  br label %one_leg
one_leg:
  %leg = phi i64 [0, %group], [%next_leg, %one_leg]
  %length = getelementptr i64, ptr %lengths, i64 %leg
  %steps = load i64, ptr %length
  call void @advance({arguments})
  %next_leg = add i64 %leg, 1
  %more_legs = icmp slt i64 %next_leg, %legs
  br i1 %more_legs, label %one_leg, label %group_done
group_done:
  %next_first = add i64 %first, {lanes}
  %more_runs = icmp slt i64 %next_first, %runs
  br i1 %more_runs, label %group, label %done
done:
  {leave}
  ret void
}}
attributes #0 = {{ noinline nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512" {tuning} }}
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
    def in_order(self) -> bool:
        """Whether to keep instructions as we wrote them, which is a fifth quicker where there are 32 wide registers."""
        return "+avx512f" in self.features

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
    (enter, leave), tuning = _FLUSH_TO_ZERO[family], '"tune-cpu"="x86-64-v4"' if machine.in_order else ""
    names = {"pointers": ", ".join(kernel.pointers), "arguments": kernel.arguments}
    return kernel.text + _WRAPPER.format(**names, lanes=lanes, enter=enter, leave=leave, tuning=tuning)


class Compiled:
    """Calls release the GIL, so threads run blocks side by side."""

    def __init__(self, kernel: Kernel, lanes: int, machine: Machine) -> None:
        self.kernel, self.lanes = kernel, lanes
        with _LOCK:
            self._code = llvm.create_mcjit_compiler(*machine.optimised(wrapped(kernel, lanes, machine)))
            llvm.set_option("", f"-enable-misched={not machine.in_order}".lower())
            try:
                self._code.finalize_object()
            finally:
                llvm.set_option("", "-enable-misched=true")  # the option is the whole process's
            address = self._code.get_function_address("advance_all")
        pointer, number = ctypes.c_void_p, ctypes.c_int64
        self._function = ctypes.CFUNCTYPE(None, *[pointer] * len(kernel.pointers), number, pointer, number)(address)

    def __call__(
        self, fixed: list[Any], carry: list[Any], legs: Sequence[int], cleared: Collection[int] = ()
    ) -> list[list[np.ndarray]]:
        """A block's leaves after each leg. Tables change in place, and the `cleared` leaves restart from 0."""
        kernel, runs, lengths = self.kernel, len(carry[0]), np.array(legs, np.int64)
        shapes = [(runs, *slot.shape) for slot in kernel.fixed + kernel.carried]
        if runs % self.lanes or not (runs and legs) or [x.shape for x in (*fixed, *carry)] != shapes:
            raise ValueError(f"a block must have the compiled shapes, and a multiple of {self.lanes} runs")
        arrays, results = [_rows(slot, leaf, 1) for slot, leaf in zip(kernel.fixed, fixed, strict=True)], []
        for index, (slot, leaf) in enumerate(zip(kernel.carried, carry, strict=True)):
            if slot.table:
                source = result = leaf.base if _is_ours(slot, leaf) else _rows(slot, leaf, 1)
            else:
                source = _rows(slot, leaf, len(legs) + 1)
                result = np.zeros(source.shape, source.dtype) if index in cleared else source[1:]
            arrays += [source, result]
            results.append([slot.view(result[0 if slot.table else leg]) for leg in range(len(legs))])
        self._function(*(array.ctypes.data for array in arrays + kernel.shared), runs, lengths.ctypes.data, len(legs))
        return [list(leaves) for leaves in zip(*results, strict=True)]


def _rows(slot: Slot, leaf: Any, count: int) -> np.ndarray:
    """Room for a leaf `count` times over, with the leaf in the first."""
    array = np.zeros((count, *slot.layout(len(leaf))), slot.dtype)
    slot.view(array[0])[...] = leaf
    return array


def _is_ours(slot: Slot, leaf: Any) -> bool:
    """Whether a table is one that an earlier call gave out, and so needs no copy."""
    base = getattr(leaf, "base", None)
    return isinstance(base, np.ndarray) and (base.shape, base.dtype) == ((1, *slot.layout(len(leaf))), slot.dtype)
