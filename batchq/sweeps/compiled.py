"""A variant on one machine: its engine, and the code that is compiled for it."""

import functools
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from batchq.engines import limits
from batchq.engines.base import Advance, Engine
from batchq.engines.choose import choose
from batchq.step import divergence
from batchq.step.program import PER_RUN, Inputs
from batchq.step.step import Run
from batchq.store.block import Block
from batchq.sweeps.variant import Variant
from batchq.tracing import portable
from batchq.tracing.compiling import jit


class EngineChoice(NamedTuple):
    """The engine and the block sizes chosen for a variant on one kind of device."""

    attributes: dict[str, str]
    """For the result: the engine, the reason for it, and the device."""
    max_block: int
    multiple: int
    """What a block's size must be a multiple of."""

    def padded(self, runs: int) -> int:
        return math.ceil(runs / self.multiple) * self.multiple


@dataclass
class BlockFunctions:
    """A program's functions, compiled for blocks of one size on one device. Each takes the block's inputs first."""

    staging_device: Any
    """The JAX device on which blocks are started and read."""
    begin: Callable
    advance: Advance
    values: Callable
    snapshots: Callable | None
    replan: Callable | None
    scale_and_horizon: Callable
    """For the bound on a table that has not diverged. It is compiled only if it is called."""
    steps_a_call: int = 16
    """Of `advance`. It adapts to how long a call takes."""


class CompiledVariant:
    """A compile cache, which any number of threads may share."""

    def __init__(self, variant: Variant, engine: Engine, choice: EngineChoice) -> None:
        self.variant, self.engine, self.choice = variant, engine, choice
        self._functions: dict[tuple[Any, int], BlockFunctions] = {}
        self._lock = threading.Lock()

    def functions(self, device: Any, size: int) -> BlockFunctions:
        with self._lock, jax.enable_x64(True):
            if (device, size) not in self._functions:
                self._functions[device, size] = _compile(self.variant, self.engine, device, size)
            return self._functions[device, size]


def compile_variant(variant: Variant, asked: str, device: Any, runs_a_thread: int, threads: int) -> CompiledVariant:
    """Choose an engine. The rest is compiled when the size of a block is known."""
    engine, reason = choose(asked, variant.program, variant.budget.is_lockstep, device, runs_a_thread)
    block_bytes = min(engine.block_bytes, limits.free_memory() // (4 * threads))
    choice = EngineChoice(
        {"engine": engine.name, "engine_reason": reason, "device": device.device_kind},
        max_block=max(1, min(engine.largest_block, block_bytes // variant.run_bytes)),
        multiple=engine.multiple,
    )
    return CompiledVariant(variant, engine, choice)


def _compile(variant: Variant, engine: Engine, device: Any, size: int) -> BlockFunctions:
    program, recording = variant.program, variant.recording
    staging_device = engine.staging_device(device)
    sharding = jax.device_put(0, staging_device).sharding

    def shape_of(value: Any, *runs: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((*runs, *value.shape), value.dtype, sharding=sharding)

    example = Block(np.full(size, variant.cells[0]), np.zeros(size, np.int64))
    inputs = jax.tree.map(shape_of, variant.inputs(example))
    run = jax.tree.map(lambda leaf: shape_of(leaf, size), program.shapes)

    def for_a_block(function: Callable, *arguments: Any) -> Callable:
        axes = (PER_RUN, *[0] * len(arguments))
        compiled = jit(jax.vmap(portable.for_xla(function), axes)).lower(inputs, *arguments).compile()
        return lambda *given: compiled(*jax.tree.map(_readable, given))

    def replan_if_due(inputs: Inputs, run: Run, is_due: Any) -> Any:
        return jax.tree.map(functools.partial(jnp.where, is_due), program.replan(inputs, run), run.memory)

    return BlockFunctions(
        staging_device=staging_device,
        begin=for_a_block(program.begin),
        advance=engine.compile(inputs, run, device),
        values=for_a_block(program.values, run.memory),
        snapshots=for_a_block(functools.partial(recording.read, program), run.memory) if recording.snapshots else None,
        replan=for_a_block(replan_if_due, run, shape_of(np.False_, size)) if program.replan_every else None,
        scale_and_horizon=jit(jax.vmap(functools.partial(divergence.scale_and_horizon, program), (PER_RUN, 0))),
    )


def _readable(leaf: Any) -> Any:
    """JAX takes its own arrays and NumPy's. An engine may keep a table somewhere else."""
    return leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
