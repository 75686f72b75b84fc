"""Sutton and Barto's Figure 6.5: Q-learning keeps taking a gamble that loses, and double Q-learning does not."""

import figures

import batchq as bq

EPISODES, PUBLISHED = [22, 100, 300], {"QLearning": [0.94, 0.47, 0.12], "DoubleQ": [0.30, 0.094, 0.065]}


def run(seeds=10_000):
    learners = [rule(alpha=0.1, epsilon=0.1, gamma=1) for rule in (bq.learners.QLearning, bq.learners.DoubleQ)]
    record = {"went_left": bq.Sum(lambda t: (t.state == 0) & (t.action == 0))}
    return bq.sweep(bq.worlds.MaximizationBias(), learners, seeds=seeds, episodes=300, windows=300, record=record)


if __name__ == "__main__":
    result = run()
    ax = bq.plot.curves(result, "went_left", ax=figures.panels())
    for learner, published in PUBLISHED.items():
        print(learner, result.went_left.sel(learner=learner, episode=EPISODES).mean("seed").values.round(3), published)
        ax.plot(EPISODES, published, "kx")
    ax.set(ylabel="share going left", title="crosses: published")
    figures.save("maximization_bias")
