"""Small, seeded versions of the scripts in experiments/."""

import cliff
import neal_spread
import pytest
from examples import within

SPREAD = {  # mean and sd of 256 runs of a separate plain loop
    ("Track", "last"): (0.8391, 0.0126),
    ("MarkedTrack", "last"): (0.3628, 0.0019),
    ("MarkedTrack", "random"): (0.3604, 0.0022),
    ("MemoryTrack", "last"): (0.5256, 0.0192),
}


@pytest.mark.parametrize(("name", "ties"), SPREAD)
def test_the_spread_over_seeds_on_neal_s_tracks(name, ties):
    mean, sd = SPREAD[name, ties]
    rewards = neal_spread.run(name, seeds=64, ties=ties).mean_reward.values
    both = (1 / rewards.size + 1 / 256) ** 0.5
    kurtosis = ((rewards - rewards.mean()) ** 4).mean() / rewards.var() ** 2
    assert within(rewards.mean(), mean, sd * both, slack=5e-5)
    assert within(rewards.std(ddof=1), sd, sd * both * (kurtosis - 1) ** 0.5 / 2, slack=5e-5)


def test_figure_6_3_on_the_cliff():
    returns = cliff.run(seeds=300)
    for learner, published in cliff.PUBLISHED.items():
        runs = returns.sel(learner=learner)
        assert within(runs.mean("seed"), published, runs.std("seed") / 300**0.5, slack=0.5)
