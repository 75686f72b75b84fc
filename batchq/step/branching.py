"""How many states a step can lead to, as far as a world's code shows."""

import math

import jax
import jax.numpy as jnp

from batchq.api.world import World
from batchq.step.checked import CheckedWorld
from batchq.step.enumerator import Enumerator, NotEnumerable


def most_successors(world: World) -> int:
    """No state and action leads to more observed states than this.

    Where the learner sees the whole state, that is at most the number of outcomes of a step's draws.
    """
    checked = CheckedWorld(world)
    if type(world).observe is not World.observe:
        return checked.n_states
    outcomes = []

    def count_outcomes() -> None:
        chance = Enumerator()
        checked.step(checked.start(Enumerator()), jnp.int32(0), chance)
        outcomes.append(checked.n_states if chance.traced_arities else math.prod(chance.arities))

    try:
        jax.eval_shape(count_outcomes)
    except NotEnumerable:
        return checked.n_states
    return min(*outcomes, checked.n_states)
