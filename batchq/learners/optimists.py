"""Planners that explore on purpose, by believing more than they have seen."""

from typing import Annotated

import jax.numpy as jnp
from jax import Array

from batchq.api.chance import Chance
from batchq.api.fields import Finite, Range
from batchq.learners.model_based import Memory, Planner

_LONGEST = 1000  # steps that an unknown pair is taken to pay for, even at gamma = 1
_ATTEMPTS = 3


class RMax(Planner):
    """Takes a pair to pay `r_max` for ever until it has been tried `known_after` times.

    `r_max` must be at least the world's largest reward. Brafman and Tennenholtz (2002).
    """

    __revision__ = 2

    r_max: Finite = 1.0
    known_after: Annotated[float, Range(1)] = 5.0
    replan_every: int = 10

    def model(self, memory: Memory, chance: Chance) -> tuple[Array, Array]:
        known, hope = memory.visits >= self.known_after, self.r_max / jnp.maximum(1 - self.gamma, 1 / _LONGEST)
        hope = jnp.maximum(hope, self.r_max)  # where every step costs, the best that can happen is an ending
        p = jnp.where(known[..., None], memory.arrivals / memory.visits[..., None], 0)
        return p, jnp.where(known, memory.mean_reward, hope)


class PSRL(Planner):
    """Posterior sampling: it draws a world from its beliefs, and acts as is best there until the next plan.

    Where a pair leads, an ending included, has a Dirichlet prior that counts for `prior_visits`. Its mean reward
    has the prior N(0, `reward_scale`^2), and rewards are taken to be as noisy. Strens (2000).
    """

    __revision__ = 2

    prior_visits: Annotated[float, Range(1e-6)] = 1.0
    reward_scale: Annotated[float, Range(0)] = 1.0

    def model(self, memory: Memory, chance: Chance) -> tuple[Array, Array]:
        endings = memory.visits - memory.arrivals.sum(axis=-1)
        counts = jnp.concatenate([memory.arrivals, endings[..., None]], axis=-1)
        p, n = dirichlet(counts + self.prior_visits / counts.shape[-1], chance), memory.visits + 1
        reward = memory.mean_reward * (n - 1) / n + self.reward_scale / jnp.sqrt(n) * chance.normal(n.shape)
        return p[..., :-1], reward


def dirichlet(weights: Array, chance: Chance) -> Array:
    """Along the last axis, from Marsaglia and Tsang's (2000) gamma variates. They are kept as logarithms.

    An attempt succeeds at least 95 times in 100. If none does, the variate is its mode.
    """
    d = weights + 1 - 1 / 3
    z = chance.normal((_ATTEMPTS, *d.shape))
    v = jnp.maximum(1 + z / jnp.sqrt(9 * d), 1e-10) ** 3
    log_u, log_v = jnp.log(chance.uniform((_ATTEMPTS + 1, *d.shape))), jnp.log(v)
    accepted, chosen = log_u[1:] < z * z / 2 + d * (1 - v + log_v), jnp.zeros_like(d)
    for attempt in range(_ATTEMPTS):
        chosen = jnp.where(accepted[attempt], log_v[attempt], chosen)
    logarithm = chosen + log_u[0] / weights
    sizes = d * jnp.exp(logarithm - logarithm.max(axis=-1, keepdims=True))
    return sizes / sizes.sum(axis=-1, keepdims=True)
