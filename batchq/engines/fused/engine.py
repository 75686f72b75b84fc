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
from batchq.engines.fused.arithmetic import RULES
from batchq.engines.fused.arrays import FOLDS
from batchq.engines.fused.formulas import LARGE
from batchq.engines.fused.kernel import Kernel, Target
from batchq.engines.fused.launch import Launcher
from batchq.engines.fused.loop import Loop, lowerable, trace_loop
from batchq.engines.fused.lowering import only_reshapes
from batchq.step import windows
from batchq.step.program import Inputs, Limit, Program
from batchq.step.sampler import as_words, word_pairs
from batchq.step.step import Run
from batchq.step.windows import Window
from batchq.tracing import cache
from batchq.tracing.fingerprints import digest
from batchq.tracing.jaxprs import all_equations, aval_of
from batchq.tracing.loops import when

SHORT_JOB = 10**7  # steps for a thread. One kernel serves all such jobs, whatever their grid
RUNS_AT_A_TIME = 32
_CACHE_BYTES = 2**20
_LAST_CACHE_BYTES = 2**23
_FEW_RUNS = 6
_KEY = (0, 1)  # where it lies among the leaves of a run's inputs

T = TypeVar("T")
_Carry = tuple[Run, Window]
_Launch = Callable[..., tuple[list[Any], list[Any]]]
"""A `Launcher`, with what all runs share."""
_Dispatch = Callable[[np.ndarray, np.ndarray], tuple[_Launch, np.ndarray]]
"""`dispatch(runs, seeds)` says which kernel takes the runs, and in what order."""


def loop_of(program: Program, lockstep: bool, plans: bool = False) -> Loop:
    """Trace a program's step, with its random number generator inline. If it `plans`, it does so when that is due."""

    replan = jax.jit(lowerable(program.replan))  # so that it is traced only once

    def planned_if(is_due: Array, inputs: Inputs, run: Run) -> Run:
        return run._replace(memory=when(is_due, lambda memory: replan(inputs, run._replace(memory=memory)), run.memory))

    @lowerable
    def stepped(inputs: Inputs, run: Run) -> Run:
        after, _ = program.step(inputs, run, as_words(word_pairs(inputs.key, run.time, program.addresses)))
        return after

    def step(arrays: tuple, inputs: Inputs, carry: _Carry) -> _Carry:
        run, window = carry
        inputs = inputs._replace(arrays=arrays)
        if plans and program.plans_first:
            run = planned_if(run.time == 0, inputs, run)
        run = stepped(inputs, run)
        if plans:
            run = planned_if(run.time % program.replan_every == 0, inputs, run)
        return run, window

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


def plan_suits_a_kernel(program: Program) -> bool:
    """Whether there is a plan, and it does no arithmetic on whole tables. XLA is better at that."""
    if program.traced_plan is None:
        return False
    arithmetic = (eqn for eqn in all_equations(program.traced_plan) if eqn.primitive.name in (*RULES, *FOLDS))
    sizes = (aval_of(atom).size for eqn in arithmetic if not only_reshapes(eqn) for atom in eqn.invars)
    return all(size <= LARGE or size < program.table.size for size in sizes)


class _Compiler:
    """Lowers a job's step for any target, unless the cache has it."""

    def __init__(self, job: Job, plans: bool) -> None:
        self._program, self._lockstep, self._plans = job.program, job.lockstep, plans

    @functools.cached_property
    def _loop(self) -> Loop:
        return loop_of(self._program, self._lockstep, self._plans)

    def compiled(self, target: Target, machine: cpu.Machine, generate: Callable, load: Callable[[Kernel, Any], T]) -> T:
        """`load(kernel, generate(kernel, text))`. Raises `Unsupported` if the step does not lower."""

        def load_or_refuse(saved: tuple[Kernel, Any] | str) -> T | str:
            return saved if isinstance(saved, str) else load(*saved)

        program = self._program
        plans = self._plans and (program.replan_every, program.plans_first)
        key = cache.extended(program.key, "fused", self._lockstep, plans, target, machine)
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

    def __init__(self, job: Job, kernel: Kernel, plans: bool) -> None:
        self._job, self._kernel, self.plans = job, kernel, plans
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

    def __init__(self, job: Job, compile_for: Callable[[Target], Launcher], target: Target, plans: bool) -> None:
        self._compile_for = compile_for
        self._launcher = compile_for(target)
        super().__init__(job, self._launcher.kernel, plans)

    @classmethod
    def lower(cls, job: Job, plans: bool) -> "FusedOnCpu":
        """Raises `Unsupported` if the step does not lower."""
        machine, compiler = cpu.Machine.host(), _Compiler(job, plans)

        def generate(kernel: Kernel, text: str) -> bytes:
            return cpu.object_code(cpu.module_text(kernel, text, machine), machine)

        def compile_for(target: Target) -> Launcher:
            return compiler.compiled(target, machine, generate, cpu.CpuLauncher)

        return cls(job, compile_for, _target(job, machine, plans), plans)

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


def _target(job: Job, machine: cpu.Machine, plans: bool) -> Target:
    state_bytes = job.program.state_bytes
    runs = min(job.runs_a_thread, RUNS_AT_A_TIME, math.ceil(FusedOnCpu.block_bytes / state_bytes))
    if plans:  # a plan goes through much of a run's state, which should still be in a cache from the last one
        runs = min(runs, max(2, _LAST_CACHE_BYTES // (2 * state_bytes)))
    elif (that_fit := _LAST_CACHE_BYTES // state_bytes) >= _FEW_RUNS:  # if none do, many at least wait side by side
        runs = min(runs, that_fit)
    if not job.lockstep or job.runs_a_thread * job.min_steps < SHORT_JOB:
        return machine.target(runs)

    # Without draws to fill its waits, a step gains from more runs, if they fill the kernel and fit in the cache.
    widens = job.cells > 1 and job.runs_a_thread >= 16 * runs and 2 * runs * state_bytes <= _CACHE_BYTES
    target = machine.target(2 * runs if widens else runs)
    common = tuple(len(_KEY) + number for number, is_swept in enumerate(job.swept) if not is_swept)
    return target._replace(cells=min(job.cells, target.runs + 1), key=_KEY, common=common)


class FusedOnGpu(_Fused):
    largest_block = 2**20

    def __init__(self, job: Job, kernel: Kernel, ptx: str, free_bytes: int, plans: bool) -> None:
        super().__init__(job, kernel, plans)
        self._ptx = ptx
        self.block_bytes = free_bytes // 4  # JAX holds the rest of the GPU

    @classmethod
    def lower(cls, job: Job, device: jax.Device, plans: bool) -> "FusedOnGpu":
        """Raises `Unsupported` if the step does not lower."""
        kernel, ptx = _Compiler(job, plans).compiled(cuda.TARGET, cuda.NVPTX, cuda.ptx, lambda *both: both)
        return cls(job, kernel, ptx, cuda.Gpu.open(device.local_hardware_id).free_bytes(), plans)

    def _dispatcher(self, device: jax.Device) -> _Dispatch:
        call = self._bound(cuda.GpuLauncher(self._kernel, self._ptx, cuda.Gpu.open(device.local_hardware_id)))
        return lambda runs, seeds: (call, runs)
