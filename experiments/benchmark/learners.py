"""Plain numba loops for the jobs in jobs.py: float64, random ties, all cores, and no checks.

Each keeps what its user would: every run's table and one learning curve. The generator is SplitMix64, which is
several times quicker than numba's own.
"""

import numpy as np
from numba import njit, prange

ALPHA, GAMMA, U = 0.1, 0.95, np.uint64
inline = njit(inline="always", error_model="numpy")
parallel = njit(parallel=True, error_model="numpy")


@inline
def rand(z):
    z += U(0x9E3779B97F4A7C15)
    x = (z ^ z >> U(30)) * U(0xBF58476D1CE4E5B9)
    x = (x ^ x >> U(27)) * U(0x94D049BB133111EB)
    return z, np.int64((x ^ x >> U(31)) >> U(11)) * 2.0**-53


@inline
def pick(z, n):
    z, u = rand(z)
    return z, int(u * n)


@inline
def top(q, state):
    best = q[state, 0]
    for action in range(1, q.shape[1]):
        best = max(best, q[state, action])
    return best


@inline
def act(z, q, state, epsilon):
    z, u = rand(z)
    if u < epsilon:
        return z, int(u / epsilon * q.shape[1])
    best, ties = 0, 1
    for action in range(1, q.shape[1]):
        if q[state, action] > q[state, best]:
            best, ties = action, 1
        elif q[state, action] == q[state, best]:
            ties += 1
            z, k = pick(z, ties)
            best = action if k == 0 else best
    return z, best


@inline
def outcome(z, cumulative, state, action):
    k = 0
    if cumulative.shape[2] > 1:
        z, u = rand(z)
        for j in range(cumulative.shape[2] - 1):
            k += u >= cumulative[state, action, j]
    return z, k


@njit(error_model="numpy", _nrt=False)  # with no reference counts, which threads would fight over
def one_run(world, seed, epsilon, budget, in_episodes, q, curve):
    """Q-learning. Each point of `curve` is a sum of rewards. Gives their total, and the steps."""
    cumulative, successor, pay, ends, starts, limit = world
    z, k = pick(U(seed) << U(32), starts.size)
    state, total, earned, age, steps, point = starts[k], 0.0, 0.0, 0, 0, 0
    left = window = budget // curve.size
    while point < curve.size:
        z, action = act(z, q, state, epsilon)
        z, k = outcome(z, cumulative, state, action)
        after, reward, over = successor[state, action, k], pay[state, action, k], ends[state, action, k]
        q[state, action] += ALPHA * (reward + (0.0 if over else GAMMA * top(q, after)) - q[state, action])
        state, total, earned, age, steps = after, total + reward, earned + reward, age + 1, steps + 1
        if over or age == limit:
            z, k = pick(z, starts.size)
            state, age = starts[k], 0
        if age == 0 or not in_episodes:
            left -= 1
            if left == 0:
                curve[point], point, earned, left = earned, point + 1, 0.0, window
    return total, steps


@parallel
def q_learning(world, epsilons, budget, in_episodes, windows):
    """A run for each of `epsilons`. Gives each run's total reward and steps, and what it keeps."""
    runs = epsilons.size
    q, curves, totals = np.empty((runs, *world[1].shape[:2])), np.empty((runs, windows)), np.empty((runs, 2))
    for run in prange(runs):  # each thread has some runs of every epsilon
        q[run] = 0
        totals[run, 0], totals[run, 1] = one_run(world, run, epsilons[run], budget, in_episodes, q[run], curves[run])
    return totals, q, curves


@parallel
def ucb_bandit(arms, runs, steps, c=2.0):
    """Sample averages with UCB, on the Gaussian testbed. It keeps 1 / sqrt(n), so a step divides only once."""
    q, totals = np.zeros((runs, arms)), np.empty((runs, 2))
    for run in prange(runs):
        np.random.seed(run)
        means, visits, width, total = np.random.randn(arms), np.zeros(arms), np.zeros(arms), 0.0
        for time in range(steps):
            action, best, scale = time, -np.inf, c * np.sqrt(np.log(time + 1.0))
            for arm in range(arms if time >= arms else 0):
                if q[run, arm] + scale * width[arm] > best:
                    action, best = arm, q[run, arm] + scale * width[arm]
            reward = means[action] + np.random.randn()
            visits[action] += 1
            q[run, action] += (reward - q[run, action]) / visits[action]
            width[action], total = 1 / np.sqrt(visits[action]), total + reward
        totals[run, 0], totals[run, 1] = total, steps
    return totals, q
