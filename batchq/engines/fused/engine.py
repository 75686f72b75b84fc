"""The fused engine, as a sweep sees it."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from batchq.engines.base import Advance, BlockState, Engine, Job, Unsupported
from batchq.engines.fused import cpu, cuda, groups, launch
from batchq.engines.fused.advance import lower_loop
from batchq.engines.fused.kernel import Kernel, Target
from batchq.engines.fused.launch import Launcher
from batchq.engines.fused.loop import Loop, trace_loop
from batchq.step import windows
from batchq.step.program import Inputs, Limit, Program
from batchq.step.sampler import as_words, word_pairs
from batchq.step.step import Run
from batchq.step.windows import Window
from batchq.tracing import cache
from batchq.tracing.fingerprints import digest

SHORT_JOB = 10**7  # steps for a thread. One kernel serves all such jobs, whatever their grid
RUNS_AT_A_TIME = 32
_CACHE_BYTES = 2**20
_KEY = (0, 1)  # where it lies among the leaves of a run's inputs

T = TypeVar("T")
_Carry = tuple[Run, Window]
_Launch = Callable[..., tuple[list[Any], list[Any]]]
"""A `Launcher`, with what all runs share."""
_Dispatch = Callable[[np.ndarray, np.ndarray], tuple[_Launch, np.ndarray]]
"""`dispatch(runs, seeds)` says which kernel takes the runs, and in what order."""


def loop_of(program: Program, lockstep: bool) -> Loop:
    """Trace a program's step, with its random number generator inline."""

    def step(arrays: tuple, inputs: Inputs, carry: _Carry) -> _Carry:
        run, window = carry
        words = as_words(word_pairs(inputs.key, run.time, program.addresses))
        after, _ = program.step(inputs._replace(arrays=arrays), run, words)
        return after, window

    def is_due(carry: _Carry, end: Array, max_steps: Array) -> Array:
        return windows.is_due(*carry, end, max_steps, lockstep)

    def close(carry: _Carry) -> tuple[_Carry, dict]:
        run, window, points = windows.close(*carry, lockstep)
        return (run, window), points

    def counts(carry: _Carry) -> tuple[Any, Any, Any]:
        run, window = carry
        return run.time, windows.progress(run, lockstep), window.number

    fixed = jax.tree.map(np.asarray, program.inputs._replace(arrays=()))
    carry = program.shapes, Window._make([program.shapes.time] * len(Window._fields))
    return trace_loop(step, is_due, close, counts, program.inputs.arrays, fixed, carry)


class _Compiler:
    """Lowers a job's step for any target, unless the cache has it."""

    def __init__(self, job: Job) -> None:
        self._program, self._lockstep = job.program, job.lockstep

    @functools.cached_property
    def _loop(self) -> Loop:
        return loop_of(self._program, self._lockstep)

    def compiled(self, target: Target, machine: cpu.Machine, generate: Callable, load: Callable[[Kernel, Any], T]) -> T:
        """`load(kernel, generate(kernel, text))`. Raises `Unsupported` if the step does not lower."""

        def load_or_refuse(saved: tuple[Kernel, Any] | str) -> T | str:
            return saved if isinstance(saved, str) else load(*saved)

        program = self._program
        key = cache.extended(program.key, "fused", self._lockstep, target, machine)
        found = cache.find(key, load_or_refuse)
        if found is None:  # a refusal names a line, and a kernel may hold numbers from the data
            narrow_key = cache.extended(key, program.lines, digest(program.inputs.arrays))
            found = cache.find(narrow_key, load_or_refuse)
        if found is None:
            try:
                kernel, text = lower_loop(self._loop, target)
            except Unsupported as error:
                found = cache.keep(narrow_key, str(error), str(error))
            else:
                saved = kernel, generate(kernel, text)
                found = cache.keep(narrow_key if kernel.has_folded_data else key, load(*saved), saved)
        if isinstance(found, str):
            raise Unsupported(found)
        return found


class _Fused(Engine):
    name = "fused"
    has_fixed_size = False

    def __init__(self, job: Job, kernel: Kernel) -> None:
        self._job, self._kernel = job, kernel
        self.multiple = kernel.target.runs

    def staging_device(self, device: jax.Device) -> jax.Device:
        return jax.local_devices(backend="cpu")[0]

    def empty_run(self, runs: int) -> Run:
        leaves, structure = jax.tree.flatten(self._job.program.shapes)
        slots = self._kernel.carried[: len(leaves)]
        empty: Run = jax.tree.unflatten(structure, [launch.empty(slot, runs) for slot in slots])
        return empty

    @abstractmethod
    def _dispatcher(self, device: jax.Device) -> _Dispatch: ...

    def _bound(self, launcher: Launcher) -> _Launch:
        job = self._job
        return functools.partial(launcher, launcher.share(job.program.inputs.arrays, job.ends, job.max_steps))

    def compile(self, inputs: Inputs, state: BlockState, device: jax.Device) -> Advance:
        dispatch = self._dispatcher(device)

        def advance(inputs: Inputs, state: BlockState, limit: Limit) -> BlockState:
            fixed = [np.asarray(leaf) for leaf in jax.tree.leaves(inputs._replace(arrays=()))]
            limits = limit.time, limit.time if self._job.lockstep else limit.episodes
            carry, carry_structure = jax.tree.flatten((state.run, state.window))
            curves, curves_structure = jax.tree.flatten(state.curves)

            runs = np.flatnonzero(~limit.reached(state.run))
            if runs.size:
                high, low = (fixed[position][runs].astype(np.uint64) for position in _KEY)
                call, order = dispatch(runs, high << np.uint64(32) | low)
                carry, curves = call(fixed, limits, carry, curves, order)
            run, window = jax.tree.unflatten(carry_structure, carry)
            return BlockState(run, window, jax.tree.unflatten(curves_structure, curves))

        return advance


class FusedOnCpu(_Fused):
    largest_block = 4096

    def __init__(self, job: Job, compile_for: Callable[[Target], Launcher], target: Target) -> None:
        self._compile_for = compile_for
        self._launcher = compile_for(target)
        super().__init__(job, self._launcher.kernel)

    @classmethod
    def lower(cls, job: Job) -> "FusedOnCpu":
        """Raises `Unsupported` if the step does not lower."""
        machine, compiler = cpu.Machine.host(), _Compiler(job)

        def generate(kernel: Kernel, text: str) -> bytes:
            return cpu.object_code(cpu.module_text(kernel, text, machine), machine)

        def compile_for(target: Target) -> Launcher:
            return compiler.compiled(target, machine, generate, cpu.CpuLauncher)

        return cls(job, compile_for, _target(job, machine))

    def _dispatcher(self, device: jax.Device) -> _Dispatch:
        target, call = self._kernel.target, self._bound(self._launcher)

        @functools.cache
        def unshared() -> _Launch:
            return self._bound(self._compile_for(target._replace(cells=1)))

        def dispatch(runs: np.ndarray, seeds: np.ndarray) -> tuple[_Launch, np.ndarray]:
            order = groups.arrange(runs, seeds, target.runs, target.seeds)
            if order.size > 2 * (runs.size + target.runs):  # as in a sample of a grid's runs
                return unshared(), runs
            return call, order

        return dispatch


def _target(job: Job, machine: cpu.Machine) -> Target:
    state_bytes = job.program.state_bytes
    runs = min(job.runs_a_thread, RUNS_AT_A_TIME, math.ceil(FusedOnCpu.block_bytes / state_bytes))
    if not job.lockstep or job.runs_a_thread * job.min_steps < SHORT_JOB:
        return machine.target(runs)

    # Without draws to fill its waits, a step gains from more runs, if they fill the kernel and fit in the cache.
    widens = job.cells > 1 and job.runs_a_thread >= 16 * runs and 2 * runs * state_bytes <= _CACHE_BYTES
    target = machine.target(2 * runs if widens else runs)
    common = tuple(len(_KEY) + number for number, is_swept in enumerate(job.swept) if not is_swept)
    return target._replace(cells=min(job.cells, target.runs + 1), key=_KEY, common=common)


class FusedOnGpu(_Fused):
    largest_block = 2**20

    def __init__(self, job: Job, kernel: Kernel, ptx: str, free_bytes: int) -> None:
        super().__init__(job, kernel)
        self._ptx = ptx
        self.block_bytes = free_bytes // 4  # JAX holds the rest of the GPU

    @classmethod
    def lower(cls, job: Job, device: jax.Device) -> "FusedOnGpu":
        """Raises `Unsupported` if the step does not lower."""
        kernel, ptx = _Compiler(job).compiled(cuda.TARGET, cuda.NVPTX, cuda.ptx, lambda *both: both)
        return cls(job, kernel, ptx, cuda.Gpu.open(device.local_hardware_id).free_bytes())

    def _dispatcher(self, device: jax.Device) -> _Dispatch:
        call = self._bound(cuda.GpuLauncher(self._kernel, self._ptx, cuda.Gpu.open(device.local_hardware_id)))
        return lambda runs, seeds: (call, runs)
