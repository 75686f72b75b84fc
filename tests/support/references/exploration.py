"""Ways to choose an action: Sutton and Barto, Chapter 2. Each also states the probability of every action."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from references.rates import rate


class View(NamedTuple):
    """What a learner knows of the state in which it must choose."""

    state: int
    actions: list
    time: int
    q: Any = None
    tries: Any = None
    ties: str = "random"

    @property
    def visits(self):
        """To the state, this one included."""
        return self.tries.sum() + 1


def best_actions(scores, actions, ties="random"):
    top = max(scores[a] for a in actions)
    best = [a for a in actions if scores[a] == top]
    return {"random": best, "first": best[:1], "last": best[-1:]}[ties]


def evenly(actions, n_actions):
    p = np.zeros(n_actions)
    p[actions] = 1 / len(actions)
    return p


@dataclass
class EpsilonGreedy:
    epsilon: Any

    def choose(self, view, draws):
        if draws.bernoulli(rate(self.epsilon, view.visits, view.time)):
            return draws.one_of(view.actions)
        return draws.one_of(best_actions(view.q, view.actions, view.ties))

    def probabilities(self, view):
        epsilon = rate(self.epsilon, view.visits, view.time)
        best = best_actions(view.q, view.actions, view.ties)
        return epsilon * evenly(view.actions, len(view.q)) + (1 - epsilon) * evenly(best, len(view.q))


@dataclass
class Boltzmann:
    temperature: Any

    def choose(self, view, draws):
        return draws.categorical(self.probabilities(view))

    def probabilities(self, view):
        temperature = rate(self.temperature, view.visits, view.time)
        if temperature == 0:
            return evenly(best_actions(view.q, view.actions), len(view.q))
        preferences = view.q[view.actions] / temperature
        weights = np.zeros(len(view.q))
        weights[view.actions] = np.exp(preferences - preferences.max())
        return weights / weights.sum()


@dataclass
class UCB:
    c: float

    def candidates(self, view):
        bounds = {}
        for a in view.actions:
            if view.tries[a] == 0:
                bounds[a] = math.inf
            else:
                bounds[a] = view.q[a] + self.c * math.sqrt(math.log(view.visits) / view.tries[a])
        return best_actions(bounds, view.actions, view.ties)

    def choose(self, view, draws):
        return draws.one_of(self.candidates(view))

    def probabilities(self, view):
        return evenly(self.candidates(view), len(view.q))


@dataclass
class FixedPolicy:
    policy: Any

    def choose(self, view, draws):
        if self.policy is None:
            return draws.one_of(view.actions)
        if self.policy.ndim == 1:
            return self.policy[view.state]
        return draws.categorical(self.restricted(view))

    def probabilities(self, view):
        if self.policy is None:
            return evenly(view.actions, len(view.q))
        if self.policy.ndim == 1:
            return evenly([int(self.policy[view.state])], len(view.q))
        return self.restricted(view)

    def restricted(self, view):
        weights = np.zeros(self.policy.shape[1])
        weights[view.actions] = self.policy[view.state, view.actions]
        return weights / weights.sum()
