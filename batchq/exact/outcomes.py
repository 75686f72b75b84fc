"""Every outcome of one stage of a world's function, with equal results added together.

An *outcome* is one value for each of the stage's draws. A *row* is one set of its inputs, such as a state and an
action.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from batchq.exact import progress
from batchq.exact.stages import Stage
from batchq.step.enumerator import NotEnumerable
from batchq.tracing import portable
from batchq.tracing.compiling import jit

MAX_OUTCOMES_A_STEP = 2**21
_LARGE_BATCH = 2**18  # outcomes in one call
_SMALL_BATCH = 2**11  # so that a search with few states at a time is quick too
_RESULT_BATCH = 256  # results that are computed in one call
_ROW_SALT = np.uint64(0x9E3779B97F4A7C15)
_SPLITMIX_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))  # (shift, factor)


class Arrivals(NamedTuple):
    """Where a batch of rows leads. The first four have an entry for each row and distinct result."""

    row: np.ndarray
    key: np.ndarray
    """Identifies the result: a 64-bit hash."""
    probability: np.ndarray
    outcome: np.ndarray
    """One outcome that leads there: a column of `values`."""
    rewards: np.ndarray
    """(row, 2): the expected reward, and the expected size of the reward."""
    first: int
    """The first row."""
    values: np.ndarray
    """(value, outcome)"""

    @classmethod
    def joined(cls, batches: list[Self]) -> Self:
        row, key, probability, outcome, rewards = map(np.concatenate, zip(*(each[:5] for each in batches), strict=True))
        return cls(row, key, probability, outcome, rewards, batches[0].first, batches[0].values)


class _Listing(NamedTuple):
    """Some outcomes."""

    values: np.ndarray
    """(value, outcome)"""
    weights: np.ndarray
    """The probability of the values that a summary has merged, and otherwise 1."""

    @classmethod
    def of_all(cls, arities: list[int]) -> Self:
        count = math.prod(arities)
        values = np.empty((len(arities), count), np.int32)
        rest = np.arange(count)
        for index, arity in enumerate(arities):
            rest, values[index] = np.divmod(rest, arity)
        return cls(values, np.ones(count))

    @classmethod
    def product(cls, listings: list[Self]) -> Self:
        if len(listings) == 1:
            return listings[0]
        choices, weights = cls.of_all([listing.weights.size for listing in listings])
        values = [np.zeros((0, weights.size), np.int32)]
        for listing, chosen in zip(listings, choices, strict=True):
            values.append(listing.values[:, chosen])
            weights = weights * listing.weights[chosen]
        return cls(np.concatenate(values), weights)


class Outcomes:
    """Enumerates a stage. Two results are the same if their `identity` is."""

    def __init__(self, stage: Stage, identity: Callable[[Any], Any] = lambda result: result) -> None:
        self._apply = stage.apply
        self._identity = identity
        self._arities = stage.arities
        self._summaries = {index: Outcomes(summary) for index, summary in stage.summaries.items()}
        self._listed_for: list | None = None
        """The leaves for which the outcomes were last listed."""
        self._enumerate_rows = jit(jax.vmap(self._enumerate_row, (None, 0, None)))
        self._enumerate_once = jit(self._enumerate_row)
        self._results = jit(jax.vmap(self._result, (None, 0, 1)))

    @property
    def count(self) -> int:
        """The number of outcomes of a row before any are merged, as far as it is known."""
        return math.prod(map(math.prod, self._arities))

    def arrivals(self, leaves: list, inputs: Any) -> Iterator[Arrivals]:
        """Where each row of `inputs` leads, a batch at a time."""
        n_rows = len(jax.tree.leaves(inputs)[0])
        first = 0
        while first < n_rows:
            if self._listed_for is not leaves:
                self._list_outcomes(leaves)
            count = self._listing.weights.size
            batch = _LARGE_BATCH if (n_rows - first) * count > _LARGE_BATCH // 8 else _SMALL_BATCH
            size = max(1, batch // count)
            stop = min(first + size, n_rows)
            results = self._enumerate_rows(leaves, take(inputs, _padded_range(first, size, stop)), self._on_device)
            keys, probability, rewards, (traced_arities, is_invalid) = jax.tree.map(np.asarray, results)
            if is_invalid.any():
                raise NotEnumerable("it gives chance a probability outside 0 to 1, or NaN")

            arities = _grown(self._arities, traced_arities)
            if arities != self._arities:
                self._arities = arities
                self._listed_for = None
                continue  # the same rows again
            used = stop - first
            row, key, total, outcome = _merged(keys[:used], probability[:used])
            progress.advance()
            yield Arrivals(first + row, key, total, outcome, rewards[:used], first, self._listing.values)
            first = stop

    def results(self, leaves: list, inputs: Any, rows: np.ndarray, values: np.ndarray) -> Any:
        """What each of `rows` leads to, under the matching column of `values`."""
        parts = []
        for first in range(0, rows.size, _RESULT_BATCH):
            batch = _padded_range(first, _RESULT_BATCH, rows.size)
            parts.append(self._results(leaves, take(inputs, rows[batch]), values[:, batch]))
        return take(join(parts), slice(rows.size))

    def _list_outcomes(self, leaves: list) -> None:
        check_count(self.count)
        listings = [
            self._summaries[index]._distinct(leaves) if index in self._summaries else _Listing.of_all(arities)
            for index, arities in enumerate(self._arities)
        ]
        self._listing = _Listing.product(listings)
        self._on_device = jax.device_put(self._listing)
        self._listed_for = leaves

    def _distinct(self, leaves: list) -> _Listing:
        """For a stage with no inputs, one outcome for each result."""
        self._list_outcomes(leaves)
        keys, probability, *_ = self._enumerate_once(leaves, [], self._on_device)
        _, _, total, outcome = _merged(np.asarray(keys)[None], np.asarray(probability)[None])
        return _Listing(self._listing.values[:, outcome], total)

    def _result(self, leaves: list, inputs: Any, values: Array) -> Any:
        return portable.for_xla(lambda: self._apply(leaves, inputs, values).passed)()

    def _enumerate_row(self, leaves: list, inputs: Any, listing: _Listing) -> tuple:
        """The key and the probability of each outcome, the expected rewards, and what `arrivals` must check."""

        @portable.for_xla
        def one_outcome(values: Array, weight: Array) -> tuple:
            result = self._apply(leaves, inputs, values)
            probability = weight * result.probability
            weighted_reward = jnp.where(probability > 0, probability * result.reward, 0)
            checks = result.traced_arities, result.is_invalid & (probability > 0)
            return _hash(self._identity(result.passed)), probability, weighted_reward, checks

        keys, probabilities, weighted_rewards, checks = jax.vmap(one_outcome, (1, 0))(*listing)
        rewards = jnp.stack([weighted_rewards.sum(), abs(weighted_rewards).sum()])
        return keys, probabilities, rewards, jax.tree.map(jnp.max, checks)


def check_count(count: int) -> None:
    if count > MAX_OUTCOMES_A_STEP:
        shown = f"{count:,}" if count < 10**15 else f"about 10^{round(math.log10(count))}"
        raise NotEnumerable(f"its draws have {shown} outcomes at a time, and the limit is {MAX_OUTCOMES_A_STEP:,}")


def take(tree: Any, index: np.ndarray | slice) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def join(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def _padded_range(first: int, size: int, stop: int) -> np.ndarray:
    """`size` indices from `first`. The last one below `stop` repeats, so that all batches have one shape."""
    return np.minimum(np.arange(first, first + size), stop - 1)


def _grown(arities: list[list[int]], traced_arities: dict[int, np.ndarray]) -> list[list[int]]:
    """Where the n of an integer draw is traced, how large it gets shows only as the search goes on."""
    places = [(draw, entry) for draw, of_draw in enumerate(arities) for entry in range(len(of_draw))]
    grown = [list(of_draw) for of_draw in arities]
    for index, by_row in traced_arities.items():
        draw, entry = places[index]
        if by_row.max() > arities[draw][entry]:
            grown[draw][entry] = max(int(by_row.max()), 2 * arities[draw][entry])
    return grown


def _merged(keys: np.ndarray, probability: np.ndarray) -> tuple[np.ndarray, ...]:
    """Add up the probabilities of equal keys within each row. Both arguments are (row, outcome).

    Returns, for each distinct result of each row: the row, the key, the probability, and one outcome.
    """
    salted = keys + np.arange(len(keys), dtype=np.uint64)[:, None] * _ROW_SALT
    codes, distinct = pd.factorize(salted.ravel(), size_hint=2**12)
    total = np.bincount(codes, probability.ravel())
    example = np.empty(distinct.size, int)
    example[codes] = np.arange(codes.size)
    is_possible = total > 0
    row, outcome = np.divmod(example[is_possible], keys.shape[1])
    return row, keys[row, outcome], total[is_possible], outcome


def _hash(tree: Any) -> Array:
    """A 64-bit hash. Among a million states, two share one with a probability of 3e-8."""
    random = np.random.default_rng(0)
    key = jnp.uint64(0)
    for leaf in jax.tree.leaves(tree):
        salts = random.integers(2**64, size=leaf.shape, dtype=np.uint64)
        if leaf.dtype == bool:
            words = jnp.where(leaf, salts, np.uint64(0))
        else:
            bits = jax.lax.bitcast_convert_type(leaf, f"uint{8 * leaf.dtype.itemsize}")
            words = _splitmix(bits.astype(jnp.uint64) + salts)
        key += words.sum()
    return key


def _splitmix(words: Array) -> Array:
    """The mixing function of SplitMix64."""
    for shift, factor in _SPLITMIX_ROUNDS:
        words = (words ^ (words >> shift)) * np.uint64(factor)
    return words ^ (words >> 31)
