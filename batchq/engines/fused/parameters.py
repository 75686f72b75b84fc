"""Handing an equation's parameters to its rule."""

import functools
import inspect
from collections.abc import Callable, Collection

from jax.extend.core import JaxprEqn

from batchq.engines.base import Unsupported

_HINTS = {"weak_type", "sharding", "out_sharding", "indices_are_sorted", "unique_indices", "unroll"}
"""Parameters that make no difference to the numbers."""


@functools.cache
def _keywords(rule: Callable) -> Collection[str] | None:
    """The names that a rule accepts, or None if it accepts any."""
    parameters = inspect.signature(rule).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return None
    return parameters.keys()


def with_parameters(rule: Callable, eqn: JaxprEqn) -> Callable:
    """`rule` with the equation's parameters. One that it does not accept must be empty, or it might matter."""
    accepted = _keywords(rule)
    parameters = {}
    for key, value in eqn.params.items():
        if key in _HINTS:
            continue
        if accepted is None or key in accepted:
            parameters[key] = value
        elif value is not None and value != ():
            raise Unsupported(f"the parameter {key}={value}")
    return functools.partial(rule, **parameters)
