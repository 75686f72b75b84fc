"""Q-learning on Gymnasium's Taxi as a numba loop over its table, with random ties and its 200-step limit.

Run:  python taxi.py RUNS STEPS
Prints steps per second with compilation excluded, the mean reward, and the seconds spent compiling.
"""

import sys
import time

import gymnasium
import numba
import numpy as np

ALPHA, EPSILON, GAMMA, LIMIT = 0.1, 0.1, 0.95, 200


@numba.njit(parallel=True)
def population(successor, pay, ends, starts, runs, steps):
    rewards = np.zeros(runs)
    for run in numba.prange(runs):
        np.random.seed(run)
        q, state, length, total = np.zeros(pay.shape), starts[np.random.randint(starts.size)], 0, 0.0
        for _ in range(steps):
            action, tied = 0, 1
            if np.random.random() < EPSILON:
                action = np.random.randint(6)
            else:
                for a in range(1, 6):
                    if q[state, a] > q[state, action]:
                        action, tied = a, 1
                    elif q[state, a] == q[state, action]:
                        tied += 1
                        if np.random.random() * tied < 1:
                            action = a
            after, reward, ended = successor[state, action], pay[state, action], ends[state, action]
            best = q[after, 0]
            for a in range(1, 6):
                best = max(best, q[after, a])
            q[state, action] += ALPHA * (reward + GAMMA * best * (not ended) - q[state, action])
            state, length, total = after, length + 1, total + reward
            if ended or length == LIMIT:
                state, length = starts[np.random.randint(starts.size)], 0
        rewards[run] = total / steps
    return rewards


if __name__ == "__main__":
    (runs, steps), taxi = map(int, sys.argv[1:]), gymnasium.make("Taxi-v4").unwrapped
    table = np.array([[taxi.P[state][action][0] for action in range(6)] for state in range(500)])
    arrays = (
        table[..., 1].astype(int),
        table[..., 2].copy(),
        table[..., 3] > 0,
        np.flatnonzero(taxi.initial_state_distrib),
    )
    began = time.perf_counter()
    population(*arrays, 1, 1)
    compiling, began = time.perf_counter() - began, time.perf_counter()
    rewards = population(*arrays, runs, steps)
    print(f"{runs * steps / (time.perf_counter() - began):.0f} {rewards.mean():.4f} {compiling:.2f}")
