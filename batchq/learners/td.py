"""One-step temporal-difference control. The rules differ only in their targets."""

from abc import abstractmethod
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from batchq.api.chance import Chance
from batchq.api.errors import BatchqError
from batchq.api.fields import Probability
from batchq.api.learner import FixedPoint, Learner, Observation, Transition
from batchq.api.world import World
from batchq.learners.bellman import Ties, greedy_value
from batchq.learners.exploration import EpsilonGreedy, Exploration, Situation
from batchq.learners.initial import InitialQ, first_table
from batchq.schedules import Rate, counts_visits, now


class Memory(NamedTuple):
    q: Array
    visits: Any = None
    """Of each state and action, if something needs them."""
    next_action: Any = None
    """An action that the learner has committed itself to, or -1."""
    more: Any = None
    """Whatever else a rule keeps."""


class TDFamily(Learner):
    """What the temporal-difference learners share: their fields, their table, and how they act."""

    alpha: Rate = 0.1
    gamma: Probability = 0.95
    epsilon: Rate | None = 0.1
    initial_q: InitialQ = 0.0
    ties: Ties = "random"
    explore: Exploration | None = None

    def __init__(self, *ordered: Any, **named: Any) -> None:
        if named.get("explore") is not None:
            named.setdefault("epsilon", None)
            if len(ordered) > 2 or named["epsilon"] is not None:
                raise BatchqError(f"{type(self).__name__}: give epsilon or explore, not both")
        super().__init__(*ordered, **named)
        if self.epsilon is None and self.explore is None:
            raise BatchqError(f"{type(self).__name__}: epsilon must be a number or a schedule, got None")

    @property
    def behaviour(self) -> Exploration:
        return self.explore or EpsilonGreedy(self.epsilon)  # type: ignore[arg-type]

    def situation(self, memory: Memory, seen: Observation) -> Situation:
        visits = None if memory.visits is None else memory.visits[seen.state]
        return Situation(*seen, memory.q[seen.state], visits, self.ties)

    def init(self, world: World, chance: Chance) -> Memory:
        self.behaviour.check(world)
        shape = world.n_states, world.n_actions
        visits = jnp.zeros(shape, int) if counts_visits(self.alpha, self.behaviour) else None
        return Memory(first_table("initial_q", self.initial_q, shape, chance), visits)

    def act(self, memory: Memory, observation: Observation, chance: Chance) -> Array:
        return self.behaviour.choose(self.situation(memory, observation), chance)

    def target(self, reward: Array, terminated: Array, next_value: Array) -> Array:
        return reward + self.gamma * jnp.where(terminated, 0, next_value)

    def moved(self, memory: Memory, s: Array, a: Array, target: Array, time: Array) -> Array:
        """The table after Q(s, a) += alpha * (target - Q(s, a))."""
        alpha = now(self.alpha, None if memory.visits is None else jnp.maximum(memory.visits[s, a], 1), time)
        old = memory.q[s][a]  # by way of the row, which acting has just read
        return memory.q.at[s, a].set((old + alpha * (target - old)).astype(old.dtype))

    def values(self, memory: Memory) -> Array:
        return memory.q


class TDLearner(TDFamily):
    """Q(s, a) += alpha * (r + gamma * next_value - Q(s, a)). A new one-step rule defines `next_value`."""

    @abstractmethod
    def next_value(self, memory: Memory, transition: Transition) -> Array:
        """What the rule takes the next state to be worth."""

    def update(self, memory: Memory, transition: Transition, chance: Chance) -> Memory:
        return self.learn(counted(memory, transition), transition)

    def learn(self, memory: Memory, t: Transition) -> Memory:
        target = self.target(t.reward, t.terminated, self.next_value(memory, t))
        return memory._replace(q=self.moved(memory, t.state, t.action, target, t.time))


def counted(memory: Memory, transition: Transition) -> Memory:
    if memory.visits is None:
        return memory
    return memory._replace(visits=memory.visits.at[transition.state, transition.action].add(1))


class QLearning(TDLearner):
    """Off-policy: the target is r + gamma * max Q(s', .).

    It converges to Q*, however it behaves. Watkins (1989).
    """

    def next_value(self, memory: Memory, transition: Transition) -> Array:
        return greedy_value(memory.q[transition.next_state], transition.next_allowed)

    def fixed_point(self) -> FixedPoint:
        return FixedPoint(self.gamma)


class ExpectedSarsa(TDLearner):
    """Neal's rule: the target is r + gamma * (epsilon * mean Q(s', .) + (1 - epsilon) * max Q(s', .)).

    That is the expected Q of its own next action. It converges to the values of the best epsilon-greedy
    policy, not to Q*.
    """

    def next_value(self, memory: Memory, transition: Transition) -> Array:
        return self.behaviour.value(self.situation(memory, transition.next_observation))

    def fixed_point(self) -> FixedPoint | None:
        return self.behaviour.fixed_point(self.gamma)


class Sarsa(TDLearner):
    """On-policy: the target is r + gamma * Q(s', a'), and a' is the action taken next.

    Rummery and Niranjan (1994).
    """

    def next_value(self, memory: Memory, transition: Transition) -> Array:
        return memory.q[transition.next_state][memory.next_action]

    def init(self, world: World, chance: Chance) -> Memory:
        return super().init(world, chance)._replace(next_action=jnp.int32(-1))

    def act(self, memory: Memory, observation: Observation, chance: Chance) -> Array:
        return jnp.where(memory.next_action >= 0, memory.next_action, super().act(memory, observation, chance))

    def update(self, memory: Memory, transition: Transition, chance: Chance) -> Memory:
        memory = counted(memory, transition)
        action = super().act(memory, transition.next_observation, chance)
        memory = self.learn(memory._replace(next_action=action), transition)
        return memory._replace(next_action=jnp.where(transition.terminated | transition.truncated, -1, action))

    def fixed_point(self) -> FixedPoint | None:
        return self.behaviour.fixed_point(self.gamma)
