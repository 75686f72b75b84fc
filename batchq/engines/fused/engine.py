"""The fused engine, as a sweep sees it."""

import math
from abc import abstractmethod

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from batchq.engines.base import Advance, Engine
from batchq.engines.fused import cpu, cuda
from batchq.engines.fused.kernel import Kernel, Loop, Target, lower_loop, trace_loop
from batchq.engines.fused.launch import Launcher
from batchq.step.program import Inputs, Limit, Program
from batchq.step.sampler import as_words, word_pairs
from batchq.step.step import Run

LANES = 16  # beats 8 and 32, with AVX2 and with AVX-512
_PAIRS_AT_ONCE = 4  # of random words. More would not fit in registers

_Fixed = tuple[Inputs, Limit | None]
"""What stays the same for one run during a call. In lockstep there is no limit."""


def _fixed(inputs: Inputs, limit: Limit, lockstep: bool) -> _Fixed:
    return inputs._replace(arrays=()), None if lockstep else limit


def loop_of(program: Program, lockstep: bool) -> Loop:
    """Trace a program's step, with its random number generator inline."""

    def step(arrays: tuple, fixed: _Fixed, run: Run, words: Array) -> Run:
        inputs, _ = fixed
        after, _ = program.step(inputs._replace(arrays=arrays), run, words)
        return after

    def draw(fixed: _Fixed, run: Run, ahead: Array) -> Array:
        inputs, _ = fixed
        n_parts = max(1, math.ceil(program.addresses.size / _PAIRS_AT_ONCE))
        parts = np.array_split(program.addresses, n_parts)
        return jnp.concatenate([as_words(word_pairs(inputs.key, run.time + ahead, part)) for part in parts])

    def is_short_of_limit(fixed: tuple[Inputs, Limit], run: Run) -> Array:
        _, limit = fixed
        return ~limit.reached(run)

    time = program.shapes.time
    fixed = _fixed(jax.tree.map(np.asarray, program.inputs), Limit(time, time), lockstep)
    condition = None if lockstep else is_short_of_limit
    return trace_loop(step, draw, condition, fixed, program.shapes, program.inputs.arrays)


class _Fused(Engine):
    name = "fused"

    def __init__(self, program: Program, lockstep: bool, kernel: Kernel) -> None:
        self._cleared = program.cleared_leaves
        self._lockstep = lockstep
        self._kernel = kernel
        self.multiple = kernel.lanes
        entries_a_segment = sum(slot.size for slot in kernel.carried if not slot.is_table)
        self.max_segments = 1 + 512 // entries_a_segment

    def staging_device(self, device: jax.Device) -> jax.Device:
        return jax.local_devices(backend="cpu")[0]

    @abstractmethod
    def _compile_kernel(self, device: jax.Device) -> Launcher: ...

    def compile(self, inputs: Inputs, run: Run, device: jax.Device) -> Advance:
        launch = self._compile_kernel(device)

        def advance(inputs: Inputs, run: Run, limit: Limit, segments: list[int]) -> list[Run]:
            leaves, structure = jax.tree.flatten(run)
            fixed = jax.tree.leaves(_fixed(inputs, limit, self._lockstep))
            after_each_segment = launch(fixed, leaves, segments, self._cleared)
            return [jax.tree.unflatten(structure, after) for after in after_each_segment]

        return advance


class FusedOnCpu(_Fused):
    largest_block = 2048

    def __init__(self, program: Program, lockstep: bool, kernel: Kernel, machine: cpu.Machine) -> None:
        super().__init__(program, lockstep, kernel)
        self._machine = machine

    @classmethod
    def lower(cls, program: Program, lockstep: bool, runs_a_thread: int) -> "FusedOnCpu":
        """Raises `Unsupported` if the step does not lower.

        Fewer runs for a thread than `LANES` get a narrower kernel, so that even they use every core.
        """
        machine = cpu.Machine.host()
        lanes = min(LANES, 2 ** math.ceil(math.log2(runs_a_thread)))
        return cls(program, lockstep, lower_loop(loop_of(program, lockstep), Target(lanes)), machine)

    def _compile_kernel(self, device: jax.Device) -> Launcher:
        return cpu.compile_kernel(self._kernel, self._machine)


class FusedOnGpu(_Fused):
    largest_block = 2**20

    def __init__(self, program: Program, lockstep: bool, kernel: Kernel, free_bytes: int) -> None:
        super().__init__(program, lockstep, kernel)
        self.block_bytes = free_bytes // 4  # JAX holds the rest of the GPU
        self.max_segments = min(self.max_segments, 8)

    @classmethod
    def lower(cls, program: Program, lockstep: bool, device: jax.Device) -> "FusedOnGpu":
        """Raises `Unsupported` if the step does not lower."""
        largest_leaf = max(leaf.size for leaf in jax.tree.leaves(program.shapes))
        kernel = lower_loop(loop_of(program, lockstep), cuda.target(largest_leaf))
        return cls(program, lockstep, kernel, cuda.Gpu.open(device.local_hardware_id).free_bytes())

    def _compile_kernel(self, device: jax.Device) -> Launcher:
        return cuda.compile_kernel(self._kernel, cuda.Gpu.open(device.local_hardware_id))
