"""What hiding the marks costs, and what one bit of memory wins back: exact reward rates of learned policies."""

import neal_spread

import batchq as bq


def rates(name, seeds=128):
    """The long-run reward per step of each run's final greedy policy, on Neal's settings."""
    world = neal_spread.LECTURE[name][0]
    return bq.evaluate(world, neal_spread.run(name, seeds, ties="last")).reward_rate


if __name__ == "__main__":
    print(f"With the marks visible, the best rate is {bq.best_reward_rate(bq.worlds.MarkedTrack()):.6f}\n")
    print(f"{'world':12} {'min':>7} {'25%':>7} {'median':>7} {'75%':>7} {'max':>7}")
    for name in ("MarkedTrack", "MemoryTrack"):
        print(f"{name:12}", *(f"{x:7.4f}" for x in rates(name).quantile([0, 0.25, 0.5, 0.75, 1])))
