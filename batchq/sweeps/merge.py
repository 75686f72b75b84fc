"""`merge`: results of one experiment with different seeds, as one."""

import contextlib
import json
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from batchq.core.errors import BatchqError
from batchq.engines import devices
from batchq.store import describe, netcdf, replacing, saved
from batchq.store.block import Block
from batchq.store.comparing import disagreement
from batchq.store.destination import Destination, resolved
from batchq.store.identity import Code, Doubt, difference, doubt, in_parts, joined_attributes
from batchq.store.layout import Layout
from batchq.store.loading import check_not_under_way
from batchq.store.progress import Progress
from batchq.store.room import check_disk
from batchq.store.saved import SavedRuns
from batchq.sweeps.plan import Plan
from batchq.sweeps.recording import EXTRAS
from batchq.sweeps.reruns import SAMPLE_SECONDS, Reruns
from batchq.sweeps.threads import Threads

if TYPE_CHECKING:
    import xarray as xr

FileName = str | os.PathLike
log = logging.getLogger("batchq")


def merge(
    paths: Iterable[FileName],
    out: FileName,
    *,
    overwrite: bool = False,
    world: Any = None,
    learner: Any = None,
    record: Any = None,
) -> "xr.Dataset":
    """Write the runs of several result files to `out`, by rising seed. A seed that two of them hold counts once.

    Where the files do not show that they had the same code, some of their runs are run again to see.

    Args:
        paths: files of one experiment.
        out: the file to write.
        overwrite: whether `out` may replace a result.
        world, learner: your own, or its class, if runs must be run again and this program has not defined it.
        record: your own recorders, as the sweep had them, if they must be run again.
    """
    files: list[FileName] = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not files:
        raise BatchqError("there is nothing to merge: give the files of some results")
    destination = Destination(out, overwrite, replacing.by_a_result)
    progress = Progress(destination.path)
    with progress.claimed():
        if progress.files():
            raise BatchqError(f"out: {progress.folder} holds an unfinished sweep. Choose another name")
        parts = [_part(path) for path in files]
        for part in parts[1:]:
            if why := difference(part.layout, parts[0].layout):
                raise BatchqError(f"{part.place} holds a different experiment from {parts[0].place}: {why}")
        parts = _with_the_same_code(parts, {"world": world, "learner": learner, "record": record})
        merged = _joined(parts)
        check_disk(merged.runs, merged.nbytes + netcdf.header_bytes(merged), destination.path)
        with destination.draft(progress.folder) as draft:
            netcdf.write(draft, merged, _blocks(parts, merged))
    _name_unfinished_neighbours(files, merged)
    return netcdf.read(destination.path)


def _part(path: FileName) -> SavedRuns:
    """Its file is opened anew for each use, since a job array can leave thousands."""
    if os.path.isdir(path) and os.fspath(path).rstrip("/").endswith(".partial"):
        raise BatchqError(f"{path} is an unfinished sweep: run it again to finish it, or leave it out")
    check_not_under_way(path)
    with netcdf.read(path, verify=True) as result:
        try:
            layout = replace(Layout.of(result), arrays={})
        except ValueError as error:
            raise BatchqError(f"{path} cannot be merged: {error}") from None

    def blocks() -> Iterator[Block]:
        with netcdf.read(path) as result:
            if not np.array_equal(result["seed"], layout.seeds):
                raise BatchqError(f"{path} changed during the merge")
            yield from layout.blocks(result)

    return SavedRuns(Path(path), os.fspath(path), layout, blocks)


def _with_the_same_code(parts: list[SavedRuns], given: dict[str, Any]) -> list[SavedRuns]:
    """Refuse parts that do not have it. Where digests leave a doubt, each part is compared with the code at hand."""
    codes = [Code.of(part.layout) for part in parts]
    doubts = [(part, x) for part, code in zip(parts[1:], codes[1:], strict=True) if (x := doubt(code, codes[0]))]
    if not doubts:
        return parts
    in_doubt = {name for _, found in doubts for name in found.parts}
    with contextlib.closing(Threads(devices.workers("cpu", None), "auto")) as executor, jax.enable_x64(True):
        try:
            plan = _plan(parts[0], given, "record" in in_doubt)
        except BatchqError as error:
            part, found = doubts[0]
            raise BatchqError(
                f"{part.place} may hold a different experiment from {parts[0].place}: {found.reason}. "
                f"Only running some runs again can tell, but batchq {error}"
            ) from None
        reruns = Reruns(plan, executor, seconds=SAMPLE_SECONDS / len(parts))
        for part, code in zip(parts, codes, strict=True):
            own_doubt = _doubt_about(code, Code.of(plan.layout), "record" in in_doubt)
            if own_doubt and (why := reruns.difference(part, own_doubt)):
                raise BatchqError(f"{part.place} holds a different experiment from the one that is here: {why}")
    return [part._replace(blocks=lambda part=part: reruns.renewed(part)) for part in parts]  # type: ignore[misc]


def _doubt_about(there: Code, here: Code, with_recorders: bool) -> Doubt | None:
    if not with_recorders:
        here = here._replace(digests=here.digests | {"record": there.digests["record"]})
    return doubt(there, here)


def _plan(part: SavedRuns, given: dict[str, Any], with_recorders: bool) -> Plan:
    """The sweep that a file describes, with the user's code from `given` or from this program."""
    from batchq.store import stored  # here, because it loads xarray

    with netcdf.read(part.place) as result:
        asked = stored.experiment(result)
        world = stored.component("world", given["world"], asked["world"], result)
        learner = given["learner"]
        if "dict" not in asked["learner"]:
            learner = stored.component("learner", learner, asked["learner"], result)
        elif not isinstance(learner, dict | list | tuple):
            name = getattr(learner, "__name__", None)
            learner = {
                label: stored.component(
                    "learner", learner if stored.class_name(x["class"]) == name else None, x, result
                )
                for label, x in asked["learner"]["dict"].items()
            }

    record = given["record"]
    if record is None:
        record = [name for name in asked["record"] if name in EXTRAS and (with_recorders or name == "visits")]
    plan = Plan(world, learner, asked | {"seeds": 1, "record": record})
    here = describe.parsed(plan.layout.attributes["experiment"])
    if with_recorders and (own := [name for name in asked["record"] if name not in here["record"]]):
        raise BatchqError(f"cannot rebuild the recorders {own}. Pass them to bq.merge as record=")
    if why := in_parts(asked, here, ["world", "learner"]):
        raise BatchqError(f"was given another experiment than {part.place} holds: {why}")
    if list(plan.grid.sizes.items()) != list(part.layout.grid.items()):
        raise BatchqError(f"cannot run a part of a grid: {part.place} has {part.layout.grid}, not {plan.grid.sizes}")
    for name, column in plan.layout.columns.items():
        if name in part.layout.columns and column.sizes != part.layout.columns[name].sizes:
            raise BatchqError(f"was given code that gives {name} another shape than it has in {part.place}")
    return plan


def _joined(parts: list[SavedRuns]) -> Layout:
    """It is described as the newest part is. One of format version 1 says less."""
    newest = max(parts, key=lambda part: Code.of(part.layout).traced_with is not None)
    with netcdf.read(newest.place) as result:
        layout = Layout.of(result)
    seeds = np.unique(np.concatenate([part.layout.seeds for part in parts]))
    first, last = int(seeds[0]), int(seeds[-1])
    described = describe.plain(range(first, last + 1) if last - first + 1 == seeds.size else seeds)
    attributes = joined_attributes(part.layout.attributes for part in [*parts, newest])
    attributes["experiment"] = describe.as_json(json.loads(attributes["experiment"]) | {"seeds": described})
    return replace(layout, seeds=seeds, attributes=attributes)


def _blocks(parts: list[SavedRuns], merged: Layout) -> Iterator[Block]:
    """Each run once."""
    is_written = np.zeros(merged.runs, bool)
    first_holder = np.full(len(merged.seeds), -1)
    for index, part in enumerate(parts):
        positions = np.searchsorted(merged.seeds, part.layout.seeds)
        for earlier in np.unique(first_holder[positions]):
            if earlier >= 0:
                _check_shared_runs(parts[earlier], part)
        first_holder[positions] = np.where(first_holder[positions] < 0, index, first_holder[positions])
        for block in part.blocks():
            rows = merged.rows(block)
            new = ~is_written[rows]
            is_written[rows] = True
            yield block if new.all() else block[new]


def _check_shared_runs(first: SavedRuns, second: SavedRuns) -> None:
    seeds = np.intersect1d(first.layout.seeds, second.layout.seeds)
    shared = replace(first.layout, seeds=seeds)
    with netcdf.read(first.place) as a, netcdf.read(second.place) as b:
        for blocks in zip(shared.blocks(a.sel(seed=seeds)), shared.blocks(b.sel(seed=seeds)), strict=True):
            if found := disagreement(*blocks, shared.columns):
                raise BatchqError(
                    f"{first.place} and {second.place} both hold seed {found.seed}, "
                    f"and disagree on its {found.variable}"
                )


def _name_unfinished_neighbours(paths: list[FileName], merged: Layout) -> None:
    """A task of a job array that has not ended has no file for `part-*.nc` to find."""
    for place in sorted({resolved(path).parent for path in paths}):
        for folder in sorted(place.glob("*.partial")):
            if _is_of_this_experiment(Progress(folder.with_suffix("")), merged):
                log.warning("%s is an unfinished sweep of this experiment. Its runs are not in the merge.", folder)


def _is_of_this_experiment(progress: Progress, merged: Layout) -> bool:
    with contextlib.suppress(BatchqError):  # it cannot be read, or is of a newer format
        for attempt in progress.attempts():
            header = attempt.header()
            if header and not difference(saved.layout_of(header), merged):
                return True
    return False
