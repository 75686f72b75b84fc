"""TD(0) estimates a policy's V from samples, and reaches the solution of its Bellman equation."""

import figures
import numpy as np

import batchq as bq

POLICY = np.tile([0.2, 0.1, 0.7], (10, 1))  # mostly up
GAMMA = 0.9


def run(seeds=256, steps=1_000_000):
    learner = bq.learners.TD0(POLICY, alpha=bq.schedules.VisitDecay(power=0.7), gamma=GAMMA)
    ends = [steps // 100, steps // 10, steps]
    return bq.sweep(bq.worlds.Track(), learner, seeds=seeds, steps=steps, windows=ends, record=["q_error"])


if __name__ == "__main__":
    result, exact = run(), bq.evaluate(bq.worlds.Track(), POLICY, GAMMA).v
    print(f"{'state':>5} {'exact':>8} {'learned':>8} {'sd':>7}")
    for state, v in enumerate(result.v.T):
        print(f"{state:5} {exact[state]:8.4f} {v.mean():8.4f} {v.std():7.4f}")
    print("\nMean of the largest error, by step:", result.q_error.mean("seed").to_series().round(4).to_dict())
    bq.plot.curves(result, "q_error", band="runs")
    figures.save("td0")
