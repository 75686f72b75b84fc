"""Compiling with XLA."""

import functools
from collections.abc import Callable
from typing import Any

import jax

_CPU_OPTIONS = {
    # These fusions give wrong matrix-vector products in jaxlib 0.10.2 (jax#39103), and sums that depend on the block.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
    # Every core has a block of its own already.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


def jit(function: Callable, **options: Any) -> jax.stages.Wrapped:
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
