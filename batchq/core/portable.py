"""Arithmetic whose bits do not depend on how it is compiled.

One ulp can flip an argmax, and from there two runs part ways for good. Left alone, XLA adds up a row in
an order that depends on the block's size, and merges `a * b + c` into one rounding where it sees fit.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from batchq.core.jaxprs import Rule, bind, rewritten

_SHORT_SUM = 16  # terms; XLA adds up to 32 in order, and more as a tree
_SMALL_PRODUCT = 4096  # terms; a larger matrix product is left to XLA


def explicit(function: Callable) -> Callable:
    """`function` with every float operation spelled out, in one fixed order."""
    rules = {"reduce_sum": _reduce_sum, "dot_general": _dot_general}
    return rewritten(function, _on_floats(rules))


def for_xla(function: Callable) -> Callable:
    """`explicit(function)`, with each result that XLA might merge into the next operation kept apart."""
    rules = {"mul": _rounded, "div": _rounded, "reduce_sum": _left_to_right}
    return rewritten(explicit(function), _on_floats(rules))


def _on_floats(rules: dict[str, Any]) -> dict[str, Rule]:
    def rule(eqn: JaxprEqn, *operands: Any) -> Any:
        floating = jnp.issubdtype(eqn.outvars[0].aval.dtype, jnp.floating)  # type: ignore[attr-defined]
        return rules[eqn.primitive.name](eqn, *operands) if floating else NotImplemented

    return dict.fromkeys(rules, rule)


def _apart(x: Array) -> Array:
    return lax.select(x == x, x, lax.full_like(x, np.nan))  # `optimization_barrier` does not stop the merging


def _rounded(eqn: JaxprEqn, *operands: Array) -> Array:
    return _apart(bind(eqn, operands)[0])


def _left_to_right(eqn: JaxprEqn, x: Array) -> Array:
    """A sum that XLA does not recognise as one, and so cannot reorder."""
    return lax.reduce(x, np.zeros((), x.dtype), lambda a, b: _apart(a + b), eqn.params["axes"])


def _sum(x: Array) -> Array:
    """The sum over the last axis. A long one is folded in half until it is short."""
    size, half = x.shape[-1], x.shape[-1] // 2
    if size <= _SHORT_SUM:
        return lax.reduce_sum(x, [x.ndim - 1])
    folded = _sum(x[..., :half] + x[..., half : 2 * half])
    return folded + x[..., -1] if size % 2 else folded


def _reduce_sum(eqn: JaxprEqn, x: Array) -> Array:
    axes = eqn.params["axes"]
    if x.size == 0:
        return NotImplemented
    x = jnp.moveaxis(x, axes, range(-len(axes), 0))
    return _sum(x.reshape(*x.shape[: x.ndim - len(axes)], -1))


def _dot_general(eqn: JaxprEqn, a: Array, b: Array) -> Array:
    (a_summed, b_summed), (a_batch, b_batch) = eqn.params["dimension_numbers"]
    result: Any = eqn.outvars[0].aval
    terms = math.prod(a.shape[axis] for axis in a_summed)
    if not 0 < terms * result.size <= _SMALL_PRODUCT:
        return bind(eqn, (a, b), precision=(lax.Precision.HIGHEST,) * 2)[0]  # no TF32 on a GPU

    def arranged(x: Array, batch: tuple[int, ...], summed: tuple[int, ...]) -> Array:
        free = [axis for axis in range(x.ndim) if axis not in (*batch, *summed)]
        x = jnp.transpose(x.astype(result.dtype), (*batch, *free, *summed))
        return x.reshape(math.prod(x.shape[: len(batch)]), -1, terms)

    products = arranged(a, a_batch, a_summed)[:, :, None] * arranged(b, b_batch, b_summed)[:, None]
    return _sum(products).reshape(result.shape)
