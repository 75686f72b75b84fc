"""The scheduler's unit is the run: however it groups them into blocks, each has the same bits."""

import contextlib
import functools
import inspect
import shutil
from unittest import mock

import numpy as np
import pytest
from examples import Corridor
from stopping import agrees, stopped_after

import batchq as bq
from batchq.engines.fused.engine import FusedOnCpu
from batchq.engines.scan import Scan
from batchq.learners import ModelBased, QLearning, Sarsa
from batchq.store.block import Block
from batchq.store.file_store import FileStore
from batchq.sweeps.budget import Budget
from batchq.sweeps.grid import Grid
from batchq.sweeps.progress import Progress
from batchq.sweeps.recording import Recording
from batchq.sweeps.scheduler import Scheduler
from batchq.sweeps.variant import trace_variants
from batchq.sweeps.workers import Threads, choose_workers

RAGGED = Corridor(slip=[0, 0.9], length=4)  # episodes are ten times as long in one cell as in the other


@contextlib.contextmanager
def small_blocks(size):
    """They come back as soon as half of their runs are finished. Gives the tasks."""
    submit, tasks = Threads.submit, []

    def noted(self, variant, task, listener):
        tasks.append(task)
        return submit(self, variant, task, listener)

    with (
        mock.patch.multiple(Threads, submit=noted, retire_seconds=0),
        mock.patch.object(FusedOnCpu, "largest_block", size),
        mock.patch.object(Scan, "largest_block", size),
    ):
        yield tasks


@pytest.mark.parametrize(
    ("learner", "engine"),
    [
        (Sarsa(), "fused"),
        pytest.param(Sarsa(), "scan", marks=pytest.mark.slow),
        pytest.param(ModelBased(replan_every=7), "fused", marks=pytest.mark.slow),
    ],
)
def test_finished_runs_are_retired_and_new_ones_take_their_places(learner, engine):
    record = ["visits", {"top": bq.Snapshot(lambda q: q.max())}]
    run = functools.partial(bq.sweep, RAGGED, learner, seeds=70, episodes=12, windows=4, record=record, engine=engine)
    whole = run()
    with small_blocks(32) as tasks:
        assert run(threads=1).identical(whole)
    assert any(task.paused and task.new for task in tasks) and sum(len(task.new) for task in tasks) == 140
    assert all(len(task.runs) <= task.size for task in tasks)


def test_the_last_runs_are_shared_among_idle_threads():
    run = functools.partial(bq.sweep, Corridor(slip=[0, 0.1, 0.2, 0.99], length=4), Sarsa(), episodes=40, windows=2)
    whole = run(seeds=256)
    with small_blocks(1024) as tasks, mock.patch.object(Scheduler, "_idle_threads", lambda _: 1):
        assert run(seeds=256, threads=1).identical(whole)
    second, third = tasks[1:3]
    assert abs(len(second.paused) - len(third.paused)) < 32 and len(second.paused) + len(third.paused) <= 512


def test_regrouped_runs_resume_and_leave_no_stale_checkpoints(tmp_path):
    run = functools.partial(bq.sweep, RAGGED, Sarsa(), seeds=300, episodes=12, windows=4)
    whole, out = run(), tmp_path / "a.nc"
    for threads in (3, 1):
        with small_blocks(32), stopped_after(7):
            run(out=out, threads=threads)
        so_far = bq.load(out, partial=True)
        assert agrees(so_far, whole) and not so_far.finished.all()
        saved = sum(len(np.load(file)["arr_1"]) for file in tmp_path.rglob("block-*.npz"))
        assert saved <= (so_far.steps_run > 0).sum() + 2 * 32
    assert run(out=out).identical(whole)


def test_a_run_that_is_saved_twice_goes_on_from_its_furthest_checkpoint(tmp_path):
    run = functools.partial(bq.sweep, bq.worlds.Track(), Sarsa(), seeds=1, steps=10**5, out=tmp_path / "a.nc")
    with stopped_after(1):
        run()
    (file,) = tmp_path.rglob("block-*.npz")
    early = file.read_bytes()
    with stopped_after(1):
        run()
    furthest = bq.load(tmp_path / "a.nc", partial=True).steps_run.item()
    for name in ("0" * 20, "f" * 20):
        file.with_name(f"{file.stem[:-20]}{name}.npz").write_bytes(early)
    assert bq.load(tmp_path / "a.nc", partial=True).steps_run.item() == furthest
    with small_blocks(1) as tasks:
        run()
    assert [task.paused.variables["steps_run"].tolist() for task in tasks] == [[furthest]]


def test_a_partial_result_has_its_seeds_in_every_cell(tmp_path):
    alphas = np.arange(1, 21) / 20
    learners, put, finished = [Sarsa(alpha=alphas), QLearning(alpha=alphas)], FileStore.put, []

    def until_a_third_is_done(self, block):
        put(self, block)
        finished.append(len(block) if block.finished else 0)
        if sum(finished[:-1]) < 40 * 32 / 3 <= sum(finished):
            shutil.copytree(tmp_path / "a.nc.partial", tmp_path / "b.nc.partial")

    with small_blocks(32), mock.patch.object(FileStore, "put", until_a_third_is_done):
        bq.sweep(bq.worlds.Track(), learners, seeds=32, steps=50, threads=1, out=tmp_path / "a.nc")
    so_far = bq.load(tmp_path / "b.nc", partial=True)
    in_every_cell = so_far.finished.all(["learner", "alpha"])
    assert in_every_cell.sum() == 11 and bq.stats.best(so_far.sel(seed=in_every_cell)).params


def test_runs_can_be_added_and_dropped_on_the_way(x64):
    """As a race would."""
    budget, recording = Budget.of(10**4, None, 1), Recording.of((), True, "float64")
    grid = Grid(bq.worlds.Track(), Sarsa(alpha=[0.1, 0.5]), recording.taken_names)
    (variant,) = trace_variants(grid, budget, recording)
    finished, has_added = {}, False
    with choose_workers("auto", "cpu", 1, None) as workers:
        scheduler = Scheduler(workers, Progress(grid, budget), checkpoint_seconds=0)
        scheduler.add(variant, [Block(np.array([0, 1]), np.array([5, 5]))], 2)
        for block in scheduler:
            if block.finished:
                runs = zip(block.cells.tolist(), block.seeds.tolist(), strict=True)
                finished |= dict(zip(runs, block.variables["mean_reward"], strict=True))
            elif not has_added:
                scheduler.drop(block[block.cells == 0])
                scheduler.add(variant, [Block(np.array([1]), np.array([6]))], 1)
                has_added = True
    expected = bq.sweep(bq.worlds.Track(), Sarsa(alpha=0.5), seeds=[5, 6], steps=10**4).mean_reward.values
    assert finished == {(1, 5): expected[0], (1, 6): expected[1]}


def test_estimate_takes_what_sweep_does():
    ours, theirs = (dict(inspect.signature(function).parameters) for function in (bq.estimate, bq.sweep))
    assert list(ours) == list(theirs)
    assert all(ours[name] == theirs[name] for name in ours if name != "device")  # the tests set the sweep's
