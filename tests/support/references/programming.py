"""Dynamic programming: Sutton and Barto, Chapter 4.

`p` is (state, action, next state), and what a row lacks of 1 is the probability of an ending. `r` is (state, action).
`actions` lists what is allowed in each state. Both methods start from the table `q`.
"""

import numpy as np


def value_iteration(p, r, actions, gamma, q, sweeps):
    for _ in range(sweeps):
        v = np.array([q[s, allowed].max() for s, allowed in enumerate(actions)])
        before, q = q, r + gamma * np.sum(p * v, axis=2)
        if np.abs(q - before).max() < 1e-12:
            break
    return q


def policy_iteration(p, r, actions, gamma, q, sweeps):
    """Each policy is evaluated exactly, so this stands for a planner that has enough sweeps to settle."""
    states = np.arange(len(r))
    for _ in range(sweeps):
        policy = [allowed[q[s, allowed].argmax()] for s, allowed in enumerate(actions)]
        v = np.linalg.solve(np.eye(len(r)) - gamma * p[states, policy], r[states, policy])
        before, q = q, r + gamma * np.sum(p * v, axis=2)
        if np.abs(q - before).max() < 1e-12:
            break
    return q


METHODS = {"value_iteration": value_iteration, "policy_iteration": policy_iteration}
