"""Acting at random does not find a distant prize. Optimism and posterior sampling do."""

import figures

import batchq as bq
from batchq.learners import PSRL, QLearning, RMax, Sarsa


def river(seeds=1000):
    learners = [Sarsa(), RMax(r_max=10_000, known_after=16), PSRL(reward_scale=10_000, replan_every=50)]
    return bq.sweep(bq.worlds.RiverSwim(), learners, seeds=seeds, steps=5000, windows=25)


def sea(size=20, seeds=10, episodes=3000):
    plan = {"gamma": 0.99, "replan_every": size}
    learners = [QLearning(gamma=0.99), RMax(known_after=1, **plan), PSRL(reward_scale=0.3, prior_visits=0.1, **plan)]
    return bq.sweep(bq.worlds.DeepSea(size), learners, seeds=seeds, episodes=episodes, windows=20)


if __name__ == "__main__":
    swum, dived, (left, right) = river(), sea(), figures.panels(2)
    print("RiverSwim, reward in 5,000 steps:", (5000 * swum.mean_reward).mean("seed").to_series().round().to_dict())
    print("DeepSea, return at the end:", dived.episode_return[..., -1].mean("seed").to_series().round(3).to_dict())
    bq.plot.curves(swum, ax=left).set_title("RiverSwim")
    bq.plot.curves(dived, ax=right).set_title("DeepSea, 20 x 20")
    figures.save("exploration")
