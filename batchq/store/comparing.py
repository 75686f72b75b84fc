"""Whether two copies of the same runs agree."""

from typing import NamedTuple

import numpy as np

from batchq.store.block import Block
from batchq.store.layout import Column

# These follow from the other variables, and in runs of format version 1 they are estimates.
_DERIVED = ("diverged", "window_episodes", "window_steps")


class Disagreement(NamedTuple):
    variable: str
    cell: int
    seed: int


def disagreement(first: Block, second: Block, columns: dict[str, Column]) -> Disagreement | None:
    """The first run whose bits differ. Where a block is part-way, only the windows that both have closed count."""
    are_whole = first.finished and second.finished
    for name in (name for name in first.variables if name in second.variables and name not in _DERIVED):
        a, b = (columns[name].fitted(block.variables[name], len(block)) for block in (first, second))
        same = _same(name, columns[name], a, b)
        if not are_whole:
            if name == "steps_run":
                continue
            closed = closed_windows(first) & closed_windows(second)
            same = same.reshape(*closed.shape, -1).all(axis=2) | ~closed
        if not same.all():
            run = same.reshape(len(same), -1).all(axis=1).argmin()
            return Disagreement(name, int(first.cells[run]), int(first.seeds[run]))
    return None


def closed_windows(block: Block) -> np.ndarray:
    """(run, window)"""
    return np.asarray(~np.isnan(block.variables["reward"]))


def _same(name: str, column: Column, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    same = (a == b) | ((a != a) & (b != b))
    if name == "q":  # format version 1 did not mark forbidden actions
        same |= np.isneginf(a) | np.isneginf(b)
    if column.attributes.get("over_windows") == "last":  # an exact recorder's last digits depend on the machine's BLAS
        same |= np.isclose(a, b, rtol=1e-9, atol=1e-12)
    return np.asarray(same)
