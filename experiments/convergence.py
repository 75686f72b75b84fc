"""Q-learning converges to Q* from any table, under any behaviour. Here each of its conditions is broken in turn."""

import figures
import numpy as np

import batchq as bq
from batchq.learners import FixedPolicy, QLearning, RandomTable
from batchq.schedules import VisitDecay

WILD = RandomTable(-1000, 1000)
AT_RANDOM, NEVER_STAY = FixedPolicy(), FixedPolicy(np.tile([0.5, 0, 0.5], (10, 1)))


def error(learners, seeds, steps):
    """Records the largest error in Q after a thousandth, a hundredth, a tenth and all of the steps."""
    ends = [steps // 1000, steps // 100, steps // 10, steps]
    return bq.sweep(bq.worlds.Track(), learners, seeds=seeds, steps=steps, windows=ends, record=["q_error"])


def conditions(seeds=64, steps=10_000_000):
    cases = {
        **{f"1/n^{power}": (VisitDecay(power=power), AT_RANDOM) for power in (0.6, 0.8, 1)},
        "constant 0.1": (0.1, AT_RANDOM),  # the squares of the steps have no finite sum
        "1/n^2": (VisitDecay(power=2), AT_RANDOM),  # the steps have a finite sum
        "starved": (VisitDecay(power=0.8), NEVER_STAY),  # an action is never tried
    }
    learners = {name: QLearning(alpha, 0.5, initial_q=WILD, explore=how) for name, (alpha, how) in cases.items()}
    return error(learners, seeds, steps)


def slowness(seeds=64, steps=10_000_000):
    """With 1/n, the error falls only as n^-(1 - gamma)."""
    alpha, gamma = VisitDecay(power=[0.6, 1]), [0.5, 0.8, 0.9, 0.95, 0.99]
    return error(QLearning(alpha=alpha, gamma=gamma, initial_q=WILD, explore=AT_RANDOM), seeds, steps)


if __name__ == "__main__":
    broken, slow, (left, right) = conditions(), slowness(), figures.panels(2)
    print("Mean of max |Q - Q*| at gamma = 0.5, by step:\n")
    print(broken.q_error.mean("seed").to_pandas().round(4))
    print("\nThe same as gamma nears 1:\n")
    print(slow.q_error.mean("seed").to_series().unstack().round(4))
    bq.plot.curves(broken, "q_error", ax=left).set_title("each condition, broken in turn")
    bq.plot.curves(slow.sel(alpha_power=1), "q_error", ax=right).set_title("1/n as gamma nears 1")
    figures.save("convergence")
