"""What a sweep with `out` finds there already, and how it adds the rest."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from batchq.core.errors import BatchqError
from batchq.store import netcdf, replacing, saved
from batchq.store.block import Block
from batchq.store.checksums import Damaged
from batchq.store.destination import REPLACE, Unwritable, drafted, stamp
from batchq.store.identity import Code, Doubt, difference, doubt, joined_attributes
from batchq.store.layout import Layout
from batchq.store.progress import Attempt, Header, Progress
from batchq.store.saved import SavedRuns

if TYPE_CHECKING:
    import xarray as xr


class Checker(Protocol):
    """Runs stored runs again, where digests leave a doubt."""

    def difference(self, stored: SavedRuns, doubt: Doubt) -> str | None: ...

    def renewed(self, stored: SavedRuns) -> Iterator[Block]:
        """The finished runs, with what an older format left out of them."""


class NoEvidence(Exception):
    """No stored run has come far enough to be compared."""


class OnDisk:
    """Making one only looks. It refuses what this sweep could not keep, unless it may `overwrite` it."""

    def __init__(self, progress: Progress, layout: Layout, key: str, overwrite: bool, checker: Checker) -> None:
        self.progress, self.layout = progress, layout
        self._key, self._overwrite, self._checker = key, overwrite, checker
        self._stamp = stamp(progress.out)
        self.done = np.zeros(layout.runs, bool)
        """For each row of the layout: whether it is finished."""
        self.part_way: dict[Path, np.ndarray] = {}
        """The rows that each saved block is furthest ahead with."""
        self.used = 0
        """Of the budgets of those runs."""
        self._new = self._attempt = progress.new_attempt()
        """Where blocks are saved: in an attempt with this sweep's key, if one is found."""
        self._spent: list[Attempt] = []
        """The attempts that the result will make needless."""
        self._sources: list[SavedRuns] = []
        self._builds_on: list[str] = []
        self._earlier: xr.Dataset | None = None
        self._paused: list[tuple[Path, np.ndarray, np.ndarray]] = []

        if self._stamp and overwrite:
            replacing.by_a_result(progress.out)
        others = self._survey_progress()
        if self._stamp and not overwrite:
            self._survey_result()
        if others and not overwrite and not self._sources:
            raise BatchqError(f"out: {progress.folder} holds part of a different experiment: {others[0]}. {REPLACE}")
        self.taken = self._share_out_paused_blocks()
        """For each row: whether it is finished or part-way."""

    def _survey_result(self) -> None:
        out = self.progress.out
        try:
            result = netcdf.read(out, verify=True)
            stored = saved.of_result(out, result)
        except Damaged:
            raise
        except ValueError as error:
            advice = REPLACE if replacing.gives_way_to_a_result(out) else "Choose another name"
            raise BatchqError(f"out: {out} exists already, and is no result to add to ({error}). {advice}") from None
        seeds = np.asarray(stored.layout.seeds)
        if not (why := difference(stored.layout, self.layout)):
            rows = self._rows(Block(np.zeros_like(seeds), seeds), out)
            why = self._difference_in_code(stored)
        if why:
            raise BatchqError(f"out: {out} exists already, and holds a different experiment: {why}. {REPLACE}")
        self.done.reshape(-1, len(self.layout.seeds))[:, rows] = True
        self._sources.append(stored)
        self._earlier = result

    def _survey_progress(self) -> list[str]:
        """Take up the attempts that are of this experiment, and say how the others differ."""
        attempts = [(attempt, self._header(attempt)) for attempt in self.progress.attempts() if attempt.files()]
        attempts.sort(key=lambda pair: not pair[1] or pair[1].key != self._key)
        others = []
        for attempt, header in attempts:
            try:
                why = self._take_up(attempt, header) if header else "its description is damaged"
            except NoEvidence:
                why = None
            if why:
                others.append(why)
            if not why or self._overwrite:
                self._spent.append(attempt)
        return others

    def _header(self, attempt: Attempt) -> Header | None:
        if header := attempt.header():
            return header
        return Header(self.layout, self._key, []) if attempt.has_key(self._key) else None

    def _take_up(self, attempt: Attempt, header: Header) -> str | None:
        stored = saved.of_attempt(attempt, header)
        if why := difference(stored.layout, self.layout) or self._difference_in_code(stored):
            return why
        self._sources.append(stored)
        if header.key != self._key or self._attempt is not self._new:  # its paused blocks are computed again
            for block in stored.blocks():
                self._note(block)
            return None
        self._attempt, self._builds_on = attempt, header.builds_on
        for file, block in attempt.blocks(self._key, attempt.files()):
            rows = self._note(block)
            if not block.finished:
                self._paused.append((file, rows, block.state["used"]))
        return None

    def _difference_in_code(self, stored: SavedRuns) -> str | None:
        code = Code.of(self.layout)
        found = doubt(Code.of(stored.layout), code)
        if found is None or (stored.name in self._builds_on and not code.callbacks):
            return None
        if found.is_edited and self._overwrite:
            return found.reason
        return self._checker.difference(stored, found)

    def _note(self, block: Block) -> np.ndarray:
        rows = self._rows(block, self.progress.folder)
        if block.finished:
            self.done[rows[rows >= 0]] = True
        return rows

    def _rows(self, block: Block, holder: Path) -> np.ndarray:
        rows = self.layout.rows(block)
        if (rows < 0).any() and not self._overwrite:
            raise BatchqError(
                f"out: {holder} holds seeds that this sweep leaves out, such as {block.seeds[rows < 0][0]}. To add to "
                f"it, ask for those too. Otherwise: {REPLACE[0].lower()}{REPLACE[1:]}"
            )
        return rows

    def _share_out_paused_blocks(self) -> np.ndarray:
        """Blocks overlap if a sweep was cut up anew, for other threads. The one that is furthest ahead goes on."""
        taken = self.done.copy()
        for file, rows, used in sorted(self._paused, key=lambda paused: -paused[2].mean()):
            if (mine := (rows >= 0) & ~taken[rows]).any():
                self.part_way[file] = rows[mine]
                taken[rows[mine]] = True
                self.used += int(used[mine].sum())
        return taken

    def complete(self) -> "xr.Dataset | None":
        """The stored result, if it is the very one that is asked for."""
        result = self._earlier
        if result is None or not np.array_equal(result["seed"], self.layout.seeds):
            return None
        for name, column in self.layout.columns.items():  # how a recorder is scored is no part of its numbers
            result[name].attrs.update(column.attributes)
        result.attrs["typed"] = self.layout.attributes["typed"]
        result.coords.update(self.layout.frame().drop_dims("seed").coords)
        self._clear()
        return result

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
            has_changed = stamp(out) not in (self._stamp, None)
            if has_changed and not (self._overwrite and replacing.gives_way_to_a_result(out)):
                raise Unwritable(f"out: {out} appeared in the meantime, or changed, and must be moved away")
        self._clear()
        return netcdf.read(out)

    def _begin(self, attributes: dict[str, str]) -> None:
        """Say what the attempt is for, and drop the paused blocks that others have overtaken."""
        earlier = [source.layout.attributes for source in reversed(self._sources)]
        self.layout = replace(
            self.layout, attributes=joined_attributes([*earlier, self.layout.attributes | attributes])
        )
        for file, rows, _ in self._paused:
            if file not in self.part_way and (rows >= 0).all():
                file.unlink()
        self._attempt.describe(Header(self.layout, self._key, [source.name for source in self._sources]))
        self._spent.append(self._attempt)
        self._put_already = np.zeros(self.layout.runs, bool)

    def resumed(self, file: Path) -> Block:
        """One of `part_way`."""
        for _, block in self._attempt.blocks(self._key, [file]):
            return block[np.isin(self.layout.rows(block), self.part_way[file])]
        raise BatchqError(f"out: {file} was damaged or removed while the sweep ran")

    def keep(self, block: Block) -> None:
        self._attempt.save(block, self._key)
        if block.finished:
            self._put(block)
            self._put_already[self.layout.rows(block)] = True

    def _found(self) -> Iterator[Block]:
        """The finished runs that were there already."""
        for source in self._sources:
            for block in self._checker.renewed(source):
                rows = self.layout.rows(block)
                wanted = (rows >= 0) & ~self._put_already[rows]
                self._put_already[rows[wanted]] = True
                if wanted.any():
                    yield block if wanted.all() else block[wanted]
        if self._earlier is not None:
            self._earlier.close()

    def _clear(self) -> None:
        for attempt in self._spent:
            attempt.remove()
