"""Rules that pass a reward back over many steps at once. Sutton and Barto, Chapters 7 and 12."""

from abc import abstractmethod
from typing import Annotated, Literal

import jax
import jax.numpy as jnp
from jax import Array

from batchq.api.chance import Chance
from batchq.api.fields import Probability, Range
from batchq.api.learner import FixedPoint, Transition
from batchq.api.world import World
from batchq.learners.bellman import greedy, greedy_value
from batchq.learners.td import Memory, Sarsa
from batchq.schedules import now


class NStepSarsa(Sarsa):
    """The target is n rewards, discounted, and then gamma^n * Q of the pair that follows them.

    When an episode ends, the pairs that are still waiting learn from the rewards that they have.
    """

    n: Annotated[int, Range(1, 10_000)] = 4

    def init(self, world: World, chance: Chance) -> Memory:
        waiting = jnp.zeros(self.n, jnp.int32), jnp.zeros(self.n, jnp.int32), jnp.zeros(self.n), jnp.zeros(self.n)
        return super().init(world, chance)._replace(more=(waiting, jnp.int32(0)))

    def learn(self, memory: Memory, t: Transition) -> Memory:
        # The newest pair is first. Each has its return so far, and the discount on what comes next.
        waiting, count = memory.more
        states, actions, returns, discounts = (
            jnp.append(jnp.asarray(new, old.dtype), old[:-1])
            for new, old in zip((t.state, t.action, 0, 1), waiting, strict=True)
        )
        returns, discounts, count = returns + discounts * t.reward, discounts * self.gamma, count + 1
        targets = returns + discounts * jnp.where(t.terminated, 0, self.next_value(memory, t))
        due = jnp.where(t.terminated | t.truncated, count, count == self.n)

        def oldest_first(turn: Array, q: Array) -> Array:
            at = count - 1 - turn
            return self.moved(memory._replace(q=q), states[at], actions[at], targets[at], t.time)

        q = jax.lax.fori_loop(jnp.int32(0), due, oldest_first, memory.q)
        return memory._replace(q=q, more=((states, actions, returns, discounts), count - due))


class _Traces(Sarsa):
    """Each step's error goes to every pair, in proportion to a trace that fades by gamma * lam a step."""

    lam: Probability = 0.9
    traces: Literal["replacing", "accumulating"] = "replacing"

    @abstractmethod
    def goes_on(self, memory: Memory, t: Transition) -> Array:
        """Whether the traces outlive this step, if the episode does."""

    def init(self, world: World, chance: Chance) -> Memory:
        return super().init(world, chance)._replace(more=jnp.zeros((world.n_states, world.n_actions)))

    def learn(self, memory: Memory, t: Transition) -> Memory:
        error = self.target(t.reward, t.terminated, self.next_value(memory, t)) - memory.q[t.state, t.action]
        here = memory.more.at[t.state, t.action]
        trace = here.set(1) if self.traces == "replacing" else here.add(1)
        alpha = now(self.alpha, None if memory.visits is None else jnp.maximum(memory.visits, 1), t.time)
        fade = jnp.where(self.goes_on(memory, t) & ~t.terminated & ~t.truncated, self.gamma * self.lam, 0)
        return memory._replace(q=memory.q + alpha * error * trace, more=fade * trace)


class SarsaLambda(_Traces):
    """Sarsa whose error goes to all recent pairs, by traces that fade by gamma * lam a step."""

    def goes_on(self, memory: Memory, t: Transition) -> Array:
        return jnp.bool_(True)


class QLambda(_Traces):
    """Watkins's Q(lambda): Q-learning with traces, which are cut when it explores."""

    def next_value(self, memory: Memory, transition: Transition) -> Array:
        return greedy_value(memory.q[transition.next_state], transition.next_allowed)

    def goes_on(self, memory: Memory, t: Transition) -> Array:
        return greedy(memory.q[t.next_state], t.next_allowed, "random")[memory.next_action]

    def fixed_point(self) -> FixedPoint:
        return FixedPoint(self.gamma)
