"""A plain numba loop for each built-in learner, at its default settings: one run, in float64, with no checks or curves.

Each takes a world, a seed and a number of steps, and gives the total reward and the steps.
A world is (cumulative probability, next state, reward, terminated) by [s, a, outcome], the starts, and the step limit.
"""

import numpy as np
from learners import ALPHA, GAMMA, U, act, inline, outcome, pick, top
from numba import njit

EPSILON = 0.1
Q_LEARNING, EXPECTED_SARSA, SARSA = range(3)
loop = njit(error_model="numpy")


@inline
def begin(z, starts):
    z, k = pick(z, starts.size)
    return z, starts[k]


@loop
def one_step(world, seed, steps, rule):
    """QLearning(), ExpectedSarsa() or Sarsa()."""
    cum, nxt, rew, end, starts, limit = world
    q, total, age, a = np.zeros(nxt.shape[:2]), 0.0, 0, 0
    z, s = begin(U(seed) << U(32), starts)
    for _ in range(steps):
        if rule != SARSA or age == 0:
            z, a = act(z, q, s, EPSILON)
        z, k = outcome(z, cum, s, a)
        after, r, over, b = nxt[s, a, k], rew[s, a, k], end[s, a, k], 0
        if rule == SARSA:
            z, b = act(z, q, after, EPSILON)
            ahead = q[after, b]
        else:
            ahead = top(q, after)
        if rule == EXPECTED_SARSA:
            ahead *= 1 - EPSILON
            for other in range(q.shape[1]):
                ahead += EPSILON / q.shape[1] * q[after, other]
        q[s, a] += ALPHA * (r + (0.0 if over else GAMMA * ahead) - q[s, a])
        s, a, total, age = after, b, total + r, age + 1
        if over or age == limit:
            z, s = begin(z, starts)
            age = 0
    return total, steps


@loop
def double_q(world, seed, steps):
    """DoubleQ(). It keeps the sum of its tables, to act on."""
    cum, nxt, rew, end, starts, limit = world
    (S, A), total, age = nxt.shape[:2], 0.0, 0
    q, both = np.zeros((2 * S, A)), np.zeros((S, A))
    z, s = begin(U(seed) << U(32), starts)
    for _ in range(steps):
        z, a = act(z, both, s, EPSILON)
        z, k = outcome(z, cum, s, a)
        after, r, over = nxt[s, a, k], rew[s, a, k], end[s, a, k]
        z, coin = pick(z, 2)
        z, best = act(z, q, coin * S + after, 0.0)
        ahead = 0.0 if over else GAMMA * q[(1 - coin) * S + after, best]
        q[coin * S + s, a] += ALPHA * (r + ahead - q[coin * S + s, a])
        both[s, a] = q[s, a] + q[S + s, a]
        s, total, age = after, total + r, age + 1
        if over or age == limit:
            z, s = begin(z, starts)
            age = 0
    return total, steps


@loop
def td0(world, seed, steps):
    """TD0(), which acts at random."""
    cum, nxt, rew, end, starts, limit = world
    v, total, age = np.zeros(len(nxt)), 0.0, 0
    z, s = begin(U(seed) << U(32), starts)
    for _ in range(steps):
        z, a = pick(z, nxt.shape[1])
        z, k = outcome(z, cum, s, a)
        after, r, over = nxt[s, a, k], rew[s, a, k], end[s, a, k]
        v[s] += ALPHA * (r + (0.0 if over else GAMMA * v[after]) - v[s])
        s, total, age = after, total + r, age + 1
        if over or age == limit:
            z, s = begin(z, starts)
            age = 0
    return total, steps


@loop
def sarsa_lambda(world, seed, steps, watkins=False, lam=0.9, cutoff=1e-8):
    """SarsaLambda(): replacing traces in a list, each dropped once it is below `cutoff` (after 118 steps)."""
    cum, nxt, rew, end, starts, limit = world
    q, total, age, live = np.zeros(nxt.shape[:2]), 0.0, 0, 0
    flat, cells, traces = q.reshape(-1), np.zeros(q.size + 1, np.uint32), np.zeros(q.size + 1)
    z, s = begin(U(seed) << U(32), starts)
    z, a = act(z, q, s, EPSILON)
    for _ in range(steps):
        z, k = outcome(z, cum, s, a)
        after, r, over = nxt[s, a, k], rew[s, a, k], end[s, a, k]
        z, b = act(z, q, after, EPSILON)
        ahead = top(q, after) if watkins else q[after, b]
        change, cut = ALPHA * (r + (0.0 if over else GAMMA * ahead) - q[s, a]), q[after, b] < ahead
        here, kept = s * q.shape[1] + a, 0
        for i in range(live):
            cell, trace = cells[i], traces[i] * (GAMMA * lam)
            if cell != here and trace > cutoff:
                flat[cell] += change * trace
                cells[kept], traces[kept], kept = cell, trace, kept + 1
        flat[here] += change
        cells[kept], traces[kept], live = here, 1.0, 0 if cut else kept + 1
        s, a, total, age = after, b, total + r, age + 1
        if over or age == limit:
            z, s = begin(z, starts)
            z, a = act(z, q, s, EPSILON)
            age = live = 0
    return total, steps


def q_lambda(world, seed, steps):
    """QLambda()."""
    return sarsa_lambda(world, seed, steps, True)


@loop
def n_step(world, seed, steps, n=16):
    """NStepSarsa(n=16), with a ring buffer."""
    cum, nxt, rew, end, starts, limit = world
    q, total, age, powers = np.zeros(nxt.shape[:2]), 0.0, 0, GAMMA ** np.arange(n + 1)
    flat, cells, rewards = q.reshape(-1), np.zeros(1024, np.int64), np.zeros(1024)
    z, s = begin(U(seed) << U(32), starts)
    z, a = act(z, q, s, EPSILON)
    for _ in range(steps):
        z, k = outcome(z, cum, s, a)
        after, r, over = nxt[s, a, k], rew[s, a, k], end[s, a, k]
        z, b = act(z, q, after, EPSILON)
        cells[age & 1023], rewards[age & 1023], ahead = s * q.shape[1] + a, r, 0.0 if over else q[after, b]
        s, a, total, age = after, b, total + r, age + 1
        for old in range(max(age - n, 0), age if over or age == limit else age - n + 1):
            target = powers[age - old] * ahead
            for i in range(old, age):
                target += powers[i - old] * rewards[i & 1023]
            flat[cells[old & 1023]] += ALPHA * (target - flat[cells[old & 1023]])
        if over or age == limit:
            z, s = begin(z, starts)
            z, a = act(z, q, s, EPSILON)
            age = 0
    return total, steps


@loop
def dyna_q(world, seed, steps, planning=5):
    """DynaQ(): replays a state that it has seen, then an action that it has tried there."""
    cum, nxt, rew, end, starts, limit = world
    (S, A), total, age, n_seen = nxt.shape[:2], 0.0, 0, 0
    q, paid, led = np.zeros((S, A)), np.zeros((S, A)), np.full((S, A), -2, np.int32)
    seen, n_tried, tried = np.zeros(S, np.int32), np.zeros(S, np.int32), np.zeros((S, A), np.int32)
    z, s = begin(U(seed) << U(32), starts)
    for _ in range(steps):
        z, a = act(z, q, s, EPSILON)
        z, k = outcome(z, cum, s, a)
        after, r, over = nxt[s, a, k], rew[s, a, k], end[s, a, k]
        if led[s, a] == -2:
            if n_tried[s] == 0:
                seen[n_seen], n_seen = s, n_seen + 1
            tried[s, n_tried[s]] = a
            n_tried[s] += 1
        led[s, a], paid[s, a] = -1 if over else after, r
        for turn in range(planning + 1):  # the real step first
            if turn:
                z, s = begin(z, seen[:n_seen])
                z, k = pick(z, n_tried[s])
                a = tried[s, k]
            q[s, a] += ALPHA * (paid[s, a] + (GAMMA * top(q, led[s, a]) if led[s, a] >= 0 else 0.0) - q[s, a])
        s, total, age = after, total + r, age + 1
        if over or age == limit:
            z, s = begin(z, starts)
            age = 0
    return total, steps


@loop
def model_based(world, seed, steps, every=100, epsilon=EPSILON, known_after=1, hope=0.0):
    """ModelBased(), by whole sweeps over the pairs that it has tried, from the last plan and to 1e-10."""
    cum, nxt, rew, end, starts, limit = world
    (S, A, K), total, age, n_known = nxt.shape, 0.0, 0, 0
    q, visits, paid, v = np.full((S, A), hope), np.zeros((S, A)), np.zeros((S, A)), np.full(S, hope)
    arrivals, known = np.zeros((S, A, K)), np.zeros((S * A, 2), np.int32)  # a slot for each successor
    z, s = begin(U(seed) << U(32), starts)
    for t in range(1, steps + 1):
        z, a = act(z, q, s, epsilon)
        z, k = outcome(z, cum, s, a)
        after, r, over = nxt[s, a, k], rew[s, a, k], end[s, a, k]
        visits[s, a] += 1
        paid[s, a] += r
        arrivals[s, a, k] += not over
        if visits[s, a] == known_after:
            known[n_known, 0], known[n_known, 1], n_known = s, a, n_known + 1
        s, total, age = after, total + r, age + 1
        if over or age == limit:
            z, s = begin(z, starts)
            age = 0
        for _ in range(1000 if t % every == 0 else 0):
            moved, size = 0.0, hope
            for i in range(n_known):
                x, y, ahead = known[i, 0], known[i, 1], 0.0
                for k in range(K):
                    ahead += arrivals[x, y, k] * v[nxt[x, y, k]]
                new = (paid[x, y] + GAMMA * ahead) / visits[x, y]
                moved, size, q[x, y] = max(moved, abs(new - q[x, y])), max(size, abs(new)), new
            for i in range(n_known):
                v[known[i, 0]] = top(q, known[i, 0])
            if moved <= 1e-10 * size:
                break
    return total, steps


def r_max(world, seed, steps):
    """RMax(r_max=the world's largest reward). It plans every 10 steps, not only when a pair turns known."""
    return model_based(world, seed, steps, 10, 0.0, 5, world[2].max() / (1 - GAMMA))


@loop
def psrl(world, seed, steps, every=100):
    """PSRL(): a dense Dirichlet draw by numba's own gamma, and value iteration by BLAS."""
    cum, nxt, rew, end, starts, limit = world
    (S, A), total, age = nxt.shape[:2], 0.0, 0
    q, visits, paid, v = np.zeros((S, A)), np.zeros(S * A), np.zeros(S * A), np.zeros(S + 1)  # state S is the end
    counts, p = np.full((S * A, S + 1), 1 / (S + 1)), np.zeros((S * A, S + 1))
    np.random.seed(seed)
    z, s = begin(U(seed) << U(32), starts)
    for t in range(steps):
        if t % every == 0:
            for i in range(S * A):
                for j in range(S + 1):
                    p[i, j] = np.random.standard_gamma(counts[i, j])
                p[i] /= p[i].sum()
            drawn = paid / (visits + 1) + np.random.randn(S * A) / np.sqrt(visits + 1)
            for _ in range(1000):
                old, q = q, (drawn + GAMMA * (p @ v)).reshape(S, A)
                for x in range(S):
                    v[x] = top(q, x)
                if np.abs(q - old).max() <= 1e-10 * np.abs(q).max():
                    break
        z, a = act(z, q, s, 0.0)
        z, k = outcome(z, cum, s, a)
        after, r, over = nxt[s, a, k], rew[s, a, k], end[s, a, k]
        visits[s * A + a] += 1
        paid[s * A + a] += r
        counts[s * A + a, S if over else after] += 1
        s, total, age = after, total + r, age + 1
        if over or age == limit:
            z, s = begin(z, starts)
            age = 0
    return total, steps
