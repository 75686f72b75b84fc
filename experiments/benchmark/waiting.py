"""How long a small sweep keeps its user waiting, in a notebook and from the shell.

Run:  python waiting.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import jax.numpy as jnp
import numpy as np

import batchq as bq
from batchq.learners import QLearning, Sarsa

REPEATS = 7
SWEEP = "sweep windy --alpha 0.2,0.6 --seeds 30 --episodes 100"


class Queue(bq.World):
    """A user's own world."""

    arrival: float = 0.4
    n_states, n_actions = 12, 2

    def start(self, chance):
        return 0

    def step(self, state, action, chance):
        length = jnp.clip(state + chance.bernoulli(self.arrival) - chance.bernoulli(0.3 + 0.4 * action), 0, 11)
        return bq.Step(length, reward=-length - 2.0 * action)


def random_table(number):
    random = np.random.default_rng(number)
    return bq.worlds.from_arrays(random.dirichlet(np.ones(20), (20, 3)), random.random((20, 3)))


IN_A_PROCESS = {
    "other floats": lambda number: (bq.worlds.Windy(), Sarsa(alpha=[0.1 + number / 20, 0.9])),
    "other floats, a user's world": lambda number: (Queue(arrival=0.2 + number / 20), QLearning()),
    "another table of the same shape": lambda number: (random_table(number), QLearning()),
}


def seconds(function, *arguments, **options):
    began = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - began


def from_the_shell(*arguments):
    return seconds(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["BATCHQ_CACHE_DIR"] = folder
        print(f"\n{'a small sweep, in a process':44} first, s  later, s")
        for title, make in IN_A_PROCESS.items():
            first, *later = (seconds(bq.sweep, *make(n), seeds=30, steps=1000) for n in range(1 + REPEATS))
            print(f"{title:44} {first:8.3f} {statistics.median(later):9.3f}")

        importing = statistics.median(from_the_shell("-c", "import jax") for _ in range(REPEATS))
        print(f"\n{'from the shell':44} first, s  later, s")
        print(f"{'python -c `import jax`':44} {'':8} {importing:9.3f}")
        for title, line in {"batchq sweep": SWEEP, "batchq --help": "--help"}.items():
            first, *later = (from_the_shell("-m", "batchq", *line.split()) for _ in range(1 + REPEATS))
            print(f"{title:44} {first:8.3f} {statistics.median(later):9.3f}")


if __name__ == "__main__":
    main()
