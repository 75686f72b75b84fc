"""Every outcome of a world's `start`, `step` or `restart`, with equal results added together.

An *outcome* is one value for each of the draws that the function makes. A *row* is a state and an action.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from batchq.api.chance import Chance
from batchq.api.world import Step, World
from batchq.step.checked import CheckedWorld
from batchq.step.conform import as_array
from batchq.step.enumerator import Enumerator, NotEnumerable
from batchq.tracing import portable
from batchq.tracing.compiling import jit
from batchq.tracing.fingerprints import Fingerprint, fingerprint

MAX_OUTCOMES_A_STEP = 2**21
_LARGE_BATCH = 2**18  # outcomes in one call
_SMALL_BATCH = 2**11  # so that a search with few states at a time is quick too
_NODE_BATCH = 64  # successors that are computed in one call
_ROW_SALT = np.uint64(0x9E3779B97F4A7C15)
_SPLITMIX_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))  # (shift, factor)

WorldFunction = Callable[[CheckedWorld, Any, Array, Chance], Step]
"""`start`, `step` or `restart`, with the arguments and the result of `step`."""


class Arrivals(NamedTuple):
    """Where a batch of rows leads. The first four have an entry for each row and successor."""

    row: np.ndarray
    key: np.ndarray
    """Identifies the successor: a 64-bit hash of its state, and of whether the episode ended on the way."""
    probability: np.ndarray
    outcome: np.ndarray
    """One outcome that leads there."""
    rows: slice
    reward: np.ndarray
    """The expected reward of each of `rows`."""


class Nodes(NamedTuple):
    """Some nodes of a `Model`, with its fields of the same names."""

    states: Any
    terminal: np.ndarray
    observed: np.ndarray
    allowed: np.ndarray


class _Draws(NamedTuple):
    """All outcomes of some draws."""

    arities: list[int]
    values: np.ndarray
    """(draw, outcome)"""
    values_on_device: Array

    @classmethod
    def listed(cls, arities: list[int]) -> Self:
        count = math.prod(arities)
        if count > MAX_OUTCOMES_A_STEP:
            shown = f"{count:,}" if count < 10**15 else f"about 10^{round(math.log10(count))}"
            raise NotEnumerable(f"its draws have {shown} outcomes at a time, and the limit is {MAX_OUTCOMES_A_STEP:,}")
        values = np.empty((len(arities), count), np.int32)
        rest = np.arange(count)
        for draw, arity in enumerate(arities):
            rest, values[draw] = np.divmod(rest, arity)
        return cls(arities, values, jax.device_put(values))


class Outcomes:
    """Enumerates one function of a world.

    It is compiled once for any values of the world's float and array fields, which are passed as `leaves`.
    """

    def __init__(self, apply: Callable[..., tuple[Nodes, Array]], code: Fingerprint, draws: _Draws) -> None:
        self.fingerprint = code
        self._apply = apply
        self._draws = draws
        self._enumerate_rows = jit(jax.vmap(self._enumerate_row, (None, 0, 0, None)))
        self._successors = jit(jax.vmap(self._successor, (None, 0, 0, 1)))

    @classmethod
    def traced(cls, world: World, function: WorldFunction, state: Any) -> Self:
        """Trace `function` once, to find its draws. `state` needs only shapes and dtypes."""
        leaves, structure = jax.tree.flatten(world)
        apply = functools.partial(_apply, function, structure)
        arities: list[int] = []

        def record_draws(leaves: list, state: Any, action: Array) -> tuple:
            chance = Enumerator()
            result = apply(leaves, state, action, chance)
            arities.extend(chance.arities)
            return result, chance.probability

        code = fingerprint(record_draws, leaves, state, np.int32(0))
        return cls(apply, code, _Draws.listed(arities))

    @property
    def count(self) -> int:
        """The number of outcomes of a row, as far as it is known."""
        return self._draws.values.shape[1]

    def arrivals(self, leaves: list, states: Any, actions: np.ndarray) -> Iterator[Arrivals]:
        """Where each row of `states` and `actions` leads, a batch at a time."""
        first = 0
        while first < actions.size:
            outcomes_left = (actions.size - first) * self.count
            batch = _LARGE_BATCH if outcomes_left > _LARGE_BATCH // 8 else _SMALL_BATCH
            size = max(1, batch // self.count)
            stop = min(first + size, actions.size)
            padded = take((states, actions), _padded_range(first, size, stop))
            results = self._enumerate_rows(leaves, *padded, self._draws.values_on_device)
            keys, probability, reward, (traced_arities, invalid_probability) = jax.device_get(results)
            if invalid_probability.any():
                raise NotEnumerable("it gives chance a probability outside 0 to 1, or NaN")

            arities = _grown(self._draws.arities, traced_arities)
            if arities != self._draws.arities:
                self._draws = _Draws.listed(arities)
                continue  # the same rows again
            used = stop - first
            row, key, total, outcome = _merged(keys[:used], probability[:used])
            yield Arrivals(first + row, key, total, outcome, slice(first, stop), reward[:used])
            first = stop

    def successors(
        self, leaves: list, states: Any, actions: np.ndarray, rows: np.ndarray, outcomes: np.ndarray
    ) -> Nodes:
        """The node that each of `rows` leads to, under the matching one of `outcomes`."""
        parts = []
        for first in range(0, rows.size, _NODE_BATCH):
            batch = _padded_range(first, _NODE_BATCH, rows.size)
            values = self._draws.values[:, outcomes[batch]]
            parts.append(self._successors(leaves, *take((states, actions), rows[batch]), values))
        return take(join(parts), slice(rows.size))

    def _successor(self, leaves: list, state: Any, action: Array, values: Array) -> Nodes:
        @portable.for_xla
        def successor() -> Nodes:
            node, _ = self._apply(leaves, state, action, Enumerator(values))
            return node

        return successor()

    def _enumerate_row(self, leaves: list, state: Any, action: Array, values: Array) -> tuple:
        """The key and the probability of each outcome, the expected reward, and what `arrivals` must check."""

        @portable.for_xla
        def one_outcome(values: Array) -> tuple:
            chance = Enumerator(values)
            node, reward = self._apply(leaves, state, action, chance)
            probability = jnp.asarray(chance.probability, float)
            key = _hash((node.states, node.terminal))
            weighted_reward = jnp.where(probability > 0, probability * reward, 0)
            checks = chance.traced_arities, chance.invalid_probability & (probability > 0)
            return key, probability, weighted_reward, checks

        keys, probabilities, weighted_rewards, checks = jax.vmap(one_outcome, 1)(values)
        reward = weighted_rewards.sum()
        # Rewards that cancel must give a true zero, which matters at gamma = 1.
        cancels = abs(reward) < 1e-14 * abs(weighted_rewards).sum()
        return keys, probabilities, jnp.where(cancels, 0, reward), jax.tree.map(jnp.max, checks)


def take(tree: Any, index: np.ndarray | slice) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def join(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def _apply(
    function: WorldFunction, structure: Any, leaves: list, state: Any, action: Array, chance: Chance
) -> tuple[Nodes, Array]:
    """The successor and the reward, in the world that has this pytree structure and these leaves."""
    world = CheckedWorld(jax.tree.unflatten(structure, [as_array(leaf, "a field") for leaf in leaves]))
    step = function(world, state, action, chance)
    fields: tuple = jnp.asarray(step.terminated), world.observe(step.state), world.allowed(step.state)
    return Nodes(step.state, *fields), step.reward


def _padded_range(first: int, size: int, stop: int) -> np.ndarray:
    """`size` indices from `first`. The last one below `stop` repeats, so that all batches have one shape."""
    return np.minimum(np.arange(first, first + size), stop - 1)


def _grown(arities: list[int], traced_arities: dict[int, np.ndarray]) -> list[int]:
    """Where the n of an integer draw is traced, how large it gets shows only as the search goes on."""
    grown = list(arities)
    for draw, by_row in traced_arities.items():
        if by_row.max() > arities[draw]:
            grown[draw] = max(int(by_row.max()), 2 * arities[draw])
    return grown


def _merged(keys: np.ndarray, probability: np.ndarray) -> tuple[np.ndarray, ...]:
    """Add up the probabilities of equal keys within each row. Both arguments are (row, outcome).

    Returns, for each distinct successor of each row: the row, the key, the probability, and one outcome.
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
