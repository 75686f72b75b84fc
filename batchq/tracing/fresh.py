"""Tracing a user's code anew.

JAX remembers its trace of any named function that is jitted, or given to `lax.cond` or a loop. So it would not see
that a global which the function reads has been edited since the last sweep.
"""

import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from batchq.api.component import user_defined_parts

T = TypeVar("T")

_generation = jax.make_user_context()  # JAX keeps traces apart by its value
_numbers = itertools.count(1)
_current = 0


def forget_traces() -> None:
    """Of the code that `call_anew` has called. JAX's other caches stay as they are."""
    global _current
    _current = next(_numbers)


def call_anew(owner: object, function: Callable[..., T], *arguments: Any) -> T:
    """Call a function, or a method of the component `owner`. Built-in code keeps its traces, which saves time."""
    if not user_defined_parts(owner):
        return function(*arguments)
    with _generation(_current):
        return function(*arguments)
