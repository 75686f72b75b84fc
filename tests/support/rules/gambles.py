"""Sutton and Barto's example of maximization bias (Figure 6.5)."""

from rules.form import Outcome, Rules

A, B, END = range(3)
LEFT, RIGHT = range(2)


def maximization_bias(arms=10, mean=-0.1):
    def outcomes(state, action):
        if state == B:
            return [Outcome(1, END, mean, terminated=True, noise=1)]
        if action == LEFT:
            return [Outcome(1, B)]
        if action == RIGHT:
            return [Outcome(1, END, terminated=True)]
        return []

    return Rules(3, arms, {A: 1}, outcomes)
