"""Fingerprints of the code that a user wrote, traced apart from our step and our random number generator."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.typing import ArrayLike, DTypeLike

from batchq.api.chance import Chance
from batchq.api.component import user_defined_parts
from batchq.api.learner import Observation, Transition
from batchq.step.conform import conform
from batchq.step.program import Program
from batchq.step.step import transition_shapes
from batchq.tracing.fingerprints import Fingerprint, digest, fingerprint
from batchq.tracing.fresh import call_anew


def of_world(program: Program) -> Fingerprint | None:
    """None if all of the world is built in."""
    if not user_defined_parts(program.world.world):
        return None

    shapes, structure = jax.tree.flatten(program.shapes.state)  # so that the names of its parts do not count

    def methods(components: tuple, leaves: list[Array], action: Array) -> tuple:
        world, _ = program.template.convert(*components)
        state = jax.tree.unflatten(structure, leaves)
        dynamics = (
            world.start(_SymbolicChance()),
            world.step(state, action, _SymbolicChance()),
            world.restart(state, _SymbolicChance()),
        )
        sizes = world.n_states, world.n_actions, program.rules.max_episode_steps or 0
        return dynamics, world.observe(state), world.allowed(state), sizes

    return fingerprint(methods, (program.world.world, program.learner), shapes, np.int32(0))


def of_learner(program: Program) -> Fingerprint | None:
    """None if all of the learner is built in."""
    if not user_defined_parts(program.learner):
        return None

    shapes, structure = jax.tree.flatten(program.shapes.memory)

    def methods(components: tuple, leaves: list[Array], t: Transition) -> tuple:
        world, learner = program.template.convert(*components)
        memory = jax.tree.unflatten(structure, leaves)
        first_plan = [0] if program.plans_first else []
        return (
            call_anew(learner, learner.init, world.world, _SymbolicChance()),
            call_anew(learner, learner.act, memory, Observation(t.state, t.allowed, t.time), _SymbolicChance()),
            call_anew(learner, learner.update, memory, t, _SymbolicChance()),
            (*first_plan, program.replan_every, call_anew(learner, learner.replan, memory, _SymbolicChance()))
            if program.replan_every
            else None,
            call_anew(learner, learner.values, memory),
        )

    transition = transition_shapes(program.world, program.rules)
    return fingerprint(methods, (program.world.world, program.learner), shapes, transition)


_draw = Primitive("draw")
_draw.def_abstract_eval(lambda *_, shape, dtype, history: jax.core.ShapedArray(shape, dtype))


class _SymbolicChance(Chance):
    """Draws that can only be traced. Each is known by what was asked for, and by the draws before it."""

    def __init__(self, history: str = "") -> None:
        super().__init__()
        self._history = history

    def _next(self, kind: str, dtype: DTypeLike, shape: tuple[int, ...], *given: ArrayLike) -> Array:
        self._history = digest([self._history, kind, shape])
        operands = map(jnp.asarray, given)
        drawn: Array = _draw.bind(*operands, shape=shape, dtype=np.dtype(dtype), history=self._history)
        return drawn

    def _bernoulli(self, p: Array, shape: tuple[int, ...]) -> Array:
        return self._next("bernoulli", bool, shape, p)

    def _integer(self, n: ArrayLike, shape: tuple[int, ...]) -> Array:
        return self._next("integer", np.int32, shape, n)

    def _categorical(self, probs: Array, shape: tuple[int, ...]) -> Array:
        return self._next("categorical", np.int32, shape, probs)

    def _uniform(self, shape: tuple[int, ...]) -> Array:
        return self._next("uniform", float, shape)

    def _normal(self, shape: tuple[int, ...]) -> Array:
        return self._next("normal", float, shape)

    def _loop(self, n: ArrayLike, body: Callable[[Array, Any, Chance], Any], carry: Any) -> Any:
        self._history = digest([self._history, "loop"])
        history = self._history

        def iteration(index: Array, carry: Any) -> Any:
            after = body(index, carry, _SymbolicChance(history))
            return conform(after, carry, "the body of chance.loop", "its first carry")

        return jax.lax.fori_loop(jnp.int32(0), jnp.asarray(n, jnp.int32), iteration, carry)
