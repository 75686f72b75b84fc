"""Broken contracts that only show at run time. JAX clamps a bad index and carries on; we do not."""

import functools
import operator
from enum import IntEnum
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from batchq.step.checked import CheckedWorld


class Code(IntEnum):
    NONE = 0
    STATE = 1
    NO_ACTION = 2
    ACTION = 3
    FORBIDDEN = 4
    REWARD = 5
    WORLD_DRAW = 6
    LEARNER_DRAW = 7


OF_THE_LEARNER = (Code.ACTION, Code.FORBIDDEN, Code.LEARNER_DRAW)


_MESSAGES = {
    Code.STATE: "{world} gave the state {value}, but n_states is {n_states}, so states run from 0 to {last_state}",
    Code.NO_ACTION: "{world}.allowed allows no action in state {value}, where the episode has not terminated",
    Code.ACTION: "{learner}.act chose the action {value}, but n_actions is {n_actions}",
    Code.FORBIDDEN: "{learner}.act chose the action {value}, which {world}.allowed forbids",
    Code.REWARD: "{world}.step gave a reward that is NaN or infinite, in state {value}",
    Code.WORLD_DRAW: "{world} gave chance a probability outside 0 to 1, or NaN",
    Code.LEARNER_DRAW: "{learner} gave chance a probability outside 0 to 1, or NaN",
}


def message(code: Any, value: Any, world: CheckedWorld, learner: str = "") -> str:
    sizes = {"n_states": world.n_states, "last_state": world.n_states - 1, "n_actions": world.n_actions}
    return _MESSAGES[Code(int(code))].format(world=world.name, learner=learner, value=int(value), **sizes)


class FirstFault(NamedTuple):
    """The first thing that went wrong in a run. It sticks."""

    code: Array
    value: Array
    """The state or action that the message names."""
    time: Array

    @classmethod
    def none(cls) -> "FirstFault":
        return cls(jnp.int32(0), jnp.int32(0), jnp.zeros((), int))

    def after(self, time: Array, checks: list[tuple[Code, Any, Array]]) -> "FirstFault":
        """Apply one step's checks, each a (code, failed, value), in the order that things happened."""

        def first() -> FirstFault:
            code, value = jnp.int32(0), jnp.int32(0)
            for candidate, failed, culprit in reversed(checks):
                code, value = jnp.where(failed, jnp.int32(candidate), code), jnp.where(failed, culprit, value)
            return FirstFault(code, value, time)

        failed = functools.reduce(operator.or_, (failed for _, failed, _ in checks), False)
        return lax.cond(failed & (self.code == 0), first, lambda: self)
