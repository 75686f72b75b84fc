"""Mausam's warning: a model-based agent that never explores can keep a bad path for ever."""

import figures
import numpy as np

import batchq as bq
from batchq.worlds.grid import DOWN, RIGHT

EPSILONS = [0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5]
LONG_WAY = np.where(np.isin(np.arange(12), [0, 4]), DOWN, RIGHT)  # down, down, right, right, right


def run(seeds=1000, episodes=200, epsilon=EPSILONS):
    """What each run's final plan is really worth. An untried action is feared (-100) or hoped for (100)."""
    agent = bq.learners.ModelBased(
        untried=[-100, 100], epsilon=epsilon, gamma=1, replan_every=20, initial_policy=LONG_WAY
    )
    result = bq.sweep(bq.worlds.Trap(), agent, seeds=seeds, episodes=episodes, windows=10)
    return result.assign(worth=bq.evaluate(bq.worlds.Trap(), result).start_value)


if __name__ == "__main__":
    worth = run().worth
    print("Share of seeds that escape from -7 to 97 within 200 episodes, by what an untried action is worth:\n")
    print((abs(worth - 97) < 1e-9).mean("seed").to_pandas().T)
    ax = figures.panels()
    for shares in (abs(worth - 97) < 1e-9).mean("seed"):
        ax.plot(EPSILONS, shares, "o-", label=f"an untried action is worth {shares.untried:g}")
    ax.set(xlabel="epsilon", ylabel="share of seeds that reach 97")
    ax.legend()
    figures.save("trap")
