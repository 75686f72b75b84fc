"""Sutton and Barto's Figure 6.3: mean return on the cliff over the first 100 episodes, and over 100,000."""

import figures
import numpy as np

import batchq as bq
from batchq.learners import ExpectedSarsa, QLearning, Sarsa

ALPHAS = [0.1, 0.5, 1.0]
PUBLISHED = {  # over 100 episodes at those alphas: read off the figure, to within 0.5
    "ExpectedSarsa": [-134.1, -56.1, -44.1],
    "Sarsa": [-139.3, -71.3, -72.2],
    "QLearning": [-150.0, -80.6, -74.7],
}
IN_THE_LONG_RUN = {"ExpectedSarsa": [-20.7, -20.7], "Sarsa": [-21.9, -26.8], "QLearning": [-50.7, -50.7]}


def run(seeds=50_000, episodes=100, alpha=ALPHAS):
    """Each run's mean return, by learner, alpha and seed."""
    learners = [rule(alpha=alpha, epsilon=0.1, gamma=1) for rule in (ExpectedSarsa, Sarsa, QLearning)]
    result = bq.sweep(bq.worlds.Cliff(), learners, seeds=seeds, episodes=episodes, windows=1, keep_q=False)
    return result.episode_return.squeeze("episode")


if __name__ == "__main__":
    ax, alphas = figures.panels(), np.arange(1, 11) / 10
    for seeds, episodes, style, published in ((50_000, 100, ":", PUBLISHED), (10, 100_000, "-", IN_THE_LONG_RUN)):
        means = run(seeds, episodes, alphas).mean("seed")
        for colour, (learner, row) in enumerate(published.items()):
            ours = means.sel(learner=learner)
            print(f"{episodes:7} episodes, {learner:14}", ours.sel(alpha=ALPHAS[: len(row)]).values.round(1), row)
            ax.plot(alphas, ours, style, color=f"C{colour}", label=f"{learner}, {episodes:,} episodes")
            ax.plot(ALPHAS[: len(row)], row, "x", color=f"C{colour}")
    ax.set(xlabel="alpha", ylabel="return per episode", ylim=(-160, 0))
    ax.legend(title="crosses: published", fontsize="small", loc="lower right")
    figures.save("cliff")
