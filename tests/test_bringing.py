"""Worlds that users bring: from Gymnasium, arrays, a spreadsheet, a map or a class."""

import random
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from examples import Conveyor, Corridor, Shop, within
from numpy.testing import assert_allclose
from scipy import sparse

import batchq as bq
from batchq.worlds import Cell, from_arrays, from_csv, from_gymnasium, from_map


def test_gymnasium_s_published_values():
    lake = from_gymnasium("FrozenLake-v1")
    assert round(bq.solve(lake, 0.99).start_value, 6) == 0.542026
    assert bq.evaluate(lake, bq.solve(lake, 1)).start_value == pytest.approx(14 / 17)
    assert round(bq.solve(lake, 1, horizon=lake.max_episode_steps).start_value, 2) == 0.74
    assert bq.solve(from_gymnasium("CliffWalking-v1"), 1).start_value == pytest.approx(-13)
    assert round(bq.solve(from_gymnasium("Taxi-v4"), 1).start_value, 2) == 7.93


@pytest.mark.parametrize(
    ("name", "options"),
    [("FrozenLake-v1", {}), ("CliffWalkingSlippery-v1", {"max_episode_steps": 30}), ("Taxi-v4", {})],
)
def test_episodes_beside_the_real_gymnasium(name, options):
    env, world, real = gymnasium.make(name, **options), from_gymnasium(name, **options), np.zeros((150, 2))
    env.reset(seed=0), env.action_space.seed(0)
    for episode in real:
        _, over = env.reset(), False
        while not over:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            episode += reward, 1
            over = terminated or truncated
    result = bq.sweep(world, bq.learners.TD0(), seeds=5000, episodes=1, engine="fused")
    ours = np.column_stack([result.episode_return, result.episode_length])
    assert within(real.mean(axis=0), ours.mean(axis=0), ours.std(axis=0) * (1 / 150 + 1 / 5000) ** 0.5)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: from_gymnasium("CartPole-v1"), "has no table"),
        (lambda: from_gymnasium("Taxi-v4", fickle_passenger=True), "its table leaves out"),
        (
            lambda: from_gymnasium(gymnasium.wrappers.TransformReward(gymnasium.make("Taxi-v4"), abs)),
            "its table leaves out",
        ),
        (lambda: from_gymnasium("Taxy-v4"), "cannot make Taxy-v4"),
        (lambda: from_arrays(np.ones((2, 3, 3)) / 3, np.zeros(3)), "give layout='ass'"),
        (lambda: from_arrays(np.ones((2, 1, 2)), np.zeros(2)), "state 0, action 0: the probabilities sum to 2, not 1"),
        (lambda: from_arrays(np.ones((2, 1, 2)) / 2, np.zeros(5)), "R must have shape"),
        (lambda: from_map("S.\n."), "row 2 of the map has 1 cells"),
        (lambda: from_map("S?"), "has '?'"),
        (lambda: from_map("..G"), "0 starts"),
    ],
)
def test_refused(make, reason):
    with pytest.raises(bq.BatchqError, match=re.escape(reason)):
        make()


def test_arrays_in_every_form():
    p = np.array([[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3])  # pymdptoolbox's forest
    r, sas = np.array([[0.0, 0], [0, 1], [4, 2]]), p.swapaxes(0, 1)
    forest, each = from_arrays(p, r, "ass"), np.repeat(r[..., None], 3, axis=2)
    assert_allclose(bq.solve(forest, 0.9).v, [26.244, 29.484, 33.484])
    assert (
        forest == from_arrays(sas, r) == from_arrays(sas, each) == from_arrays(sparse.csr_array(sas.reshape(6, 3)), r)
    )
    assert forest == from_arrays(
        list(map(sparse.csr_matrix, p)), list(map(sparse.csr_matrix, each.swapaxes(0, 1))), "ass"
    )
    assert from_arrays(sas, r, terminal=[0, 0, 1]) == from_arrays(sas, r, terminal=[2])
    assert from_arrays(sas, [1, 2, 3]) == from_arrays(sas, [[1, 1], [2, 2], [3, 3]])


def test_the_alias_tables_give_back_the_probabilities():
    p = np.random.default_rng(0).dirichlet(np.full(9, 0.3), (9, 2))
    model = bq.solve(from_arrays(p, np.zeros(9), start=p[0, 0]), 0.5).model
    assert_allclose(model.transitions.toarray().reshape(9, 2, 9), p[model.observed][..., model.observed], atol=1e-14)
    assert_allclose(model.start, p[0, 0, model.observed], atol=1e-14)


CLEAN = """state,action,next_state,probability,reward,terminated
home,walk,work,0.75,-1.5,false
home,walk,home,0.25,0,false
home,stay,home,1,0,false
work,walk,done,1,1250.5,true
"""
SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1250,5", "1.250,5"),
    "tabs, capitals and CRLF": CLEAN.replace(",", "\t")
    .upper()
    .replace("NEXT_STATE", "Next State")
    .replace("\n", "\r\n"),
    "a title and empty rows": "\ufeffMy commute,,\n\n" + CLEAN.replace("\n", "\n,,,,,\n\n"),
    "as shown": CLEAN.replace("0.75", "75%")
    .replace("0.25", "1/4")
    .replace("1250.5", '"1,250.50"')
    .replace("false", ""),
    "columns reversed": "\n".join(", ".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_spreadsheets_save_it(form, tmp_path):
    worlds = []
    for text in (CLEAN, SAVED[form]):
        (tmp_path / "a.csv").write_bytes(text.encode())
        worlds.append(from_csv(tmp_path / "a.csv").replace(labels=None))
    assert worlds[0] == worlds[1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.25", "0.15", "lines 2, 3 (state 'home', action 'walk'): the probabilities sum to 0.9, not 1"),
        ("walk,work", "walk,wrok", "line 2 (state 'home', action 'walk'): it leads to a state that has no actions"),
        ("1250.5", '"1,250"', "line 5: reward is '1,250', which could be thousands or a decimal"),
        ("-1.5", "", "line 2: reward is '', which is not a number"),
        ("-1.5", "-1,5", "line 2: more cells than the header"),
        ("reward", "pay", "Not found: reward"),
        ("terminated", "done?", "call it terminated"),
    ],
)
def test_a_bad_file(old, new, message, tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN.replace(old, new))
    with pytest.raises(bq.BatchqError, match=re.escape(message)):
        from_csv(tmp_path / "a.csv")


def test_numbered_states_start_at_the_first_that_has_actions(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN.replace("home", "1").replace("work", "2").replace("done", "0"))
    assert bq.solve(from_csv(tmp_path / "a.csv"), 1).start_value == pytest.approx(1249)


def test_maps():
    lake = from_map("SFFF\nFHFH\nFFFH\nHFFG", slip=2 / 3)
    assert round(bq.solve(lake, 0.99).start_value, 6) == 0.542026
    assert bq.solve(from_map("SG", {"G": {"reward": 10}}), 1).start_value == 10
    gusty = from_map("\n . x #\n s . .\n", {"x": Cell(reward=7, terminal=True)}, step_reward=-1, wind=[0, 1, 0])
    assert bq.solve(gusty, 1).q[4].tolist() == [7, 6, 6, 6]


def test_memory_lets_a_blind_learner_tell_two_states_apart():
    class Blind(Conveyor):
        n_states, n_actions = 1, 2

        def observe(self, state):
            return 0

        def step(self, state, action, chance):
            return bq.Step(1 - state, action == state)

    assert bq.evaluate(Blind(), [0]).reward_rate == pytest.approx(0.5)
    assert bq.evaluate(bq.WithMemory(Blind()), [0 + 2, 1 + 2]).reward_rate == pytest.approx(1)


def test_check():
    class Impure(Corridor):
        def step(self, state, action, chance):
            return bq.Step(state, random.random())

    class Rare(Corridor):
        def step(self, state, action, chance):
            return bq.Step(state + 99 * chance.bernoulli(1e-9))

    assert "hidden from the learner" in repr(bq.check(Shop()))
    for world, problem in ((Impure(), "is not pure"), (Rare(), "gave the state 99")):
        with pytest.raises(bq.BatchqError, match=problem):
            bq.check(world)


def test_from_the_command_line(batchq):
    Path("commute.csv").write_text(CLEAN)
    Path("room.txt").write_text("S.G")
    np.savez("loop.npz", P=np.ones((1, 1, 1)), R=[2.0])
    assert "worth 1249.000000" in batchq("solve commute.csv --gamma 1")[1]
    assert "worth 1250.500000" in batchq("solve commute.csv --gamma 1 --world start=Work")[1]
    assert "worth -1.000000" in batchq("solve room.txt --gamma 1 --world step_reward=-2 --world memory_bits=1")[1]
    assert "worth 4.000000" in batchq("solve loop.npz --gamma 0.5")[1]
    assert batchq("sweep gymnasium:FrozenLake-v1 --world is_slippery=false --episodes 5 --seeds 2 --out a.nc")[0] == 0
    assert "end as the stored run did" in batchq("replay a.nc --out steps.nc")[1]
