"""Which entries of a learner's table stand for forbidden actions."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from batchq.api.errors import BatchqError
from batchq.api.world import World
from batchq.step.checked import CheckedWorld
from batchq.step.sampler import Sampler, Stream
from batchq.tracing.jaxprs import used_arguments

_MOST_SEARCHED = 100_000  # pairs of state and action, for which the exact model is built only to read its masks


def forbidden(world: World) -> Any:
    """(state, action), or None if nothing is forbidden or that does not follow from what the learner sees.

    As in a `Solution`, nothing is forbidden in a state that has no actions.
    """
    if not world.has_masks:
        return None
    # A subclass that changes `allowed` must not inherit the table of its base.
    owner = next(cls for cls in type(world).__mro__ if "allowed" in vars(cls))
    allowed = world.allowed_by_state() if "allowed_by_state" in vars(owner) else None
    if allowed is None:
        allowed = _where_the_state_is_seen(world)
    if allowed is None:
        allowed = _from_the_model(world)
    return None if allowed is None else ~allowed & allowed.any(axis=1, keepdims=True)


def varies_with_floats(world: World) -> bool:
    """Whether worlds that differ only in their float fields may forbid different actions."""
    used = used_arguments(lambda world, state: CheckedWorld(world).allowed(state), world, _state_shapes(world))
    return any(isinstance(leaf, float) and at in used for at, leaf in enumerate(jax.tree.leaves(world)))


def _state_shapes(world: World) -> Any:
    def start(world: World, word: jax.Array) -> Any:
        return CheckedWorld(world).start(Sampler.at((word, word), 0, Stream.START))

    return jax.eval_shape(start, world, np.uint32(0))


def _where_the_state_is_seen(world: World) -> Any:
    """For a world in which the learner sees one integer of the state, and nothing else decides the mask."""
    shapes = _state_shapes(world)
    checked, (leaves, structure) = CheckedWorld(jax.tree.map(jnp.asarray, world)), jax.tree.flatten(shapes)

    def read(state: Any) -> Any:
        return checked.observe(state), checked.allowed(state)

    if not used_arguments(checked.allowed, shapes):
        always = checked.allowed(jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes))
        return jnp.broadcast_to(always, (checked.n_states, checked.n_actions))
    used = used_arguments(read, shapes)
    if len(used) != 1 or leaves[min(used)].shape or leaves[min(used)].dtype.kind not in "iu":
        return None

    def at(index: jax.Array) -> Any:
        parts = [index.astype(x.dtype) if n in used else jnp.zeros(x.shape, x.dtype) for n, x in enumerate(leaves)]
        return read(jax.tree.unflatten(structure, parts))

    is_the_state_itself = type(world).observe is World.observe
    # One state beyond each end shows an observation that lumps states together.
    observed, allowed = jax.jit(jax.vmap(at))(jnp.arange(-1, checked.n_states + 1))
    if is_the_state_itself or (
        not isinstance(observed, jax.core.Tracer) and np.array_equal(observed, np.arange(-1, checked.n_states + 1))
    ):
        return allowed[1:-1]
    return None


def _from_the_model(world: World) -> np.ndarray | None:
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in (jnp.zeros(()), *jax.tree.leaves(world)))
    if is_traced or world.n_states * world.n_actions > _MOST_SEARCHED:
        return None
    from batchq.exact.search import small_model  # here, because it loads SciPy

    try:
        exact = small_model(world)
    except BatchqError:  # it has none, or has a fault that the runs will name
        return None
    live = ~exact.terminal
    return exact.met if (exact.met[exact.observed[live]] == exact.allowed[live]).all() else None
