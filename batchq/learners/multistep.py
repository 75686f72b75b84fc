"""Rules that pass a reward back over many steps at once. Sutton and Barto, Chapters 7 and 12."""

from abc import abstractmethod
from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from batchq.api.chance import Chance
from batchq.api.fields import Probability, Range
from batchq.api.learner import FixedPoint, Transition
from batchq.api.world import World
from batchq.learners.bellman import greedy
from batchq.learners.one_step import Sarsa
from batchq.learners.targets import n_step_target, q_learning_next_value
from batchq.schedules import schedule_value


class NStepMemory(NamedTuple):
    """The memory of `NStepSarsa`. It buffers the last n steps, newest first.

    Attributes:
        q, visits, next_action: as in `SarsaMemory`.
        states, actions: those of each buffered step, of shape (n,).
        returns: the discounted sum of the rewards since each step.
        discounts: the discount that each step puts on the next reward.
        n_pending: how many of the steps have not had their update yet.

    >>> memory = bq.rollout(bq.worlds.Track(), bq.learners.NStepSarsa(n=3, gamma=0.5), seed=0, steps=5).memory
    >>> memory.discounts.tolist(), int(memory.n_pending)
    ([0.5, 0.25, 0.125], 2)
    """

    q: Array
    visits: Array | None
    next_action: Array
    states: Array
    actions: Array
    returns: Array
    discounts: Array
    n_pending: Array


class NStepSarsa(Sarsa[NStepMemory]):
    """The target is n rewards, discounted, and then gamma^n * Q of the pair that follows them.

    When an episode ends, the pairs that are still pending are updated with the rewards that they have.

    Args:
        alpha, gamma, epsilon, initial_q, ties, explore: as in `TDLearner`.
        n: the number of rewards in a target.

    >>> learner = bq.learners.NStepSarsa(n=8, alpha=0.2)
    >>> bq.rollout(bq.worlds.Cliff(), learner, seed=0, steps=100).q.shape
    (48, 4)
    """

    n: Annotated[int, Range(1, 10_000)] = 4

    def init(self, world: World, chance: Chance) -> NStepMemory:
        states = jnp.zeros(self.n, jnp.int32)
        actions = jnp.zeros(self.n, jnp.int32)
        returns = jnp.zeros(self.n)
        discounts = jnp.zeros(self.n)
        base = super().init(world, chance)
        return NStepMemory(base.q, base.visits, base.next_action, states, actions, returns, discounts, jnp.int32(0))

    def learn(self, memory: NStepMemory, transition: Transition) -> NStepMemory:
        states = _push(transition.state, memory.states)
        actions = _push(transition.action, memory.actions)
        returns = _push(0, memory.returns)
        discounts = _push(1, memory.discounts)

        returns = returns + discounts * transition.reward
        discounts = discounts * self.gamma
        n_pending = memory.n_pending + 1
        targets = n_step_target(returns, discounts, self.next_value(memory, transition), transition.terminated)

        # The oldest step is due once it has n rewards. At the end of an episode, all are.
        ended = transition.terminated | transition.truncated
        n_due = jnp.where(ended, n_pending, n_pending == self.n)

        def update_oldest(iteration: Array, q: Array) -> Array:
            step = n_pending - 1 - iteration
            return self.updated_q(memory._replace(q=q), states[step], actions[step], targets[step], transition.time)

        q = jax.lax.fori_loop(jnp.int32(0), n_due, update_oldest, memory.q)
        return memory._replace(
            q=q,
            states=states,
            actions=actions,
            returns=returns,
            discounts=discounts,
            n_pending=n_pending - n_due,
        )


def _push(newest: ArrayLike, buffer: Array) -> Array:
    """The buffer with a new first entry, and without its last."""
    return jnp.append(jnp.asarray(newest, buffer.dtype), buffer[:-1])


class TraceMemory(NamedTuple):
    """The memory of `SarsaLambda` and `QLambda`.

    Attributes:
        q, visits, next_action: as in `SarsaMemory`.
        eligibility: the trace of each state and action, with the shape of `q`.

    >>> learner = bq.learners.SarsaLambda(gamma=1, lam=0.5)
    >>> float(bq.rollout(bq.worlds.Track(), learner, seed=0, steps=5).memory.eligibility.max())
    0.5
    """

    q: Array
    visits: Array | None
    next_action: Array
    eligibility: Array


class _TraceLearner(Sarsa[TraceMemory]):
    """Q += alpha * td_error * eligibility, for the whole table. The traces then decay by gamma * lam."""

    lam: Probability = 0.9
    traces: Literal["replacing", "accumulating"] = "replacing"

    @abstractmethod
    def keep_traces(self, memory: TraceMemory, transition: Transition) -> Array:
        """Whether the traces are kept after this step. The end of an episode clears them in any case."""

    def init(self, world: World, chance: Chance) -> TraceMemory:
        base = super().init(world, chance)
        eligibility = jnp.zeros((world.n_states, world.n_actions))
        return TraceMemory(base.q, base.visits, base.next_action, eligibility)

    def learn(self, memory: TraceMemory, transition: Transition) -> TraceMemory:
        pair = transition.state, transition.action
        target = self.target(transition.reward, transition.terminated, self.next_value(memory, transition))
        td_error = target - memory.q[pair]

        if self.traces == "replacing":
            eligibility = memory.eligibility.at[pair].set(1)
        else:
            eligibility = memory.eligibility.at[pair].add(1)

        visits = None if memory.visits is None else jnp.maximum(memory.visits, 1)
        alpha = schedule_value(self.alpha, visits, transition.time)
        keep = self.keep_traces(memory, transition) & ~transition.terminated & ~transition.truncated
        decay = jnp.where(keep, self.gamma * self.lam, 0)
        return memory._replace(q=memory.q + alpha * td_error * eligibility, eligibility=decay * eligibility)


class SarsaLambda(_TraceLearner):
    """Sarsa whose TD error goes to all recent pairs, by traces that decay by gamma * lam a step.

    Args:
        alpha, gamma, epsilon, initial_q, ties, explore: as in `TDLearner`.
        lam: lambda. At 0 this is one-step Sarsa, and at 1 it is close to Monte Carlo.
        traces: "replacing" sets the trace of a visited pair to 1, and "accumulating" adds 1 to it.

    >>> learner = bq.learners.SarsaLambda(lam=[0, 0.5, 0.9])
    >>> bq.sweep(bq.worlds.Track(), learner, seeds=2, steps=100).mean_reward.dims
    ('lam', 'seed')
    """

    def keep_traces(self, memory: TraceMemory, transition: Transition) -> Array:
        return jnp.bool_(True)


class QLambda(_TraceLearner):
    """Watkins's Q(lambda): Q-learning with traces, which are cut when it explores.

    Args:
        alpha, gamma, epsilon, initial_q, ties, explore: as in `TDLearner`.
        lam, traces: as in `SarsaLambda`.

    >>> learner = bq.learners.QLambda(lam=0.8, traces="accumulating")
    >>> bq.rollout(bq.worlds.Track(), learner, seed=0, steps=100).q.shape
    (10, 3)
    """

    def next_value(self, memory: TraceMemory, transition: Transition) -> Array:
        return q_learning_next_value(memory.q[transition.next_state], transition.next_allowed)

    def keep_traces(self, memory: TraceMemory, transition: Transition) -> Array:
        is_greedy = greedy(memory.q[transition.next_state], transition.next_allowed, "random")
        return is_greedy[memory.next_action]

    def fixed_point(self) -> FixedPoint:
        return FixedPoint(self.gamma)
