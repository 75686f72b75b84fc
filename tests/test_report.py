"""Plots, the report and the CSV file."""

import csv
import html
import re
import shlex

import numpy as np
import pytest
from matplotlib.figure import Figure

import batchq as bq
from batchq.analysis import stored
from batchq.analysis.report import page
from batchq.analysis.reproduce import recipe
from batchq.learners import TD0, QLearning, Sarsa
from batchq.worlds import Cliff, Track

NASTY = "=1+<script>$\\x$"
DRAWS = np.random.default_rng(0).uniform(size=(2, 60))
SHAPES = {
    "one run": lambda: bq.sweep(Track(), TD0(), seeds=1, steps=1),
    "five axes": lambda: bq.sweep(Track(slip=[0, 0.1]), Sarsa(*[[0.1, 0.5]] * 4), seeds=3, steps=50),
    "random search": lambda: bq.sweep(Track(), Sarsa(*(bq.Axis("config", x) for x in DRAWS)), seeds=2, steps=50),
    "episodes": lambda: bq.sweep(
        Cliff(),
        {NASTY: Sarsa(alpha=[0.1, 0.5]), "q": QLearning(gamma=1)},
        seeds=4,
        episodes=5,
        steps=2000,
        record=["regret"],
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_report_suits_any_shape_and_says_how_to_get_it_again(shape, batchq, monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figure.draw_without_rendering())
    result = SHAPES[shape]()
    text = page(result)
    assert text.index('class="verdict"') < text.index("<img") < text.index("<table>") < text.index("<pre")
    assert text.count("<tr>") == 1 + result.mean_reward.size // result.seed.size
    assert "<script" not in text and "http" not in re.sub(r'src="data:[^"]*"', "", text)

    command = html.unescape(re.search(r"<pre[^>]*>(.*)</pre>", text, re.DOTALL)[1])
    if command.startswith("batchq"):
        batchq("", *shlex.split(command)[1:], "--out", "again.nc")
        again = bq.load("again.nc")
    else:
        exec(command, names := {})
        again = names["result"]
    assert again.equals(result.transpose(*again.mean_reward.dims, ...))


def test_the_command_for_a_schedule():
    learner = QLearning(alpha=bq.schedules.VisitDecay(power=[0.6, 1]), gamma=0.5)
    result = bq.sweep(Track(), learner, seeds=range(5, 7), steps=10, windows=2)
    assert recipe(stored.experiment(result)) == (
        "batchq sweep track --learner q-learning --alpha visit-decay --set alpha.power=0.6,1.0 --gamma 0.5 "
        "--seeds 5:7 --steps 10 --windows 2"
    )


def axes():
    return Figure().subplots()


def test_what_the_plots_show():
    learner = QLearning(alpha=[0.01, 0.1, 1], epsilon=[0.1, 0.2, 0.3], gamma=1)
    result = bq.sweep(Cliff(), learner, seeds=50, episodes=400, windows=20)
    means = bq.stats.scores(result, "episode_return").mean("seed")

    ax = bq.plot.curves(result.sel(alpha=1, epsilon=0.1), band="runs", ax=axes())
    np.testing.assert_allclose(ax.lines[0].get_ydata(), result.episode_return.sel(alpha=1, epsilon=0.1).mean("seed"))
    assert ax.lines[1].get_ydata()[0] == -13 and "tolerance" in ax.get_legend().get_title().get_text()

    ax = bq.plot.heatmap(result, "alpha", "epsilon", "episode_return", ax=axes())
    np.testing.assert_allclose(ax.images[0].get_array(), means.T)

    ax = bq.plot.sensitivity(result, "alpha", "episode_return", ax=axes())
    np.testing.assert_allclose(ax.lines[0].get_ydata().astype(float), means.max("epsilon"))
    assert (ax.get_xscale(), bq.plot.sensitivity(result, "epsilon", ax=axes()).get_xscale()) == ("log", "linear")

    arrows = {
        text.get_position(): text.get_text() for text in bq.plot.policy(bq.solve(Cliff(), 1), Cliff(), ax=axes()).texts
    }
    assert (arrows[0, 3], arrows[5, 2], arrows[11, 2]) == ("↑", "→", "↓")


def test_the_commands_that_read_a_result(batchq, tmp_path):
    learners = {NASTY: Sarsa(alpha=[0.1, 0.5]), "b": QLearning(alpha=[0.1, 0.5])}
    result = bq.sweep(bq.worlds.MemoryTrack(), learners, seeds=3, steps=300, windows=2, out="a.nc")

    assert batchq("export a.nc")[0] == batchq("export a.nc --curves --out b.csv")[0] == 0
    runs, windows = (list(csv.DictReader((tmp_path / name).read_text().splitlines())) for name in ("a.csv", "b.csv"))
    assert [float(row["mean_reward"]) for row in runs] == result.mean_reward.values.ravel().tolist()
    assert runs[0]["learner"] == "'" + NASTY and list(windows[0]) == ["learner", "alpha", "seed", "step", "reward"]

    code, printed = batchq("replay a.nc --seed 2 --alpha 0.5 --learner b")
    assert code == 0 and "300 steps end as the stored run did" in printed
    assert (tmp_path / "a-seed2.png").read_bytes().startswith(b"\x89PNG")
    assert "exists already" in batchq("export a.nc")[1]
    assert "is the result itself" in batchq("report a.nc --out a.nc --overwrite")[1]
