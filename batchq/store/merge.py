"""`merge`: results of one experiment with different seeds, as one."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from batchq.core.errors import BatchqError
from batchq.store import describe, netcdf
from batchq.store.block import Block
from batchq.store.destination import Destination
from batchq.store.identity import difference, joined_attributes
from batchq.store.layout import Layout
from batchq.store.loading import load
from batchq.store.progress import Progress
from batchq.store.room import check_disk

if TYPE_CHECKING:
    import xarray as xr

FileName = str | os.PathLike


def merge(paths: Iterable[FileName], out: FileName, *, overwrite: bool = False) -> "xr.Dataset":
    """Write the runs of several result files to `out`, by rising seed. A seed that two of them hold counts once."""
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not paths:
        raise BatchqError("there is nothing to merge: give the files of some results")
    destination = Destination(out, overwrite)
    progress = Progress(destination.path)
    with progress.claimed():
        if progress.files():
            raise BatchqError(f"out: {progress.folder} holds an unfinished sweep. Choose another name")
        layouts = [_layout(path) for path in paths]
        known = next((at for at, x in enumerate(layouts) if "fingerprint" in x.attributes), 0)
        for path, layout in zip(paths, layouts, strict=True):
            if layout is not layouts[known] and (why := difference(layout, layouts[known])):
                raise BatchqError(f"{path} holds a different experiment from {paths[known]}: {why}")
        merged = _joined(layouts)
        check_disk(merged.runs, merged.nbytes + netcdf.header_bytes(merged), destination.path)
        with destination.draft(progress.folder) as draft:
            netcdf.write(draft, merged, _blocks(paths, layouts, merged))
        return netcdf.read(destination.path)


def _layout(path: FileName) -> Layout:
    with load(path) as result:
        try:
            return Layout.of(result)
        except ValueError as error:
            raise BatchqError(f"{path} cannot be merged: {error}") from None


def _joined(layouts: list[Layout]) -> Layout:
    seeds = np.unique(np.concatenate([layout.seeds for layout in layouts]))
    first, last = int(seeds[0]), int(seeds[-1])
    described = describe.plain(range(first, last + 1) if last - first + 1 == seeds.size else seeds)
    attributes = joined_attributes(layout.attributes for layout in layouts)
    attributes["experiment"] = json.dumps(json.loads(layouts[0].attributes["experiment"]) | {"seeds": described})
    # An older file may not say how a recorder is scored.
    columns = {
        name: max((layout.columns[name] for layout in layouts), key=lambda column: len(column.attributes))
        for name in layouts[0].columns
    }
    coordinates = {name: c for layout in layouts for name, c in layout.coordinates.items()}
    return replace(layouts[0], seeds=seeds, columns=columns, coordinates=coordinates, attributes=attributes)


def _blocks(paths: Sequence[FileName], layouts: list[Layout], merged: Layout) -> Iterator[Block]:
    """One file is open at a time, since a job array can leave thousands."""
    source, rewards = np.full(merged.runs, -1, np.int32), np.zeros(merged.runs)
    for index, (path, layout) in enumerate(zip(paths, layouts, strict=True)):
        with netcdf.read(path) as result:
            if not np.array_equal(result["seed"], layout.seeds):
                raise BatchqError(f"{path} changed during the merge")
            for block in layout.blocks(result):
                rows, reward = merged.rows(block), block.variables["mean_reward"]
                new = source[rows] < 0
                for at in np.flatnonzero(~new & ~np.isclose(rewards[rows], reward, 0, 0, equal_nan=True)):
                    raise BatchqError(
                        f"{paths[source[rows[at]]]} and {path} both hold seed {block.seeds[at]}, and disagree on it"
                    )
                source[rows[new]], rewards[rows] = index, reward
                yield block if new.all() else block[new]
