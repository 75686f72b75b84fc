"""The work of loops.c as people write it in Python: a numba loop, and JAX straight from its tutorials.

Run:  python loops.py numba|jax POSITIONS MEMORY RUNS STEPS
Prints steps per second with compilation excluded, the mean reward, and the seconds spent compiling.
"""

import importlib
import sys
import time

import numpy as np

ALPHA, EPSILON, GAMMA, SLIP, MARK = 0.015, 0.1, 0.95, 0.05, 0.3


def numba_loop(positions, memory, runs, steps):
    import numba

    states, actions = positions * (1 + memory), 3 * (1 + memory)

    @numba.njit(parallel=True)
    def population():
        rewards = np.zeros(runs)
        for run in numba.prange(runs):
            np.random.seed(run)
            q, state, marks, total = np.zeros((states, actions)), np.random.randint(states), 0, 0.0
            for _ in range(steps):
                action, tied = 0, 1
                if np.random.random() < EPSILON:
                    action = np.random.randint(actions)
                else:
                    for a in range(1, actions):
                        if q[state, a] > q[state, action]:
                            action, tied = a, 1
                        elif q[state, a] == q[state, action]:
                            tied += 1
                            if np.random.random() * tied < 1:
                                action = a
                bit, at = state // positions, state % positions
                if np.random.random() < SLIP:
                    at = np.random.randint(positions)
                else:
                    bit, at = bit ^ (action // 3), (at + action % 3 - 1) % positions
                if memory:
                    reward = (marks >> at & 1) - 10.0 * (at == 0)
                    for p in range(positions):
                        marks |= (np.random.random() < MARK) << p
                    marks &= ~(1 << at)
                else:
                    reward = 1.0 * (action != 1 and np.random.random() * positions < at + 1)
                after = at + bit * positions
                best = mass = q[after, 0]
                for a in range(1, actions):
                    best, mass = max(best, q[after, a]), mass + q[after, a]
                target = reward + GAMMA * (EPSILON * mass / actions + (1 - EPSILON) * best)
                q[state, action] += ALPHA * (target - q[state, action])
                state, total = after, total + reward
            rewards[run] = total / steps
        return rewards

    population.compile(())
    return population


def jax_loop(positions, memory, runs, steps):
    import jax
    import jax.numpy as jnp
    from jax import random

    states, actions = positions * (1 + memory), 3 * (1 + memory)

    def step(carry, key):
        q, state, marks, total = carry
        explore, pick, slip, jump, pay = random.split(key, 5)
        eligible = (q[state] == q[state].max()) | random.bernoulli(explore, EPSILON)
        action = jnp.argmax(jnp.where(eligible, random.uniform(pick, (actions,)), -1))
        slipped, (bit, at) = random.bernoulli(slip, SLIP), divmod(state, positions)
        at = jnp.where(slipped, random.randint(jump, (), 0, positions), (at + action % 3 - 1) % positions)
        after = at + positions * jnp.where(slipped, bit, bit ^ (action // 3))
        if memory:
            reward = marks[at] - 10.0 * (at == 0)
            marks = (marks | random.bernoulli(pay, MARK, (positions,))).at[at].set(False)
        else:
            reward = 1.0 * ((action != 1) & random.bernoulli(pay, (at + 1) / positions))
        target = reward + GAMMA * (EPSILON * q[after].mean() + (1 - EPSILON) * q[after].max())
        q = q.at[state, action].add(ALPHA * (target - q[state, action]))
        return (q, after, marks, total + reward), None

    def run(key):
        begin, rest = random.split(key)
        carry = jnp.zeros((states, actions)), random.randint(begin, (), 0, states), jnp.zeros(10, bool), 0.0
        return jax.lax.scan(step, carry, random.split(rest, steps))[0][3] / steps

    keys = random.split(random.key(0), runs)
    population = jax.jit(jax.vmap(run)).lower(keys).compile()
    return lambda: np.asarray(population(keys))


if __name__ == "__main__":
    positions, memory, runs, steps = map(int, sys.argv[2:])
    importlib.import_module(sys.argv[1])  # before the clock starts
    began = time.perf_counter()
    population = {"numba": numba_loop, "jax": jax_loop}[sys.argv[1]](positions, memory, runs, steps)
    compiling, began = time.perf_counter() - began, time.perf_counter()
    rewards = population()
    print(f"{runs * steps / (time.perf_counter() - began):.0f} {rewards.mean():.4f} {compiling:.2f}")
