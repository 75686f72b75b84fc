"""`load`: a stored result, or what there is of it so far."""

import contextlib
import functools
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from batchq.core.errors import BatchqError
from batchq.store import netcdf, saved
from batchq.store.block import Block
from batchq.store.destination import resolved, stamp
from batchq.store.identity import Code, difference, doubt
from batchq.store.progress import Attempt, Header, Progress, log

if TYPE_CHECKING:
    import xarray as xr

_SO_FAR = ", or see what there is so far with bq.load(path, partial=True)"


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
    if partial and (so_far := _so_far(progress, progress.attempts())) is not None:
        if stamp(progress.out) == before:  # or the sweep has just ended, and taken its blocks away
            return so_far
    else:
        check_not_under_way(path, "" if partial else _SO_FAR)
    result = netcdf.read(path)
    if partial:
        runs = result["diverged"]
        result[saved.flag_name(result.variables)] = runs.dims, np.ones(runs.shape, bool), saved.FLAG
    return result


def check_not_under_way(path: str | os.PathLike, hint: str = _SO_FAR) -> None:
    """Refuse a sweep that has no result yet, and warn of one that is adding to its result."""
    progress = Progress(resolved(path))
    if not progress.out.exists() and (attempts := progress.attempts()):
        for attempt in attempts:
            attempt.header()  # which refuses a newer format
        raise BatchqError(f"the sweep for {path} is unfinished: run it again to carry on{hint}")
    if progress.files():
        log.warning("%s is an earlier result: the sweep that will take its place is unfinished.", path)


def unfinished(result: "xr.Dataset") -> int:
    """How many runs of a partial result are not whole."""
    flags = [x for x in result.data_vars.values() if x.attrs == saved.FLAG and x.dtype == bool]
    return sum(int((~flag).sum()) for flag in flags)


def check_finished(result: "xr.Dataset") -> None:
    if count := unfinished(result):
        raise BatchqError(
            f"{count:,} of these runs are unfinished, and would count as failures: "
            "finish the sweep, or select cells and seeds in which result.finished is all true"
        )


def _so_far(progress: Progress, attempts: list[Attempt]) -> "xr.Dataset | None":
    """Of the latest attempt that has saved anything, with the runs that it builds on."""
    attempts = sorted(attempts, key=lambda attempt: not attempt.files())
    if not attempts or not (header := attempts[0].header()):
        return None
    latest = saved.of_attempt(attempts[0], header)
    return saved.assembled(latest.layout, itertools.chain(latest.blocks(), _built_on(progress, attempts, header)))


def _built_on(progress: Progress, attempts: list[Attempt], header: Header) -> Iterator[Block]:
    for attempt in attempts[1:]:
        if attempt.name in header.builds_on and (own := attempt.header()):
            yield from (block for block in saved.of_attempt(attempt, own).blocks() if block.finished)
    with contextlib.suppress(ValueError), netcdf.read(progress.out) as result:  # there is one if the sweep is growing
        earlier = saved.of_result(progress.out, result)
        layout = saved.layout_of(header)
        is_the_same = not difference(earlier.layout, layout) and not doubt(Code.of(earlier.layout), Code.of(layout))
        if is_the_same or earlier.name in header.builds_on:
            yield from earlier.blocks()
