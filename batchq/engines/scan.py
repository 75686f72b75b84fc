"""The scan engine: `vmap` over runs and a JAX loop over time. It runs any JAX function on any device."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from batchq.engines.base import Advance, Engine
from batchq.engines.hold import unless
from batchq.step.program import PER_RUN, Inputs, Limit, Program
from batchq.step.sampler import blocks
from batchq.step.step import Run
from batchq.tracing import portable
from batchq.tracing.compiling import jit
from batchq.tracing.jaxprs import Site, rewritten

CHUNK = 16  # steps whose random words are made together. Made inside a step, XLA remakes them for each use
STRETCH, UNROLL = 32, 8  # on a GPU: the steps in a call, and in one turn of its loop
STILL_MOVING = 0.75  # return to the host when only this share of the runs that set out are still moving


class Scan(Engine):
    name = "scan"
    largest_block = 1024

    def __init__(self, program: Program, lockstep: bool) -> None:
        self.program, self.lockstep = program, lockstep

    def compile(self, inputs: Inputs, run: Run, device: Any) -> Advance:
        compiled = (
            jit(self._advance, donate_argnums=1).lower(inputs, run, Limit(run.time, run.time), np.int64(0)).compile()
        )
        return lambda inputs, run, limit, segments: [compiled(inputs, run, limit, np.int64(*segments))]

    def _advance(self, inputs: Inputs, run: Run, limit: Limit, steps: Array) -> Run:
        # In lockstep the block has one clock, so that a learner's `lax.cond` on the time stays a real branch.
        axes: Any = Run(*[0] * len(run))._replace(time=None if self.lockstep else 0)  # type: ignore[arg-type]
        step = jax.vmap(self._step, (PER_RUN, axes, 0, 1), axes)
        moving = jnp.sum(~limit.reached(run))

        def more(carry: tuple[Run, Array]) -> Array:
            run, left = carry
            return (left > 0) & (self.lockstep or jnp.sum(~limit.reached(run)) > STILL_MOVING * moving)

        def chunk(carry: tuple[Run, Array]) -> tuple[Run, Array]:
            run, left = carry
            ahead = self._draw(inputs, run.time)

            # The words ride in the carry. Sliced where they are used, they stop XLA from vectorising.
            def turn(index: Array, carry: tuple[Run, Array]) -> tuple[Run, Array]:
                return step(inputs, carry[0], limit, carry[1]), _unpack(ahead[index + 1])

            return lax.fori_loop(0, jnp.minimum(left, CHUNK), turn, (run, _unpack(ahead[0])))[0], left - CHUNK

        start = run._replace(time=run.time[0]) if self.lockstep else run
        after, _ = lax.while_loop(more, chunk, (start, steps))
        return after._replace(time=jnp.broadcast_to(after.time, run.time.shape))

    def _step(self, inputs: Inputs, run: Run, limit: Limit, words: Array) -> Run:
        step = _with_quick_ranks(portable.for_xla(lambda run: self.program.step(inputs, run, words)[0]))
        return step(run) if self.lockstep else unless(limit.reached(run), step, run)

    def _draw(self, inputs: Inputs, time: Array, steps: int = CHUNK) -> Array:
        """A chunk's blocks, as (step, block, run). Each is one uint64, or XLA would hash it once a word."""
        times = time + jnp.arange(steps)[:, None, None]
        low, high = blocks(inputs.key, times, self.program.addresses[:, None])
        return low.astype(jnp.uint64) | high.astype(jnp.uint64) << 32


class UnrolledScan(Scan):
    """For a GPU, where the host would have to read a loop's condition at every turn.

    A call is a fixed number of steps, unrolled so that XLA can launch many at once, with runs held at their
    limit. Calls are queued, and nothing comes back before the last.
    """

    largest_block = 2**20

    def __init__(self, program: Program, lockstep: bool, device: Any) -> None:
        super().__init__(program, lockstep=False)
        self._queued = lockstep
        self.block_bytes = (device.memory_stats() or {}).get("bytes_limit", 2**32) // 4

    def compile(self, inputs: Inputs, run: Run, device: Any) -> Advance:
        compiled = jit(self.stretch, donate_argnums=1).lower(inputs, run, Limit(run.time, run.time)).compile()

        def advance(inputs: Inputs, run: Run, limit: Limit, segments: list[int]) -> list[Run]:
            steps = segments[0] if self._queued else min(segments[0], 8 * STRETCH)  # windows close at different times
            limit = jax.device_put(limit._replace(time=np.minimum(limit.time, np.asarray(run.time) + steps)), device)
            for _ in range(0, steps, STRETCH):
                run = compiled(inputs, run, limit)
            return [run]

        return advance

    def stretch(self, inputs: Inputs, run: Run, limit: Limit) -> Run:
        def turn(run: Run, words: Array) -> tuple[Run, None]:
            return jax.vmap(self._step, (PER_RUN, 0, 0, 1))(inputs, run, limit, _unpack(words)), None

        return lax.scan(turn, run, self._draw(inputs, run.time, STRETCH), unroll=UNROLL)[0]


def _unpack(packed: Array) -> Array:
    """One step's blocks as words, (word, run)."""
    words = packed[:, None] >> np.array([[0], [32]], np.uint64)
    return words.astype(jnp.uint32).reshape(-1, packed.shape[-1])


def _with_quick_ranks(function: Callable) -> Callable:
    """`function`, with each `cumsum` of a short mask done by counting bits. XLA's own takes a fifth of a step."""
    masks = set()

    def note(site: Site, x: Array) -> Array:
        if x.dtype == bool and x.ndim == 1 and x.size <= 32:
            masks.add(site.eqn.outvars[0])
        return NotImplemented

    def cumsum(site: Site, x: Array) -> Array:
        if not any(site.eqn.invars[0] is mask for mask in masks) or site.params["reverse"]:
            return NotImplemented
        places = np.arange(x.size, dtype=np.uint32)
        bits = jnp.sum(x.astype(jnp.uint32) << places, dtype=jnp.uint32)
        return lax.population_count(bits << (31 - places)).astype(x.dtype)

    return rewritten(function, {"convert_element_type": note, "cumsum": cumsum})
