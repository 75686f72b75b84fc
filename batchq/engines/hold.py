"""Holding some runs still while the rest of their block moves on."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from batchq.tracing.jaxprs import bind, interpret, rewritten


def unless(held: Array, function: Callable[[Any], Any], carry: Any) -> Any:
    """`carry if held else function(carry)`, for one run.

    A `where` over a whole table costs ten times the step itself. So where a leaf only has cells written
    into it, we send those writes out of bounds, where they are dropped.
    """
    before, structure = jax.tree.flatten(carry)
    closed = jax.make_jaxpr(rewritten(function, {}))(carry)  # with calls inlined
    writes = _writes_in_place(closed)
    masked = {id(eqn) for chain in writes.values() for eqn in chain}

    def apply(eqn: JaxprEqn, operands: list[Any]) -> list[Any]:
        if id(eqn) not in masked:
            return bind(eqn, operands)
        table, indices, updates = operands
        indices = jnp.where(held, jnp.iinfo(indices.dtype).max, indices)
        return bind(eqn, (table, indices, updates), unique_indices=False, indices_are_sorted=False)

    after = interpret(closed, before, apply)
    kept = [new if i in writes else jnp.where(held, before[i], new) for i, new in enumerate(after)]
    return jax.tree.unflatten(structure, kept)


def _writes_in_place(closed: ClosedJaxpr) -> dict[int, list[JaxprEqn]]:
    """The leaves that are changed by scatters alone, and those scatters."""
    makers = {id(var): eqn for eqn in closed.jaxpr.eqns for var in eqn.outvars}
    writes = {}
    for position, (first, var) in enumerate(zip(closed.jaxpr.invars, closed.jaxpr.outvars, strict=True)):
        chain = []
        while (eqn := makers.get(id(var))) and _can_be_dropped(eqn):
            chain.append(eqn)
            var = eqn.invars[0]
        if var is first:
            writes[position] = chain
    return writes


def _can_be_dropped(eqn: JaxprEqn) -> bool:
    return (
        eqn.primitive.name.startswith("scatter")
        and eqn.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
        and bool(eqn.params["dimension_numbers"].scatter_dims_to_operand_dims)
        and eqn.invars[1].aval.dtype.itemsize >= 4  # type: ignore[attr-defined]
    )
