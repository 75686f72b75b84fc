"""What a sweep with `out` finds there already, and how it adds the rest."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from batchq.core.errors import BatchqError
from batchq.store import netcdf
from batchq.store.block import Block
from batchq.store.destination import REPLACE, Unwritable, drafted, stamp
from batchq.store.identity import difference, joined_attributes
from batchq.store.layout import Layout
from batchq.store.progress import Progress

if TYPE_CHECKING:
    import xarray as xr


class OnDisk:
    """Making one only looks. It refuses what this sweep could not keep, unless it may `overwrite` it."""

    def __init__(self, progress: Progress, layout: Layout, overwrite: bool) -> None:
        self.progress, self.layout, self._overwrite = progress, layout, overwrite
        self._fingerprint, self._stamp = layout.attributes["fingerprint"], stamp(progress.out)
        self.done = self.taken = np.zeros(layout.runs, bool)
        """For each row of the layout: whether it is finished, and whether it is finished or part-way."""
        self.part_way: dict[Path, np.ndarray] = {}
        """The rows that each saved block is furthest ahead with."""
        self.used = 0
        """Of the budgets of those runs."""
        self._finished: set[Path] = set()
        self._earlier: tuple[xr.Dataset, Layout] | None = None
        self._attributes: list[dict] = []
        if self._stamp and not overwrite:
            self._survey_result()
        self._survey_progress()

    def _survey_result(self) -> None:
        out = self.progress.out
        try:
            result = netcdf.read(out)
            stored = Layout.of(result)
        except ValueError as error:
            raise BatchqError(f"out: {out} exists already, and is no result to add to ({error}). {REPLACE}") from None
        if why := difference(stored, self.layout):
            raise BatchqError(f"out: {out} exists already, and holds a different experiment: {why}. {REPLACE}")
        seeds = np.asarray(stored.seeds)
        self.done.reshape(-1, len(self.layout.seeds))[:, self._rows(Block(np.zeros_like(seeds), seeds), out)] = True
        self._earlier = result, stored
        self._attributes.append(stored.attributes)

    def _survey_progress(self) -> None:
        files, started = self.progress.files(), self.progress.layout()
        why = difference(started, self.layout) if started and files else None
        self._attributes += [started.attributes] if started and files and not why else []
        unfinished = []
        for file in files:
            if not (saved := self.progress.read(file)):
                continue
            block, fingerprint = saved
            if why or fingerprint != self._fingerprint:
                if self._overwrite:
                    continue
                raise BatchqError(
                    f"out: {self.progress.folder} holds part of a different experiment: "
                    f"{why or 'its fingerprint differs'}. {REPLACE}"
                )
            rows = self._rows(block, self.progress.folder)
            if block.finished:
                self.done[rows[rows >= 0]] = True
                self._finished.add(file)
            else:
                unfinished.append((file, rows[rows >= 0], block.state["used"][rows >= 0]))

        # Blocks overlap if a sweep was cut up anew, for other threads.
        self.taken = self.done.copy()
        for file, rows, used in sorted(unfinished, key=lambda x: -x[2].sum() / max(1, x[2].size)):
            if (mine := ~self.taken[rows]).any():
                self.part_way[file] = rows[mine]
                self.taken[rows] = True
                self.used += int(used[mine].sum())

    def _rows(self, block: Block, holder: Path) -> np.ndarray:
        rows = self.layout.rows(block)
        if (rows < 0).any() and not self._overwrite:
            raise BatchqError(
                f"out: {holder} holds seeds that this sweep leaves out, such as {block.seeds[rows < 0][0]}. To add to "
                f"it, ask for those too. Otherwise: {REPLACE[0].lower()}{REPLACE[1:]}"
            )
        return rows

    @property
    def complete(self) -> "xr.Dataset | None":
        """The stored result, if it is the very one that is asked for."""
        if self._earlier and np.array_equal(self._earlier[1].seeds, self.layout.seeds):
            result = self._earlier[0]
            for name, column in self.layout.columns.items():  # how a recorder is scored is no part of its numbers
                result[name].attrs.update(column.attributes)
            result.attrs["typed"] = self.layout.attributes["typed"]
            return result
        return None

    def fill(self, attributes: dict[str, str], compute: Callable[[], None]) -> "xr.Dataset":
        """Write the result, while `compute` hands the missing blocks to `keep`.

        Until it is whole, it is a draft that nothing relies on, and an earlier result and the saved blocks stay.
        """
        out = self.progress.out
        self._begin(attributes)
        with drafted(out, self.progress.folder) as draft:
            with netcdf.writer(draft, self.layout) as self._put:
                compute()
                for block in self._found():
                    self._put(block)
            if stamp(out) not in (self._stamp, None) and not self._overwrite:
                raise Unwritable(f"out: {out} appeared in the meantime, or changed, and must be moved away")
        self.progress.clear()
        return netcdf.read(out)

    def _begin(self, attributes: dict[str, str]) -> None:
        """Drop the saved blocks that are of no use, and say what the folder is for."""
        joined = joined_attributes([*self._attributes, self.layout.attributes | attributes])
        self.layout = replace(self.layout, attributes=joined)
        for file in {*self.progress.files()} - {*self._finished, *self.part_way}:
            file.unlink()
        self.progress.describe(self.layout)

    def resumed(self, file: Path) -> Block:
        """One of `part_way`."""
        block = self._read(file)
        return block[np.isin(self.layout.rows(block), self.part_way[file])]

    def keep(self, block: Block) -> None:
        self.progress.save(block, self._fingerprint)
        if block.finished:
            self._put(block)

    def _found(self) -> Iterator[Block]:
        """The finished runs that were there already."""
        for file in sorted(self._finished):
            block = self._read(file)
            wanted = self.layout.rows(block) >= 0
            yield block if wanted.all() else block[wanted]
        if self._earlier:
            with self._earlier[0] as result:
                yield from self._earlier[1].blocks(result)

    def _read(self, file: Path) -> Block:
        if not (saved := self.progress.read(file)):
            raise BatchqError(f"out: {file} was damaged or removed while the sweep ran")
        return saved[0]
