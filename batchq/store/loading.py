"""`load`: a stored result, or what there is of it so far."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from batchq.core.errors import BatchqError
from batchq.store import netcdf
from batchq.store.block import Block
from batchq.store.destination import resolved, stamp, writing
from batchq.store.identity import difference
from batchq.store.layout import SLAB_BYTES, Column, Layout
from batchq.store.memory import InMemory
from batchq.store.migration import migrate
from batchq.store.progress import Progress, log

if TYPE_CHECKING:
    import xarray as xr

_FLAG = {"long_name": "whether the run is whole"}


class NotSaved(BatchqError):
    """A sweep could not write its blocks or its result."""

    def __init__(self, message: str, out: Path) -> None:
        super().__init__(message)
        self._out = out

    @functools.cached_property
    def result(self) -> "xr.Dataset":
        """What was saved up to then: every run, if it was the last write that failed."""
        return load(self._out, partial=True)


def load(path: str | os.PathLike, partial: bool = False) -> "xr.Dataset":
    """Open a result that a sweep wrote. The variables of a large one stay on disk until they are used.

    With `partial`, the sweep may be unfinished, or still running. The variable `finished` says which runs are whole.
    The others have their curves and `steps_run` so far, and are otherwise NaN, or 0 in a count.
    """
    progress = Progress(resolved(path))
    before = stamp(progress.out)
    if partial and (layout := progress.layout()):
        so_far = _so_far(progress, layout)
        if stamp(progress.out) == before:  # or the sweep has just ended, and taken its blocks away
            return so_far
    elif not before and (progress.layout() or progress.files()):
        hint = "" if partial else ", or see what there is so far with bq.load(path, partial=True)"
        raise BatchqError(f"the sweep for {path} is unfinished: run it again to carry on{hint}")
    elif progress.files():
        log.warning("%s is an earlier result: the sweep that will take its place is unfinished.", path)
    result = netcdf.read(path)
    if partial:
        result[_flag(list(result.variables))] = result["diverged"].dims, np.ones(result["diverged"].shape, bool), _FLAG
    return result


def unfinished(result: "xr.Dataset") -> int:
    """How many runs of a partial result are not whole."""
    flags = [x for x in result.data_vars.values() if x.attrs == _FLAG and x.dtype == bool]
    return sum(int((~flag).sum()) for flag in flags)


def check_finished(result: "xr.Dataset") -> None:
    if count := unfinished(result):
        raise BatchqError(
            f"{count:,} of these runs are unfinished, and would count as failures: "
            "finish the sweep, or select cells and seeds in which result.finished is all true"
        )


def _flag(taken: list) -> str:
    """`finished`, unless a recorder or an axis has that name."""
    name = "finished"
    while name in taken:
        name += "_"
    return name


def _so_far(progress: Progress, layout: Layout) -> "xr.Dataset":
    flag = _flag([*layout.columns, *layout.coordinates])
    flagged = replace(layout, columns=layout.columns | {flag: Column({}, bool, _FLAG)})
    blocks = (
        replace(x, variables=x.variables | {flag: np.full(len(x), x.finished)}) for x in _blocks(progress, layout)
    )
    if layout.nbytes <= netcdf.EAGER_BYTES:
        gathered = InMemory(flagged)
        for block in blocks:
            gathered.keep(block)
        result = gathered.dataset()
        migrate(result)
    else:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, writing(folder):
            netcdf.write(Path(folder, "so_far.nc"), flagged, blocks)
            result = netcdf.read(Path(folder, "so_far.nc"))  # an open file outlives its name
    return result


def _blocks(progress: Progress, layout: Layout) -> Iterator[Block]:
    """Every run at least once, and last in the furthest form that was saved."""
    steps = np.full(layout.runs, -1)
    for block in _saved(progress, layout):
        rows = layout.rows(block)
        reached = np.full(len(block), np.iinfo(int).max) if block.finished else block.variables["steps_run"]
        ahead = (rows >= 0) & (reached > steps[rows])
        steps[rows[ahead]] = reached[ahead]
        yield block[ahead]
    absent = np.flatnonzero(steps < 0)
    yield from map(layout.block, np.array_split(absent, 1 + absent.size * layout.run_bytes // SLAB_BYTES))


def _saved(progress: Progress, layout: Layout) -> Iterator[Block]:
    with contextlib.suppress(ValueError), netcdf.read(progress.out) as earlier:  # there is one if the sweep is growing
        if not difference(stored := Layout.of(earlier), layout):
            yield from stored.blocks(earlier)
    for block, fingerprint in filter(None, map(progress.read, progress.files())):
        if fingerprint == layout.attributes["fingerprint"]:
            yield block
