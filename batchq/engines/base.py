"""What a sweep asks of an engine."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import jax

from batchq.core.program import Inputs, Limit
from batchq.core.step import Run

_CPU_OPTIONS = {
    # These fusions give wrong matrix-vector products in jaxlib 0.10.2 (jax#39103), and sums that depend on the block.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
    # Every core has a block of its own already.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


class Engine(Protocol):
    """Built from a program, and from whether its runs move in lockstep, as they do under a step budget."""

    name: str
    largest_block: int
    """The most runs that it is worth giving to one call."""

    def compile(self, inputs: Inputs, run: Run) -> None:
        """Get ready for blocks of these shapes."""

    def advance(self, inputs: Inputs, run: Run, limit: Limit, steps: int) -> Run:
        """Take up to `steps` steps in each run of a block, and none past its limit. It may use up `run`.

        In lockstep, all runs are at one time, `steps` stops short of the limit, and all are taken.
        Otherwise the engine may return early, once some run has reached its limit.
        """


def jit(function: Callable, **options: Any) -> Any:
    """`jax.jit`, with the compiler options that batchq needs."""
    return jax.jit(function, compiler_options=_known_options(), **options)


@functools.cache
def _known_options() -> dict[str, Any]:
    """XLA's experimental options come and go, and it refuses one that it does not know."""
    try:
        jax.jit(lambda: 0).lower().compile(_CPU_OPTIONS)  # type: ignore[arg-type]
    except jax.errors.JaxRuntimeError:
        return {}
    return _CPU_OPTIONS
