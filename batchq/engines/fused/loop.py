"""A loop over one run's step, as jaxprs. It is all that the compiler knows of a program."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

from batchq.engines.fused.arithmetic import RULES
from batchq.tracing import portable
from batchq.tracing.jaxprs import aval_of
from batchq.tracing.loops import for_a_kernel
from batchq.tracing.one_row import by_rows


@dataclass(frozen=True)
class Loop:
    """Make one by `trace_loop`. The counts of a run are int64 leaves of its carry, and are named by their positions."""

    step: ClosedJaxpr
    """`carry = step(data, fixed, carry)`."""
    is_due: ClosedJaxpr
    """`is_due(carry, end, max_steps)`. It is asked when `progress` comes to the end of `window`, and at a limit."""
    close: ClosedJaxpr
    """`carry, points = close(carry)`, which follows where that holds."""
    data: tuple[np.ndarray, ...]
    """Arrays that all runs share."""
    clock: int
    """It goes up by 1 in each step."""
    progress: int
    """If it is the clock, the runs of a call are in lockstep: all are at one time, and in one window."""
    window: int

    @property
    def is_lockstep(self) -> bool:
        return self.progress == self.clock

    @property
    def carry(self) -> list[Any]:
        return list(self.close.in_avals)

    @property
    def fixed(self) -> list[Any]:
        """What stays the same for one run."""
        return list(self.step.in_avals[len(self.data) : -len(self.carry)])

    @property
    def points(self) -> list[Any]:
        return [aval_of(atom) for atom in self.close.jaxpr.outvars[len(self.carry) :]]


def lowerable(function: Callable) -> Callable:
    """`function` in the primitives that the compiler has rules for."""
    return by_rows(portable.explicit(function), RULES)


def trace_loop(
    step: Callable, is_due: Callable, close: Callable, counts: Callable, data: tuple, fixed: Any, carry: Any
) -> Loop:
    """`step` must be made of functions from `lowerable`.

    `counts(carry)` picks out the clock, the progress and the window.
    The data is traced as arguments, as in the scan engine, so that both divide by one alike.
    """
    leaves, structure = jax.tree.flatten(carry)
    positions = jax.tree.unflatten(structure, range(len(leaves)))
    with for_a_kernel():
        traced_step = jax.make_jaxpr(step)(data, fixed, carry)
    return Loop(
        traced_step,
        jax.make_jaxpr(is_due)(carry, np.int64(0), np.int64(0)),
        jax.make_jaxpr(portable.explicit(close))(carry),
        data,
        *counts(positions),
    )
