"""The exact value of what a sweep has learned."""

import numpy as np
import pytest

import batchq as bq
from batchq.store.arrays import MAX_IN_JSON


def test_ties_follow_an_initial_policy_that_is_stored_as_a_coordinate(tmp_path):
    n_states = MAX_IN_JSON + 44
    down, up = 0, 2
    world = bq.worlds.Track(size=n_states, slip=0)
    initial_policy = np.full(n_states, up)
    initial_policy[-1] = down
    learner = bq.learners.ModelBased(epsilon=0, initial_policy=initial_policy)
    result = bq.sweep(world, learner, seeds=1, steps=1, out=tmp_path / "a.nc")
    assert '"variable"' in result.attrs["experiment"]

    # That policy ends up going to and fro between the two highest positions.
    expected = (1 + (n_states - 1) / n_states) / 2
    for stored in (result, bq.load(tmp_path / "a.nc")):
        all_tied = stored.assign(q=0 * stored.q)
        assert bq.evaluate(world, all_tied).reward_rate.item() == pytest.approx(expected)
