"""The scan engine: `vmap` over runs and a JAX loop over time. It runs any JAX function on any device."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from batchq.engines.base import Advance, Engine
from batchq.step.program import PER_RUN, Inputs, Limit, Program
from batchq.step.sampler import word_pairs
from batchq.step.step import Run
from batchq.tracing import portable
from batchq.tracing.compiling import jit
from batchq.tracing.jaxprs import Site, aval_of, bind, interpret, rewritten

CHUNK = 16  # steps whose random words are made together. Made inside a step, XLA remakes them for each use
STILL_MOVING = 0.75  # return to the host when only this share of the runs that set out are still moving
GPU_CALL = 32  # steps in one call on a GPU
GPU_UNROLL = 8  # steps in one iteration of that call's loop


class Scan(Engine):
    name = "scan"
    largest_block = 1024

    def __init__(self, program: Program, lockstep: bool) -> None:
        self._program = program
        self._lockstep = lockstep

    def compile(self, inputs: Inputs, run: Run, device: jax.Device) -> Advance:
        limit = Limit(run.time, run.time)
        compiled = jit(self._advance, donate_argnums=1).lower(inputs, run, limit, np.int64(0)).compile()

        def advance(inputs: Inputs, run: Run, limit: Limit, segments: list[int]) -> list[Run]:
            (steps,) = segments
            return [compiled(inputs, run, limit, np.int64(steps))]

        return advance

    def _advance(self, inputs: Inputs, run: Run, limit: Limit, steps: Array) -> Run:
        # In lockstep the block has one clock, so that a learner's `lax.cond` on the time stays a real branch.
        run_axes = Run._make([0] * len(run))._replace(time=None if self._lockstep else 0)
        step = jax.vmap(self._step, (PER_RUN, run_axes, 0, 1), run_axes)
        moving_at_first = jnp.sum(~limit.reached(run))

        def should_continue(carry: tuple[Run, Array]) -> Array:
            run, steps_left = carry
            has_steps_left = steps_left > 0
            enough_move = self._lockstep or jnp.sum(~limit.reached(run)) > STILL_MOVING * moving_at_first
            return has_steps_left & enough_move

        def chunk(carry: tuple[Run, Array]) -> tuple[Run, Array]:
            run, steps_left = carry
            pairs = self._draw(inputs, run.time, CHUNK)

            # The words ride in the carry. Sliced where they are used, they stop XLA from vectorising.
            def iteration(index: Array, carry: tuple[Run, Array]) -> tuple[Run, Array]:
                run, words = carry
                return step(inputs, run, limit, words), _unpack(pairs[index + 1])

            run, _ = lax.fori_loop(0, jnp.minimum(steps_left, CHUNK), iteration, (run, _unpack(pairs[0])))
            return run, steps_left - CHUNK

        start = run._replace(time=run.time[0]) if self._lockstep else run
        after, _ = lax.while_loop(should_continue, chunk, (start, steps))
        return after._replace(time=jnp.broadcast_to(after.time, run.time.shape))

    def _step(self, inputs: Inputs, run: Run, limit: Limit, words: Array) -> Run:
        step = _with_popcount_cumsum(portable.for_xla(lambda run: self._program.step(inputs, run, words)[0]))
        return step(run) if self._lockstep else _step_unless(limit.reached(run), step, run)

    def _draw(self, inputs: Inputs, time: Array, steps: int) -> Array:
        """Random word pairs, as (step, pair, run). Each is one uint64, or XLA would hash it once for each word."""
        times = time + jnp.arange(steps)[:, None, None]
        low, high = word_pairs(inputs.key, times, self._program.addresses[:, None])
        return low.astype(jnp.uint64) | high.astype(jnp.uint64) << 32


class UnrolledScan(Scan):
    """For a GPU, where the host would have to read a loop's condition at every iteration.

    A call is a fixed number of steps, unrolled so that XLA can launch many at once, with runs held at their
    limit. Calls are queued, and nothing comes back before the last.
    """

    largest_block = 2**20

    def __init__(self, program: Program, lockstep: bool, device: jax.Device) -> None:
        super().__init__(program, lockstep=False)
        self._windows_close_together = lockstep
        self.block_bytes = (device.memory_stats() or {}).get("bytes_limit", 2**32) // 4

    def compile(self, inputs: Inputs, run: Run, device: jax.Device) -> Advance:
        limit = Limit(run.time, run.time)
        compiled = jit(self.one_call, donate_argnums=1).lower(inputs, run, limit).compile()

        def advance(inputs: Inputs, run: Run, limit: Limit, segments: list[int]) -> list[Run]:
            steps = segments[0] if self._windows_close_together else min(segments[0], 8 * GPU_CALL)
            stop_time = np.minimum(limit.time, np.asarray(run.time) + steps)
            limit = jax.device_put(limit._replace(time=stop_time), device)
            for _ in range(0, steps, GPU_CALL):
                run = compiled(inputs, run, limit)
            return [run]

        return advance

    def one_call(self, inputs: Inputs, run: Run, limit: Limit) -> Run:
        step = jax.vmap(self._step, (PER_RUN, 0, 0, 1))

        def iteration(run: Run, pairs: Array) -> tuple[Run, None]:
            return step(inputs, run, limit, _unpack(pairs)), None

        after, _ = lax.scan(iteration, run, self._draw(inputs, run.time, GPU_CALL), unroll=GPU_UNROLL)
        return after


def _unpack(pairs: Array) -> Array:
    """One step's word pairs as words, (word, run)."""
    words = pairs[:, None] >> np.array([[0], [32]], np.uint64)
    return words.astype(jnp.uint32).reshape(-1, pairs.shape[-1])


def _with_popcount_cumsum(function: Callable) -> Callable:
    """`function`, with each `cumsum` of a short mask done by counting bits. XLA's own takes a fifth of a step."""
    masks = set()

    def find_mask(site: Site, x: Array) -> Array:
        if x.dtype == bool and x.ndim == 1 and x.size <= 32:
            masks.add(site.eqn.outvars[0])
        return NotImplemented

    def cumsum(site: Site, x: Array) -> Array:
        is_of_a_mask = any(site.eqn.invars[0] is mask for mask in masks)
        if not is_of_a_mask or site.params["reverse"]:
            return NotImplemented
        positions = np.arange(x.size, dtype=np.uint32)
        bits = jnp.sum(x.astype(jnp.uint32) << positions, dtype=jnp.uint32)
        return lax.population_count(bits << (31 - positions)).astype(x.dtype)

    return rewritten(function, {"convert_element_type": find_mask, "cumsum": cumsum})


def _step_unless(is_held: Array, step: Callable[[Run], Run], run: Run) -> Run:
    """`run if is_held else step(run)`, so that one run stands still while the rest of its block moves on.

    A `where` over a whole table costs ten times the step itself. So where a leaf is only changed by scatters,
    we send those out of bounds, where they are dropped.
    """
    before, structure = jax.tree.flatten(run)
    closed = jax.make_jaxpr(rewritten(step, {}))(run)  # with calls inlined
    scatters = _scatters_by_leaf(closed)
    to_drop = {id(eqn) for chain in scatters.values() for eqn in chain}

    def apply(eqn: JaxprEqn, operands: list[Array]) -> list[Array]:
        if id(eqn) not in to_drop:
            return bind(eqn, operands)
        table, indices, updates = operands
        indices = jnp.where(is_held, jnp.iinfo(indices.dtype).max, indices)
        return bind(eqn, (table, indices, updates), unique_indices=False, indices_are_sorted=False)

    after = interpret(closed, before, apply)
    leaves = [new if leaf in scatters else jnp.where(is_held, before[leaf], new) for leaf, new in enumerate(after)]
    return jax.tree.unflatten(structure, leaves)


def _scatters_by_leaf(closed: ClosedJaxpr) -> dict[int, list[JaxprEqn]]:
    """The leaves that are changed by scatters alone, and those scatters."""
    jaxpr = closed.jaxpr
    scatter_of = {id(eqn.outvars[0]): eqn for eqn in jaxpr.eqns if _is_droppable_scatter(eqn)}
    scatters = {}
    for leaf, (argument, var) in enumerate(zip(jaxpr.invars, jaxpr.outvars, strict=True)):
        chain = []
        while id(var) in scatter_of:
            chain.append(scatter_of[id(var)])
            var = chain[-1].invars[0]
        if var is argument:
            scatters[leaf] = chain
    return scatters


def _is_droppable_scatter(eqn: JaxprEqn) -> bool:
    return (
        eqn.primitive.name.startswith("scatter")
        and eqn.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
        and bool(eqn.params["dimension_numbers"].scatter_dims_to_operand_dims)
        and aval_of(eqn.invars[1]).dtype.itemsize >= 4
    )
