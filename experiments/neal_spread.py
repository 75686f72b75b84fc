"""How much does one run tell you? Neal's three experiments, with many seeds in place of his one."""

import figures

import batchq as bq

# world, alpha, steps, and the mean reward of the run in his lecture
LECTURE = {
    "Track": (bq.worlds.Track(), 0.05, 500_000, 0.85102),
    "MarkedTrack": (bq.worlds.MarkedTrack(), 0.015, 1_000_000, 0.363094),
    "MemoryTrack": (bq.worlds.MemoryTrack(), 0.015, 1_000_000, 0.528477),
}


def run(name, seeds=256, ties=("last", "random")):
    world, alpha, steps, _ = LECTURE[name]
    learner = bq.learners.ExpectedSarsa(alpha=alpha, epsilon=0.1, gamma=0.95, ties=ties)
    return bq.sweep(world, learner, seeds=seeds, steps=steps)


if __name__ == "__main__":
    print(f"{'world':12} {'ties':7} {'mean':>7} {'sd':>7} {'his run':>8}  share of seeds below it")
    for (name, (*_, his)), ax in zip(LECTURE.items(), figures.panels(3), strict=True):
        result = run(name)
        for rewards in result.mean_reward:
            spread = f"{rewards.mean():7.4f} {rewards.std(ddof=1):7.4f} {his:8.4f}  {(rewards < his).mean():.0%}"
            print(f"{name:12} {rewards.ties.item():7} {spread}")
        bq.plot.distribution(result, ax=ax).axvline(his, color="k", linestyle=":")
        ax.set_title(f"{name} (dotted: his run)")
    figures.save("neal_spread")
