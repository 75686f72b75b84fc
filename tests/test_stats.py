"""Statistics, by hand and by simulation."""

import json

import numpy as np
import pytest
import xarray as xr
from examples import within
from numpy.testing import assert_allclose
from scipy import stats as reference

import batchq as bq
from batchq import stats


def result_of(rewards, **coordinates):
    rewards = np.asarray(rewards, float)
    dims = (*coordinates, "seed")
    return xr.Dataset({"mean_reward": (dims, rewards)}, coordinates | {"seed": np.arange(rewards.shape[-1])})


def as_often_as(hits, p):
    return within(np.mean(hits), p, (p * (1 - p) / np.size(hits)) ** 0.5)


@pytest.mark.parametrize(
    ("kind", "mean", "n"), [("normal", 0, 3), ("normal", 0, 20), ("exponential", 1, 50), ("normal", 0, 10_001)]
)
def test_bootstrap_intervals_cover_the_mean(kind, mean, n):
    low, high = stats.bootstrap_interval(getattr(np.random.default_rng(0), kind)(size=(1000, n)))
    assert as_often_as((low <= mean) & (mean <= high), 0.95)


def test_a_bootstrap_interval_for_another_statistic():
    low, high = stats.bootstrap_interval(np.random.default_rng(0).normal(size=(300, 61)), 0.9, np.median)
    assert as_often_as((low <= 0) & (high >= 0), 0.9)


@pytest.mark.parametrize("n", [46, 300])
def test_tolerance_intervals_hold_their_share_of_runs(n):
    low, high = stats.tolerance_interval(np.random.default_rng(0).uniform(size=(4000, n)))
    assert 0.95 - 4 * (0.95 * 0.05 / 4000) ** 0.5 < np.mean(high - low >= 0.9) < 0.99


def test_too_few_seeds_for_a_tolerance_interval():
    assert stats.tolerance_interval(np.arange(46)) == (0, 45)
    with pytest.raises(bq.BatchqError, match="at least 46 seeds, and there are 45"):
        stats.tolerance_interval(result_of(np.zeros(45)).mean_reward)


@pytest.mark.parametrize("cells", [2, 30])
def test_best_is_unbiased_and_covers_on_a_grid_of_equal_cells(cells):
    trials = np.random.default_rng(0).normal(size=(250, cells, 20))
    found = [stats.best(result_of(trial, alpha=np.arange(cells) / 30)) for trial in trials]
    scores, naive = np.array([best.score for best in found]), trials.mean(axis=2).max(axis=1)
    assert within(scores.mean(), 0, scores.std() / 250**0.5) and not within(naive.mean(), 0, naive.std() / 250**0.5)
    assert np.mean([best.interval.low <= 0 <= best.interval.high for best in found]) > 0.95 - 4 * (0.0475 / 250) ** 0.5


def test_best_finds_the_winner_and_says_when_it_is_on_the_edge():
    rewards = np.random.default_rng(0).normal(size=(3, 3, 50)) + 5 * np.outer([0, 1, 0], [0, 0, 1])[..., None]
    best = stats.best(result_of(rewards, alpha=[0.1, 0.2, 0.4], epsilon=[0.1, 0.2, 0.3]))
    assert best.params == {"alpha": 0.2, "epsilon": 0.3} and best.score == pytest.approx(rewards[1, 2].mean())
    assert best.win_probability.sel(best.params) == 1 == best.win_probability.sum()
    assert "edge (epsilon=0.3)" in best.notes[0]
    assert_allclose(stats.best(result_of(np.ones((2, 5)), alpha=[0.1, 0.2])).win_probability, 0.5)


def test_a_cell_cannot_win_on_its_survivors():
    result = result_of([[1, 1, 1, 1], [9, 9, 9, np.nan]], alpha=[0.1, 0.2])
    result["diverged"], result["episodes_run"] = result.mean_reward.isnull(), result.seed + 0 * result.alpha
    result.attrs["experiment"] = json.dumps({"episodes": 2})
    assert stats.best(result).params == {"alpha": 0.1} and stats.worst(result) == {"alpha": 0.2, "seed": 3}
    summary = stats.summary(result)
    assert [summary[name].values.tolist() for name in ("diverged", "missing", "unfinished")] == [[0, 1], [0, 1], [2, 2]]
    assert np.isnan(summary["mean"][1]) and "1 of 8 runs diverged." in stats.troubles(result)


def test_a_summary_by_hand():
    summary = stats.summary(result_of([0, 1, 2, 3, 4, 5, 6, 27]))
    assert [summary[name].item() for name in ("mean", "min", "median", "max", "iqm")] == [6, 0, 3.5, 27, 3.5]
    assert summary.sd == pytest.approx(76**0.5)


def test_one_comparison_is_the_paired_t_test():
    a, b = np.random.default_rng(0).normal(size=(2, 30)) + np.random.default_rng(1).normal(size=30) * 5
    found, test = stats.compare(result_of([a, b], learner=["a", "b"]), "a", "b"), reference.ttest_rel(a, b)
    assert_allclose([found.p_value, found.low, found.high], [test.pvalue, *test.confidence_interval()])
    assert found.probability_of_improvement == pytest.approx(reference.mannwhitneyu(a, b).statistic / 900)


def test_many_comparisons_are_corrected():
    trials = np.random.default_rng(0).normal(size=(200, 2, 10, 15))
    found = [stats.compare(result_of(x, learner=["a", "b"], alpha=np.arange(10) / 10), "a", "b") for x in trials]
    assert as_often_as([(x.p_value < 0.05).any() for x in found], 0.05)
    assert as_often_as([((x.low > 0) | (x.high < 0)).any() for x in found], 0.05)
    assert stats.compare(result_of(trials[0, 0], alpha=np.arange(10) / 10), {"alpha": 0.3}).comparisons == 9


def test_shares_of_variance_by_hand():
    x = np.array([-1, 1])
    rewards = 1 * x[:, None, None] + 2 * x[:, None] + 3 * np.outer(x, x)[..., None] + 4 * x
    shares = stats.variance(result_of(rewards, alpha=[0.1, 0.2], gamma=[0.5, 0.9])).to_series().to_dict()
    assert shares == pytest.approx({"alpha": 1 / 30, "gamma": 4 / 30, "alpha x gamma": 9 / 30, "seed": 16 / 30})


def test_seeds_needed_matches_the_power_tables():
    differences = reference.zscore(np.arange(10), ddof=1)  # Cohen's table: 34 pairs for half a standard deviation
    assert stats.seeds_needed(result_of([differences, 0 * differences], learner=["a", "b"]), 0.5, "a", "b") == 34


def test_shares_of_policies():
    q = np.array([[[1, 0], [0, 1]], [[2, 0], [0, 3]], [[0, 1], [0, 0]], [[5, 4], [0, 1]]], float)
    found = stats.policies(xr.Dataset({"q": (("seed", "state", "action"), q)}))
    assert found.share.values.tolist() == [0.75, 0.25] and found.action.values.tolist() == [[0, 1], [1, -1]]


def test_a_million_runs():
    result = result_of(
        np.random.default_rng(0).normal(size=(4, 250_000)) + np.arange(4)[:, None], alpha=np.arange(4) / 8
    )
    summary = stats.summary(result)
    assert_allclose(summary.high - summary.low, 2 * 1.96 / 500, rtol=0.01)
    assert stats.best(result).params == {"alpha": 0.375}


def test_variance_in_a_random_search():
    def shares(draws):
        alpha, gamma = np.random.default_rng(0).uniform(size=(2, draws))
        result = result_of(np.column_stack([gamma, gamma]), trial=np.arange(draws))
        result = result.assign_coords(alpha=("trial", alpha), gamma=("trial", gamma))
        result["trial"].attrs["long_name"] = "position"
        return stats.variance(result).to_series()

    assert shares(1000)["gamma"] > 0.95 and shares(12)["settings, jointly"] == pytest.approx(1)


def test_a_metric_over_selected_windows():
    result = bq.sweep(bq.worlds.Cliff(), bq.learners.Sarsa(), seeds=2, episodes=4)
    late = result.sel(episode=[3, 4])
    assert_allclose(stats.scores(late, "episode_return"), late.episode_return.mean("episode"))
    assert "dawdling" in stats.best(result).notes[0]
