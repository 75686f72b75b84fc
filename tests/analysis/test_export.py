"""The CSV file of a result, against pandas."""

import csv

import pandas as pd
import pytest

import batchq as bq
from batchq.store import layout


@pytest.mark.parametrize("slab_bytes", [1, 4000, 2**24])
def test_the_rows_are_the_same_in_slabs_of_any_size(slab_bytes, tmp_path, monkeypatch):
    learner = bq.learners.QLearning(alpha=[0.1, 1 / 3])
    learners = {'=a,"b"': learner, "two\nlines": learner}
    result = bq.sweep(bq.worlds.Trap(), learners, seeds=3, steps=20, windows=10, dtype="float32")
    assert result.episode_return.isnull().any()
    monkeypatch.setattr(layout, "SLAB_BYTES", slab_bytes)

    for index, part in enumerate([result, result.isel(alpha=1, seed=0), result.isel(seed=[])]):
        bq.to_csv(part, tmp_path / f"{index}.csv", curves=True)
        columns = list(pd.read_csv(tmp_path / f"{index}.csv").columns)
        expected = part[[name for name in columns if name in part.data_vars]].to_dataframe(part.reward.dims)
        expected = expected.reset_index()[columns].replace({'=a,"b"': '\'=a,"b"'})
        assert {"learner", "alpha", "seed", "step", "reward", "episode_return"} <= set(columns)
        assert (tmp_path / f"{index}.csv").read_bytes() == expected.to_csv(index=False).encode()


@pytest.mark.parametrize("line_break", ["\r", "\n", "\r\n"])
def test_a_line_break_in_a_label_starts_no_row(line_break, tmp_path):
    result = bq.sweep(bq.worlds.Track(), {f"x{line_break}=1+1": bq.learners.Sarsa()}, seeds=1, steps=5)
    bq.to_csv(result, tmp_path / "a.csv")
    with open(tmp_path / "a.csv", newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["learner", "x\n=1+1"]
