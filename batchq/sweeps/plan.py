"""An experiment, checked and traced: what there is to run, and the shape of its result."""

import functools
import importlib.metadata
from typing import Any

import jax
import numpy as np

from batchq.core.component import revisions
from batchq.core.errors import BatchqError, unknown
from batchq.core.fingerprints import digest
from batchq.core.learner import Learner
from batchq.core.world import World
from batchq.store import describe
from batchq.store.arrays import Arrays
from batchq.store.identity import PARTS, Code, fingerprint
from batchq.store.labels import labels
from batchq.store.layout import Layout, widest
from batchq.store.netcdf import FORMAT_VERSION
from batchq.store.room import check_memory
from batchq.store.typed import typed
from batchq.sweeps.budget import Budget, seed_list
from batchq.sweeps.grid import Grid
from batchq.sweeps.job import Job
from batchq.sweeps.recording import BUILT_IN, Recording

DTYPES = ("float64", "float32")


class Plan:
    """Making one is quick, however large it is. `jobs` and `layout` trace the code."""

    def __init__(self, world: World, learner: Any, options: dict[str, Any]) -> None:
        """`options` are those of `sweep`."""
        if options["dtype"] not in DTYPES:
            raise unknown("dtype", options["dtype"], DTYPES)
        self.budget = Budget.of(options["steps"], options["episodes"], options["windows"])
        self._recording = Recording.of(options["record"], options["keep_q"])
        self.grid, self.seeds = Grid(world, learner, [*BUILT_IN, *self._recording.names]), seed_list(options["seeds"])
        self._limit, self._dtype = options["max_episode_steps"], options["dtype"]
        self._learner = learner if isinstance(learner, Learner) else self.grid.learners
        self.runs = self.grid.size * len(self.seeds)
        self.least_bytes = self.runs * 8 * (self.budget.ends.size + 2)
        """Of the result."""

    @functools.cached_property
    def jobs(self) -> list[Job]:
        check_memory(self.runs, 128 * self.grid.size)
        with jax.enable_x64(True):
            variants = self.grid.variants()
            return [Job(x, self.budget, self._recording, self._limit, np.dtype(self._dtype)) for x in variants]

    @functools.cached_property
    def layout(self) -> Layout:
        check_memory(self.runs, max(job.run_bytes for job in self.jobs))
        columns, coordinates = widest(job.columns for job in self.jobs), self.grid.coordinates()
        own = {dim: size for column in columns.values() for dim, size in column.sizes.items()}
        for name in own.keys() & {*columns, *coordinates}:
            raise BatchqError(f"the name {name!r} is used twice in the result: rename a recorder or an Axis")
        coordinates |= {dim: (dim, np.arange(size)) for dim, size in own.items()}
        named = labels((job.variant.world for job in self.jobs), own)
        coordinates |= {name: c for name, c in named.items() if name not in (*columns, *coordinates)}
        coordinates[self.budget.unit] = self.budget.unit, self.budget.ends
        arrays = Arrays()
        attributes = self._attributes(arrays)
        for name in arrays.by_name.keys() & columns.keys():
            raise BatchqError(f"the name {name!r} is used twice in the result: rename the recorder")
        return Layout(self.grid.sizes, self.seeds, columns, coordinates, attributes, arrays.by_name)

    @functools.cached_property
    def state_key(self) -> str:
        """Of the experiment, and of the form in which this release keeps a run that is part-way."""
        states = [jax.tree.leaves_with_path(job.program.shapes) for job in self.jobs]
        forms = [[jax.tree_util.keystr(path), x.shape, x.dtype.name] for state in states for path, x in state]
        return digest([self.layout.attributes["fingerprint"], importlib.metadata.version("batchq"), forms])

    def _code(self) -> Code:
        digests, callbacks = {}, []
        for part in PARTS:
            own = {int(job.variant.cells[0]): code for job in self.jobs if (code := job.own_code[part])}
            digests[part] = digest([(cell, own[cell].digest) for cell in sorted(own)]) if own else None
            if any(code.has_callback for code in own.values()):
                callbacks.append(part)
        components = tuple(part for job in self.jobs for part in (job.variant.world, job.variant.learner))
        return Code(digests, revisions(components), callbacks, describe.tracing_versions())

    def _attributes(self, arrays: Arrays) -> dict[str, Any]:
        budget, recording, code = self.budget, self._recording, self._code()
        experiment = describe.experiment(
            arrays,
            world=self.grid.world,
            learner=self._learner,
            seeds=self.seeds,
            steps=budget.steps,
            episodes=budget.episodes,
            max_episode_steps=self._limit and int(self._limit),
            windows=budget.ends.tolist(),
            record=["visits"] * recording.visits + recording.names,
            keep_q=recording.keep_q,
            dtype=self._dtype,
        )
        return {
            "format_version": FORMAT_VERSION,
            "experiment": experiment,
            "typed": typed(arrays, self.grid.world, self._learner, recording.recorders),
            "code": code.to_json(),
            "fingerprint": fingerprint(experiment, code),
            "versions": describe.versions(),
        }
