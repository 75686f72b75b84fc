"""The action masks that a learner with a model remembers. In a world with no masks, they are None."""

import jax.numpy as jnp
from jax import Array

from batchq.api.learner import Transition
from batchq.api.world import World


def unseen_masks(world: World) -> Array | None:
    """All actions count as allowed in a state that has not been seen."""
    return jnp.ones((world.n_states, world.n_actions), bool) if world.has_masks else None


def remembered_masks(masks: Array | None, transition: Transition) -> Array | None:
    """With those of the transition's two states. That of a terminal state says nothing."""
    if masks is None:
        return None
    next_allowed = jnp.where(transition.terminated, masks[transition.next_state], transition.next_allowed)
    return masks.at[transition.next_state].set(next_allowed).at[transition.state].set(transition.allowed)


def allowed_in(masks: Array | None, states: Array, n_actions: int) -> Array:
    return jnp.ones((*states.shape, n_actions), bool) if masks is None else masks[states]
