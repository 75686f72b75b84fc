"""Exact answers: `solve` beside SciPy's sparse value iteration, and `evaluate` and `regret` in large worlds.

Run:  python exact.py
"""

import time
import warnings

import numpy as np

import batchq as bq
from batchq.learners import QLearning
from batchq.worlds import Garnet, MemoryTrack

ACCURACY = 1e-10  # that SciPy's iteration aims for, relative to the largest value


def open_map(side):
    squares = "S" + "." * (side**2 - 2) + "G"
    rows = [squares[first : first + side] for first in range(0, side**2, side)]
    return bq.worlds.from_map("\n".join(rows), step_reward=-1, slip=0.1)


SOLVED = {
    "map, 100 x 100": (lambda: open_map(100), [0.5, 0.95, 0.999, 1]),
    "map, 316 x 316": (lambda: open_map(316), [0.95, 1]),
    "Garnet, 5,000 states": (lambda: Garnet(states=5000), [0.95, 0.999]),
    "Garnet, 50,000 states": (lambda: Garnet(states=50_000), [0.95]),
    "memory track": (MemoryTrack, [0.95]),
}


def timed(function, *arguments, **options):
    began = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - began


def best_of_three(function, *arguments):
    """One try will do for what takes seconds."""
    result, seconds = timed(function, *arguments)
    if seconds < 2:
        seconds = min(seconds, *(timed(function, *arguments)[1] for _ in range(2)))
    return result, seconds


def scipy_value_iteration(transitions, rewards, gamma):
    """`transitions` is (action * state, state), and `rewards` is (action, state)."""
    v = np.zeros(rewards.shape[1])
    while True:
        previous = v
        v = (rewards + gamma * (transitions @ v).reshape(rewards.shape)).max(axis=0)
        if abs(v - previous).max() <= max(ACCURACY * (1 - gamma), 1e-14) * abs(v).max():
            return v


def solving():
    print(f"\n{'solve':24} gamma  with the model, s  again, s  SciPy, s  ratio  difference")
    for title, (make, gammas) in SOLVED.items():
        world = make()
        solution, first = timed(bq.solve, world, gammas[0], progress=False)
        model = solution.model
        transitions = model.transitions[np.arange(model.allowed.size).reshape(model.allowed.shape).T.ravel()]
        rewards = np.ascontiguousarray(model.rewards.T)
        for gamma in gammas:
            solution, ours = best_of_three(bq.solve, world, gamma)
            v, theirs = best_of_three(scipy_value_iteration, transitions, rewards, gamma)
            difference = np.nanmax(abs(solution.v - model.by_state(v))) / abs(v).max()
            with_model = f"{first:.2f}" if gamma == gammas[0] else ""
            times = f"{with_model:>18} {ours:9.3f} {theirs:9.3f} {ours / theirs:6.2f}"
            print(f"{title:24} {gamma:5} {times} {difference:11.0e}")


def evaluating():
    names = ["start_value", "reward_rate", "p_terminated"]
    print(f"\n{'evaluate 100 runs, s':24}", *(f"{name:>13}" for name in names))
    for title in ("map, 100 x 100", "Garnet, 5,000 states"):
        world = SOLVED[title][0]()
        result = bq.sweep(world, QLearning(), seeds=100, steps=100_000, progress=False)
        evaluation = bq.evaluate(world, result, gamma=0.95, progress=False)
        print(f"{title:24}", *(f"{timed(getattr, evaluation, name)[1]:13.2f}" for name in names))


def recording():
    print(f"\n{'100 runs of 100,000 steps':26} plain, s  with regret, s")
    plain, with_regret = (
        timed(bq.sweep, open_map(100), QLearning(), steps=100_000, record=record, progress=False)[1]
        for record in ([], ["regret"])
    )
    print(f"{'map, 100 x 100':26} {plain:8.2f} {with_regret:15.2f}")


def main():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No run finished an episode")
        solving()
        evaluating()
        recording()


if __name__ == "__main__":
    main()
