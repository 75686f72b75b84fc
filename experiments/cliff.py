"""Sutton and Barto's Figure 6.3, lower curves: mean return over the first 100 episodes on the cliff."""

import figures

import batchq as bq
from batchq.learners import ExpectedSarsa, QLearning, Sarsa

ALPHAS = [0.1, 0.5, 1.0]
PUBLISHED = {  # read off the figure, to within 0.5
    "ExpectedSarsa": [-134.1, -56.1, -44.1],
    "Sarsa": [-139.3, -71.3, -72.2],
    "QLearning": [-150.0, -80.6, -74.7],
}


def run(seeds=5000, episodes=100):
    """Each run's mean return, by learner, alpha and seed."""
    learners = [rule(alpha=ALPHAS, epsilon=0.1, gamma=1) for rule in (ExpectedSarsa, Sarsa, QLearning)]
    result = bq.sweep(bq.worlds.Cliff(), learners, seeds=seeds, episodes=episodes, windows=1)
    return result.episode_return.squeeze("episode")


if __name__ == "__main__":
    returns = run()
    print(f"{'learner':14} {'alpha':>5} {'batchq':>16} {'published':>10}")
    for learner, row in PUBLISHED.items():
        for alpha, published in zip(ALPHAS, row, strict=True):
            runs = returns.sel(learner=learner, alpha=alpha)
            print(f"{learner:14} {alpha:5} {runs.mean():8.1f} +- {runs.std() / runs.size**0.5:4.2f} {published:10}")
    ax = figures.panels()
    for learner, row in PUBLISHED.items():
        (line,) = ax.plot(ALPHAS, returns.sel(learner=learner).mean("seed"), label=learner)
        ax.plot(ALPHAS, row, "x", color=line.get_color())
    ax.set(xlabel="alpha", ylabel="return per episode")
    ax.legend(title="crosses: published")
    figures.save("cliff")
