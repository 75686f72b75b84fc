"""Every outcome of a world's `start`, `step` or `restart`, with equal results added together."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from batchq.api.chance import Chance
from batchq.api.world import Step, World
from batchq.exact.enumerator import Enumerator, NotEnumerable
from batchq.step.checked import CheckedWorld
from batchq.step.conform import as_array
from batchq.tracing import portable
from batchq.tracing.compiling import jit
from batchq.tracing.fingerprints import fingerprint

MAX_OUTCOMES_A_STEP = 2**21
_BATCH, _SMALL_BATCH = 2**18, 2**11  # outcomes in one call. Two sizes, so that a narrow search is quick too
_DESCRIBED = 64  # states in one call
_ROW_SALT = np.uint64(0x9E3779B97F4A7C15)

Move = Callable[[CheckedWorld, Any, Array, Chance], Step]


class Arrivals(NamedTuple):
    """Where some (state, action) rows lead. The first four have an entry for each row and successor."""

    row: np.ndarray
    key: np.ndarray
    """Names the successor: a 64-bit hash of its state, and of whether the episode ended on the way."""
    probability: np.ndarray
    outcome: np.ndarray
    """One outcome that leads there."""
    rows: slice
    reward: np.ndarray
    """The expected reward of each of `rows`."""


class Nodes(NamedTuple):
    states: Any
    terminal: np.ndarray
    observed: np.ndarray
    allowed: np.ndarray


class Outcomes:
    """`move`, compiled for any values of the world's float and array fields, which are called `leaves`."""

    def __init__(self, world: World, move: Move, state: Any) -> None:
        leaves, self._structure = jax.tree.flatten(world)
        self._move, surveyed = move, []

        def survey(leaves: list, state: Any, action: Array) -> Any:
            surveyed.append(Enumerator())
            return self._outcome(leaves, state, action, surveyed[0]), surveyed[0].probability

        self.fingerprint = fingerprint(survey, leaves, state, np.int32(0))
        self._set_arities(surveyed[0].arities)
        self._weigh = jit(jax.vmap(self._weigh_row, (None, 0, 0, None)))
        self._describe = jit(jax.vmap(self._describe_one, (None, 0, 0, 1)))

    def _set_arities(self, arities: list[int]) -> None:
        self.arities, self.count = arities, math.prod(arities)
        if self.count > MAX_OUTCOMES_A_STEP:
            count = f"{self.count:,}" if self.count < 10**15 else f"about 10^{round(math.log10(self.count))}"
            raise NotEnumerable(f"its draws have {count} outcomes at a time, and the limit is {MAX_OUTCOMES_A_STEP:,}")
        self._digits = np.empty((len(arities), self.count), np.int32)
        rest = np.arange(self.count)
        for draw, arity in enumerate(arities):
            rest, self._digits[draw] = np.divmod(rest, arity)
        self._digits_on_device = jax.device_put(self._digits)

    def _outcome(self, leaves: list, state: Any, action: Array, chance: Chance) -> tuple[Nodes, Array]:
        world = CheckedWorld(jax.tree.unflatten(self._structure, [as_array(leaf, "a field") for leaf in leaves]))
        state, reward, terminated, _ = self._move(world, state, action, chance)
        return Nodes(state, jnp.asarray(terminated), world.observe(state), world.allowed(state)), reward  # type: ignore[arg-type]

    def _describe_one(self, leaves: list, state: Any, action: Array, digits: Array) -> Nodes:
        return portable.for_xla(lambda: self._outcome(leaves, state, action, Enumerator(digits))[0])()

    def _weigh_row(self, leaves: list, state: Any, action: Array, digits: Array) -> tuple:
        @portable.for_xla
        def weigh(digits: Array) -> tuple:
            chance = Enumerator(digits)
            node, reward = self._outcome(leaves, state, action, chance)
            p = jnp.asarray(chance.probability, float)
            key, term = _key((node.states, node.terminal)), jnp.where(p > 0, p * reward, 0)
            return key, p, term, (chance.traced_arities, chance.misused & (p > 0))

        keys, p, terms, notes = jax.vmap(weigh, 1)(digits)
        reward = terms.sum()  # rewards that cancel must give a true zero, which matters at gamma = 1
        return keys, p, jnp.where(abs(reward) < 1e-14 * abs(terms).sum(), 0, reward), jax.tree.map(jnp.max, notes)

    def arrivals(self, leaves: list, states: Any, actions: np.ndarray) -> Iterator[Arrivals]:
        """Where each row of `states` and `actions` leads, a batch at a time."""
        start = 0
        while start < actions.size:
            size = max(1, (_BATCH if (actions.size - start) * self.count > _BATCH // 8 else _SMALL_BATCH) // self.count)
            rows = slice(start, min(start + size, actions.size))
            padded = take((states, actions), np.minimum(np.arange(start, start + size), rows.stop - 1))
            keys, p, reward, (traced, misused) = jax.device_get(self._weigh(leaves, *padded, self._digits_on_device))
            if misused.any():
                raise NotEnumerable("it gives chance a probability outside 0 to 1, or NaN")
            # Where the n of an integer draw is traced, we learn how large it gets as we go.
            if short := {draw: int(n.max()) for draw, n in traced.items() if n.max() > self.arities[draw]}:
                self._set_arities([max(short[i], 2 * n) if i in short else n for i, n in enumerate(self.arities)])
                continue
            used = rows.stop - start
            yield Arrivals(*_merged(keys[:used], p[:used], start), rows, reward[:used])
            start = rows.stop

    def describe(self, leaves: list, states: Any, actions: np.ndarray, rows: np.ndarray, outcomes: np.ndarray) -> Nodes:
        """The successors that some outcomes of some rows lead to."""
        parts = []
        for start in range(0, rows.size, _DESCRIBED):
            at = np.minimum(np.arange(start, start + _DESCRIBED), rows.size - 1)
            parts.append(self._describe(leaves, *take((states, actions), rows[at]), self._digits[:, outcomes[at]]))
        return take(join(parts), slice(rows.size))


def take(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def join(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def _merged(keys: np.ndarray, p: np.ndarray, first_row: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Add up the probabilities of equal keys within each row."""
    salted = keys + np.arange(len(keys), dtype=np.uint64)[:, None] * _ROW_SALT
    codes, distinct = pd.factorize(salted.ravel(), size_hint=2**12)
    total, example = np.bincount(codes, p.ravel()), np.empty(distinct.size, int)
    example[codes] = np.arange(codes.size)
    row, outcome = np.divmod(example[total > 0], keys.shape[1])
    return first_row + row, keys[row, outcome], total[total > 0], outcome


def _key(tree: Any) -> Array:
    """A 64-bit hash. Among a million states, two share one with a probability of 3e-8."""
    random, key = np.random.default_rng(0), jnp.uint64(0)
    for leaf in jax.tree.leaves(tree):
        salts = random.integers(2**64, size=leaf.shape, dtype=np.uint64)
        if leaf.dtype == bool:
            x = jnp.where(leaf, salts, np.uint64(0))
        else:
            x = jax.lax.bitcast_convert_type(leaf, f"uint{8 * leaf.dtype.itemsize}").astype(jnp.uint64) + salts
            for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64's mixer
                x = (x ^ x >> shift) * np.uint64(factor)
            x ^= x >> 31
        key += x.sum()
    return key
