"""Compiling with XLA."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.experimental import serialize_executable

from batchq.tracing import cache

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


def compiled(
    key: cache.Key, function: Callable, arguments: Sequence[Any], device: jax.Device, donated: int | None = None
) -> Callable[..., list[Any]]:
    """`function`, for arguments with the shapes of these. It gives the leaves of its result.

    Under the same key, it is not even traced again. `donated` is the position of an argument that it may overwrite.
    """
    structures = [jax.tree.structure(argument) for argument in arguments]
    sharding = jax.sharding.make_single_device_sharding(device)
    shapes = [
        [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding) for leaf in jax.tree.leaves(argument)]
        for argument in arguments
    ]
    key = cache.extended(key, [[(x.shape, x.dtype) for x in leaves] for leaves in shapes], device.platform, device.id)

    def on_leaves(*leaves: list[Any]) -> list[Any]:
        return jax.tree.leaves(function(*map(jax.tree.unflatten, structures, leaves)))

    def load(saved: Any) -> Callable:
        code, given, returned = saved
        return serialize_executable.deserialize_and_load(code, given, returned, device.client, [device])

    executable = cache.find(key, load)
    if executable is None:
        new = jit(on_leaves, donate_argnums=donated).lower(*shapes).compile()
        # Where JAX has a cache of its own, it may have loaded this from there, and then cannot save it again.
        can_be_saved = key and device.platform == "cpu" and not jax.config.values["jax_compilation_cache_dir"]
        executable = cache.keep(key, new, serialize_executable.serialize(new) if can_be_saved else None)
    return lambda *given: executable(*map(jax.tree.leaves, given))


@functools.cache
def _known_options() -> dict[str, Any]:
    """XLA's experimental options come and go, and it refuses one that it does not know."""
    try:
        jax.jit(lambda: 0).lower().compile(_CPU_OPTIONS)  # type: ignore[arg-type]
    except jax.errors.JaxRuntimeError:
        return {}
    return _CPU_OPTIONS
