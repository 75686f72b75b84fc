"""One-step temporal-difference control. The rules differ only in their targets."""

from abc import abstractmethod
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from batchq.core.bellman import epsilon_greedy_value, greedy_value
from batchq.core.chance import Chance
from batchq.core.fields import Finite, Probability
from batchq.core.learner import Learner, Observation, Transition
from batchq.core.world import World
from batchq.learners.exploration import Ties, epsilon_greedy


class Memory(NamedTuple):
    q: Array
    next_action: Array | None = None
    """An action that the learner has committed itself to, or -1."""


class TDLearner(Learner):
    """Q(s, a) += alpha * (r + gamma * next_value - Q(s, a)), acting epsilon-greedily on Q.

    A new rule of this family defines `next_value`.
    """

    alpha: Probability = 0.1
    gamma: Probability = 0.95
    epsilon: Probability = 0.1
    initial_q: Finite = 0.0
    ties: Ties = "random"

    @abstractmethod
    def next_value(self, memory: Memory, transition: Transition) -> Array:
        """What the rule takes the next state to be worth."""

    def init(self, world: World, chance: Chance) -> Memory:
        return Memory(q=jnp.full((world.n_states, world.n_actions), self.initial_q))

    def act(self, memory: Memory, observation: Observation, chance: Chance) -> Array:
        return epsilon_greedy(memory.q[observation.state], observation.allowed, self.epsilon, self.ties, chance)

    def update(self, memory: Memory, transition: Transition, chance: Chance) -> Memory:
        q, s, a = memory.q, transition.state, transition.action
        future = jnp.where(transition.terminated, 0, self.next_value(memory, transition))
        target = transition.reward + self.gamma * future
        return memory._replace(q=q.at[s, a].set(q[s, a] + self.alpha * (target - q[s, a])))

    def values(self, memory: Memory) -> Array:
        return memory.q


class QLearning(TDLearner):
    """Off-policy: the target is r + gamma * max Q(s', .). Watkins (1989)."""

    def next_value(self, memory: Memory, transition: Transition) -> Array:
        return greedy_value(memory.q[transition.next_state], transition.next_allowed)


class ExpectedSarsa(TDLearner):
    """Neal's rule: the target is r + gamma * (epsilon * mean Q(s', .) + (1 - epsilon) * max Q(s', .)).

    It converges to the values of the best epsilon-greedy policy, not to Q*.
    """

    def next_value(self, memory: Memory, transition: Transition) -> Array:
        return epsilon_greedy_value(memory.q[transition.next_state], transition.next_allowed, self.epsilon)


class Sarsa(TDLearner):
    """On-policy: the target is r + gamma * Q(s', a'), and a' is the action taken next.

    Rummery and Niranjan (1994).
    """

    def next_value(self, memory: Memory, transition: Transition) -> Array:
        return memory.q[transition.next_state, memory.next_action]

    def init(self, world: World, chance: Chance) -> Memory:
        return super().init(world, chance)._replace(next_action=jnp.int32(-1))

    def act(self, memory: Memory, observation: Observation, chance: Chance) -> Array:
        committed = jnp.asarray(memory.next_action)
        return jnp.where(committed >= 0, committed, super().act(memory, observation, chance))

    def update(self, memory: Memory, transition: Transition, chance: Chance) -> Memory:
        ahead = Observation(transition.next_state, transition.next_allowed, transition.time + 1)
        action = super().act(memory, ahead, chance)
        memory = super().update(memory._replace(next_action=action), transition, chance)
        return memory._replace(next_action=jnp.where(transition.terminated | transition.truncated, -1, action))
