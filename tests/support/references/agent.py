"""What the temporal-difference references share: a table, counts of visits, and a way to behave."""

import numpy as np

from references.draws import ACT, UPDATE
from references.exploration import EpsilonGreedy, View
from references.rates import rate
from references.tables import initial_table


class Agent:
    def __init__(self, run, alpha, epsilon, initial_q, ties, explore):
        self.run = run
        self.alpha = alpha
        self.ties = ties
        self.behaviour = explore or EpsilonGreedy(epsilon)
        self.q = initial_table(run, initial_q, run.shape)
        self.tries = np.zeros(run.shape, int)

    def view(self, state, actions, time):
        return View(state, actions, time, self.q[state], self.tries[state], self.ties)

    def choose(self, step):
        """An action for the state that `step` leaves."""
        view = self.view(step.state, step.actions, step.time)
        return self.behaviour.choose(view, self.run.draws(step.time, ACT))

    def choose_next(self, step):
        """An action for the state that `step` reaches."""
        view = self.view(step.next_state, step.next_actions, step.time + 1)
        return self.behaviour.choose(view, self.run.draws(step.time, UPDATE))

    def take(self, action, step):
        step.expect(action)
        self.tries[step.state, step.action] += 1

    def best_value(self, state, actions):
        return max(self.q[state, a] for a in actions)

    def step_size(self, state, action, time):
        """A pair that has never been tried learns as on its first visit."""
        return rate(self.alpha, max(self.tries[state, action], 1), time)

    def learn(self, state, action, target, time):
        self.q[state, action] += self.step_size(state, action, time) * (target - self.q[state, action])
