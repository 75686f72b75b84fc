"""Arranging a block's runs along a kernel's lanes, so that the cells of a seed share its draws."""

import functools
from collections.abc import Iterator

import numpy as np

MOST_SHARING = 16  # lanes to a seed. More would gain next to nothing


@functools.cache
def seeds_at_a_time(cells: int, lanes: int) -> int:
    """For how many seeds a kernel should draw. With fewer it draws less, but may leave lanes idle."""

    def cost(seeds: int) -> float:
        """In steps, if drawing for all lanes costs as much as one."""
        calls = sum(1 for _ in _cuts(np.full(lanes, cells), lanes, seeds))
        return calls * (1 + 1 / (lanes // seeds))

    if cells == 1:
        return lanes
    return min(range(max(1, lanes // MOST_SHARING), lanes + 1), key=cost)


def arrange(runs: np.ndarray, seeds: np.ndarray, lanes: int, most_seeds: int) -> np.ndarray:
    """The runs in the order in which they fill the lanes, with those of a seed together.

    Lanes that are left over repeat the last run.
    """
    if most_seeds == lanes:
        return runs
    _, counts = np.unique(seeds, return_counts=True)
    starts, stops = np.array(list(_cuts(counts, lanes, most_seeds))).T
    positions = np.minimum(starts[:, None] + np.arange(lanes), stops[:, None] - 1)
    return runs[np.argsort(seeds, kind="stable")][positions.ravel()]


def _cuts(counts: np.ndarray, lanes: int, most_seeds: int) -> Iterator[tuple[int, int]]:
    """Where each kernelful starts and stops, among runs that are sorted by seed. `counts` are by seed."""
    ends = np.cumsum(counts)
    last_seed = np.minimum(np.arange(counts.size) + most_seeds - 1, counts.size - 1)
    furthest = np.repeat(ends[last_seed], counts)
    start = 0
    while start < furthest.size:
        stop = min(start + lanes, int(furthest[start]))
        yield start, stop
        start = stop
