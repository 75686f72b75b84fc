"""Stopping a sweep on purpose, and seeing what it computes."""

import contextlib
from unittest import mock

import pytest

from batchq.store.file_store import FileStore
from batchq.sweeps.workers import Threads


@contextlib.contextmanager
def stopped_after(saves):
    """Within this, blocks are saved after each call to the engine, and Ctrl-C comes after some saves."""
    keep, kept = FileStore.put, []

    def counted(self, block):
        keep(self, block)
        kept.append(block)
        if len(kept) == saves:
            raise KeyboardInterrupt

    with (
        mock.patch.object(FileStore, "checkpoint_seconds", 0),
        mock.patch.object(FileStore, "put", counted),
        pytest.raises(KeyboardInterrupt),
    ):
        yield


@contextlib.contextmanager
def runs_begun():
    """The (cell, seed) of each run that starts from its first step."""
    submit, begun = Threads.submit, []

    def noted(self, variant, task, listener):
        begun.extend(zip(task.new.cells.tolist(), task.new.seeds.tolist(), strict=True))
        return submit(self, variant, task, listener)

    with mock.patch.object(Threads, "submit", noted):
        yield begun


def contents(folder):
    """All that a folder holds, but for the empty lock."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "lock"}


def agrees(so_far, whole):
    """Whether a partial result is the whole one wherever it says so, and each curve that it has is a true start."""
    whole, done = whole.sel(seed=so_far.seed), so_far.finished
    return (
        so_far.drop_vars("finished").where(done).equals(whole.where(done))
        and so_far.reward.fillna(whole.reward).equals(whole.reward)
        and so_far.mean_reward.notnull().equals(done)
    )
