"""Users' `jax.pure_callback`s, in 64 bits on any thread.

XLA may call back from a thread of its own, where JAX's 64-bit mode is off. There it would round a callback's arguments
to 32 bits and refuse its results. So each 64-bit number crosses as two 32-bit words.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from batchq.tracing.jaxprs import Site


def in_words(site: Site, *operands: Any) -> list[Array]:
    """A rule for `rewritten`."""
    callback, results = site.params["callback"], site.params["result_avals"]
    dtypes = [operand.dtype for operand in operands]

    def on_host(*words: Any) -> list[np.ndarray]:
        with jax.enable_x64(True):
            returned = callback(*map(jnp.asarray, map(_joined_on_host, words, dtypes)))
        return [_split_on_host(np.asarray(x, result.dtype)) for x, result in zip(returned, results, strict=True)]

    shapes = [jax.eval_shape(_split, result) for result in results]
    words = jax.pure_callback(on_host, shapes, *map(_split, operands), vmap_method=site.params["vmap_method"])
    return [_joined(x, result.dtype) for x, result in zip(words, results, strict=True)]


def _split(x: Array) -> Array:
    return lax.bitcast_convert_type(x, np.uint32) if x.dtype.itemsize == 8 else x


def _joined(words: Array, dtype: np.dtype) -> Array:
    return lax.bitcast_convert_type(words, dtype) if dtype.itemsize == 8 else words


def _split_on_host(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(x[..., None]).view(np.uint32) if x.dtype.itemsize == 8 else x


def _joined_on_host(words: Array, dtype: np.dtype) -> np.ndarray:
    return np.ascontiguousarray(words).view(dtype)[..., 0] if dtype.itemsize == 8 else np.asarray(words)
