"""Runs that are on disk, in a result's file or in a sweep's saved blocks, read in the present format."""

import functools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from batchq.core.fingerprints import digest
from batchq.store import netcdf
from batchq.store.block import Block
from batchq.store.destination import writing
from batchq.store.layout import SLAB_BYTES, Column, Layout
from batchq.store.memory import InMemory
from batchq.store.progress import Attempt, Header

if TYPE_CHECKING:
    import xarray as xr

FLAG = {"long_name": "whether the run is whole"}


class SavedRuns(NamedTuple):
    place: Path
    name: str
    """By which a `Header` says that it builds on them."""
    layout: Layout
    blocks: Callable[[], Iterator[Block]]


def of_result(path: Path, result: "xr.Dataset") -> SavedRuns:
    """Raises ValueError if it is not laid out as a sweep leaves it."""
    layout = Layout.of(result)
    name = digest([layout.attributes["code"], layout.attributes["experiment"]])
    return SavedRuns(path, name, layout, functools.partial(layout.blocks, result))


def of_attempt(attempt: Attempt, header: Header) -> SavedRuns:
    files = attempt.files()  # not those that are saved from now on

    def blocks() -> Iterator[Block]:
        return (block for _, block in attempt.blocks(header.key, files))

    if header.layout.attributes["format_version"] == netcdf.FORMAT_VERSION:
        return SavedRuns(attempt.folder, attempt.name, header.layout, blocks)
    migrated = assembled(header.layout, blocks())
    flag = _flag(header.layout)
    layout = Layout.of(migrated.drop_vars(flag))
    return SavedRuns(attempt.folder, attempt.name, layout, functools.partial(_begun, migrated, flag))


def layout_of(header: Header) -> Layout:
    """An attempt's, in the present format."""
    if header.layout.attributes["format_version"] == netcdf.FORMAT_VERSION:
        return header.layout
    blank = InMemory(replace(header.layout, seeds=header.layout.seeds[:1])).dataset()
    return replace(Layout.of(netcdf.migrated(blank, lazily=True)), seeds=header.layout.seeds)


def _begun(so_far: "xr.Dataset", flag: str) -> Iterator[Block]:
    """The runs of a partial result. Those that are part-way have their curves, and no state to go on from."""
    for block in Layout.of(so_far).blocks(so_far):
        is_whole = block.variables.pop(flag)
        if is_whole.any():
            yield block[is_whole]
        if len(paused := block[~is_whole & (block.variables["steps_run"] > 0)]):
            curves = {name: x for name, x in paused.variables.items() if {"step", "episode"} & {*so_far[name].dims}}
            variables = curves | {"steps_run": paused.variables["steps_run"]}
            yield Block(paused.cells, paused.seeds, variables, {"used": np.zeros(len(paused), int)})


def assembled(layout: Layout, blocks: Iterable[Block]) -> "xr.Dataset":
    """A partial result, with a variable that says which runs are whole."""
    flag = _flag(layout)
    flagged = replace(layout, columns=layout.columns | {flag: Column({}, bool, FLAG)})
    rows = (replace(x, variables=x.variables | {flag: np.full(len(x), x.finished)}) for x in _furthest(layout, blocks))
    if layout.nbytes <= netcdf.EAGER_BYTES:
        gathered = InMemory(flagged)
        for block in rows:
            gathered.keep(block)
        return netcdf.migrated(gathered.dataset(), lazily=False)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, writing(folder):
        netcdf.write(Path(folder, "so_far.nc"), flagged, rows)
        return netcdf.read(Path(folder, "so_far.nc"))  # an open file outlives its name


def flag_name(taken: Iterable[object]) -> str:
    """`finished`, unless a recorder or an axis has that name."""
    name, taken = "finished", set(taken)
    while name in taken:
        name += "_"
    return name


def _flag(layout: Layout) -> str:
    return flag_name([*layout.columns, *layout.coordinates])


def _furthest(layout: Layout, blocks: Iterable[Block]) -> Iterator[Block]:
    """Every run at least once, and last in the furthest form that was saved."""
    steps = np.full(layout.runs, -1)
    for block in blocks:
        rows = layout.rows(block)
        reached = np.full(len(block), np.iinfo(int).max) if block.finished else block.variables["steps_run"]
        ahead = (rows >= 0) & (reached > steps[rows])
        steps[rows[ahead]] = reached[ahead]
        yield block[ahead]
    absent = np.flatnonzero(steps < 0)
    yield from map(layout.block, np.array_split(absent, 1 + absent.size * layout.run_bytes // SLAB_BYTES))
