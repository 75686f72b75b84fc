"""How much of a result is the seed? On Neal's track, a short run's fate is mostly luck."""

import figures

import batchq as bq


def run(steps, seeds=1000):
    learner = bq.learners.ExpectedSarsa(alpha=[0.015, 0.05, 0.15, 0.5], epsilon=[0.05, 0.1, 0.2])
    return bq.sweep(bq.worlds.Track(), learner, seeds=seeds, steps=steps)


if __name__ == "__main__":
    for steps, (left, right) in zip((5_000, 500_000), figures.panels(2, 2), strict=True):
        result = run(steps)
        his, luck = result.sel(alpha=0.05, epsilon=0.1), bq.stats.variance(result).sel(source="seed")
        print(f"After {steps:,} steps, the seed explains {luck:.0%} of the variance.")
        print(f"  At his setting, a difference of 0.01 takes {bq.stats.seeds_needed(his, 0.01):,} seeds to show,")
        print(f"  and the commonest greedy policy has {bq.stats.policies(his).share.max():.0%} of the seeds.")
        bq.plot.variance(result, ax=left).set_title(f"{steps:,} steps")
        bq.plot.distribution(result.sel(epsilon=0.1), ax=right)
    figures.save("seed_variance")
