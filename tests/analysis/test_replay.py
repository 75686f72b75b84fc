import json
import sys

import numpy as np
import pytest
from examples import Corridor, Shop

import batchq as bq
from batchq.learners import TD0, QLearning, Sarsa
from batchq.schedules import VisitDecay


@pytest.mark.slow
def test_any_run_of_a_stored_result(tmp_path):
    learners = {"s": Sarsa(alpha=VisitDecay(power=[0.6, 1])), "q": QLearning(ties=["first", "last"]), "v": TD0()}
    world, options = bq.worlds.Track(size=[4, 6]), {"max_episode_steps": 7, "dtype": "float32", "windows": 1}
    bq.sweep(world, learners, seeds=[5, 2**40], episodes=30, out=tmp_path / "a.nc", **options)
    result = bq.load(tmp_path / "a.nc")
    trace = bq.replay(result, size=4, learner="s", alpha_power=0.6, seed=2**40)
    run = result.sel(size=4, config=0, seed=2**40)
    np.testing.assert_array_equal(trace.q, run.q[:4])
    assert trace.time.size == 210 and trace.truncated.sum() == 30 and trace.reward.sum() == run.mean_reward * 210
    assert bq.replay(result.sel(size=6, seed=5), learner="v").v.size == 6
    assert bq.replay(result, **bq.stats.worst(result)).reward.mean() == pytest.approx(result.mean_reward.min())
    with pytest.raises(bq.BatchqError, match="give a value for size and ties and seed"):
        bq.replay(result, learner="q")
    with pytest.raises(bq.BatchqError, match=r"no seed=6 there\. It has 5, "):
        bq.replay(result, seed=6)


def test_a_world_that_is_gone_or_has_changed(tmp_path, monkeypatch):
    result = bq.sweep(Corridor(slip=[0.2, 0.4]), QLearning(), seeds=1, steps=300)
    expected = bq.replay(result, slip=0.4)

    (tmp_path / "planted.py").write_text("raise AssertionError('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    experiment = json.loads(result.experiment)
    experiment["world"]["class"] = "planted:Corridor"
    result.attrs["experiment"] = json.dumps(experiment)
    with pytest.raises(bq.BatchqError, match=r"planted:Corridor is not defined here.*world="):
        bq.replay(result, slip=0.4)
    assert "planted" not in sys.modules
    assert bq.replay(result, slip=0.4, world=Corridor).equals(expected)
    assert bq.replay(result, slip=0.4, world=Corridor(slip=0.4)).equals(expected)
    with pytest.raises(bq.BatchqError, match="has changed since the sweep"):
        bq.replay(result, slip=0.4, world=Corridor(slip=0.41))


@pytest.mark.slow
def test_a_model_based_run_without_its_table():
    result = bq.sweep(Shop(), bq.learners.ModelBased(replan_every=10), seeds=2, episodes=9, keep_q=False)
    assert bq.replay(result, seed=1).time.size == result.steps_run[1]
