"""A world's names for its states and actions, as coordinates of a result."""

from collections.abc import Iterable

import numpy as np

from batchq.core.world import World
from batchq.store.layout import Coordinates

NAMES = {"state_label": "state", "action_label": "action"}
_MOST = 1_000_000


def labels(worlds: Iterable[World], sizes: dict[str, int]) -> Coordinates:
    """For each of the dimensions in `sizes`, the names on which the worlds agree, unless they are just its numbers."""
    worlds, found = list(worlds), {}
    for name, dim in NAMES.items():
        named = (getattr(type(world), f"{dim}_labels") is not getattr(World, f"{dim}_labels") for world in worlds)
        if not 0 < sizes.get(dim, 0) <= _MOST or not any(named):
            continue
        lists = [[str(label) for label in getattr(world, f"{dim}_labels")] for world in worlds]
        longest = max(lists, key=len)
        agree = len(longest) == sizes[dim] and all(own == longest[: len(own)] for own in lists)
        if agree and any(label != str(index) for index, label in enumerate(longest)):
            found[name] = dim, np.array(longest, object)
    return found
