"""The scan engine: `vmap` over runs and a JAX loop over time. It runs any JAX function on any device."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from batchq.core import portable
from batchq.core.compiling import jit
from batchq.core.jaxprs import Site, rewritten
from batchq.core.program import PER_RUN, Inputs, Limit, Program
from batchq.core.sampler import blocks
from batchq.core.step import Run
from batchq.engines.hold import unless

CHUNK = 16  # steps whose random words are made together. Made inside a step, XLA remakes them for each use
STILL_MOVING = 0.75  # return to the host when only this share of the runs that set out are still moving


class Scan:
    name = "scan"
    multiple = most_legs = 1

    def __init__(self, program: Program, lockstep: bool) -> None:
        self.program, self.lockstep = program, lockstep
        self.largest_block = 1024 if jax.default_backend() == "cpu" else 2**18

    def compile(self, inputs: Inputs, run: Run) -> None:
        limit = Limit(run.time, run.time)
        self._compiled = jit(self._advance, donate_argnums=1).lower(inputs, run, limit, np.int64(0)).compile()

    def advance(self, inputs: Inputs, run: Run, limit: Limit, legs: list[int]) -> list[Run]:
        return [self._compiled(inputs, run, limit, np.int64(*legs))]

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

    def _draw(self, inputs: Inputs, time: Array) -> Array:
        """A chunk's blocks, as (step, block, run). Each is one uint64, or XLA would hash it once a word."""
        times = time + jnp.arange(CHUNK)[:, None, None]
        low, high = blocks(inputs.key, times, self.program.addresses[:, None])
        return low.astype(jnp.uint64) | high.astype(jnp.uint64) << 32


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
