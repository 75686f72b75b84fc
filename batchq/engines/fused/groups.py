"""Arranging a block's runs along a kernel's lanes, so that the cells of a seed share its draws."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from batchq.engines.fused.kernel import Target

MOST_SHARING = 16  # lanes of one seed. More would gain next to nothing


def sharings(cells: int, lanes: int) -> list[int]:
    """How many lanes should share a seed: one number for most of its cells, and perhaps a smaller one for the rest."""

    def cost(pair: tuple[int, int]) -> float:
        """In steps of one lane, if drawing costs as much. A second kernel must be worth its compilation."""
        most, rest = pair
        total = cells // most * (most + 1) + math.ceil(cells % most / rest) * (rest + 1)
        return total if most == rest else 1.03 * total

    powers = [2**power for power in reversed(range(min(lanes, MOST_SHARING).bit_length()))]
    return list(dict.fromkeys(min(itertools.combinations_with_replacement(powers, 2), key=cost)))


def arrange(runs: np.ndarray, seeds: np.ndarray, targets: Sequence[Target]) -> list[np.ndarray]:
    """For each target, the runs in the order in which they fill its lanes. A lane that is left over repeats a run."""
    if targets[0].sharing == 1:
        return [runs]
    by_seed = np.argsort(seeds, kind="stable")
    runs = runs[by_seed]
    _, firsts, counts = np.unique(seeds[by_seed], return_index=True, return_counts=True)
    orders = []
    for target in targets:
        sharing, is_last = target.sharing, target is targets[-1]
        bundles = -(-counts // sharing) if is_last else counts // sharing  # each is some lanes of one seed
        seed_of = np.repeat(np.arange(counts.size), bundles)
        number_in_seed = np.arange(seed_of.size) - np.repeat(np.cumsum(bundles) - bundles, bundles)
        within_seed = np.minimum(sharing * number_in_seed[:, None] + np.arange(sharing), counts[seed_of, None] - 1)
        orders.append(_interleaved(runs[firsts[seed_of, None] + within_seed], target.runs // sharing))
        firsts, counts = firsts + bundles * sharing, counts - bundles * sharing
    return orders


def _interleaved(bundles: np.ndarray, at_a_time: int) -> np.ndarray:
    """From (bundle, run) to lanes, along which the bundles that are in the kernel together take turns."""
    padded = np.concatenate([bundles, np.repeat(bundles[-1:], -len(bundles) % at_a_time, axis=0)])
    return padded.reshape(-1, at_a_time, bundles.shape[1]).transpose(0, 2, 1).ravel()
