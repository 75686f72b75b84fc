"""What hiding the marks costs, and what one bit of memory wins back: exact reward rates of learned policies."""

import figures
import neal_spread

import batchq as bq


def rates(name, seeds=128):
    """The long-run reward per step of each run's final greedy policy, on Neal's settings."""
    world = neal_spread.LECTURE[name][0]
    return bq.evaluate(world, neal_spread.run(name, seeds, ties="last")).reward_rate


if __name__ == "__main__":
    visible, ax = bq.best_reward_rate(bq.worlds.MarkedTrack()), figures.panels()
    print(f"With the marks visible, the best rate is {visible:.6f}\n")
    print(f"{'world':12} {'min':>7} {'25%':>7} {'median':>7} {'75%':>7} {'max':>7}")
    for name in ("MarkedTrack", "MemoryTrack"):
        learned = rates(name)
        print(f"{name:12}", *(f"{x:7.4f}" for x in learned.quantile([0, 0.25, 0.5, 0.75, 1])))
        ax.hist(learned, bins=55, range=(0.28, 0.83), alpha=0.7, label=name)
    ax.axvline(visible, color="k", linestyle="--", label="the best with marks visible")
    ax.set(xlabel="exact reward per step of the learned policy", ylabel="seeds")
    ax.legend()
    figures.save("hidden_marks")
