"""Where a world's `start`, `step` or `restart` leads: rows of a sparse matrix, as the product of its stages' rows."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy import sparse

from batchq.api.chance import Chance
from batchq.api.world import Step, World
from batchq.exact import stages
from batchq.exact.outcomes import Arrivals, Outcomes, check_count
from batchq.step.checked import CheckedWorld
from batchq.step.conform import as_array
from batchq.step.enumerator import Enumerator
from batchq.tracing.fingerprints import fingerprint

_GATHERED_KEYS = 2**17  # distinct results of a stage that are compared with each other, and passed on together
_GATHERED_ARRIVALS = 2**22
_PRODUCT_TERMS = 2**22  # that are multiplied at a time

WorldFunction = Callable[[CheckedWorld, Any, Array, Chance], Step]
"""`start`, `step` or `restart`, with the arguments and the result of `step`."""


class Nodes(NamedTuple):
    """Some nodes of a `Model`, with its fields of the same names."""

    states: Any
    terminal: np.ndarray
    observed: np.ndarray
    allowed: np.ndarray


class Rows(NamedTuple):
    """Some consecutive rows of a transition matrix."""

    lengths: np.ndarray
    columns: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray
    """(row, 2): the expected reward, and the expected size of its terms."""
    factors: tuple[sparse.csr_array, sparse.csr_array] | None = None
    """Two matrices whose product they are. Consecutive `Rows` may share the second."""

    def matrix(self) -> sparse.csr_array:
        starts = np.append(0, self.lengths.cumsum()).astype(np.int32)
        shape = self.lengths.size, self.columns.max(initial=0) + 1
        return sparse.csr_array((self.probabilities, self.columns, starts), shape=shape)


class Search(Protocol):
    leaves: list
    """The world's float and array fields."""

    def number(self, keys: np.ndarray, nodes_at: Callable[[np.ndarray], Nodes]) -> np.ndarray:
        """The node of each distinct key. `nodes_at(positions)` computes those that are new."""

    def check_limits(self, transitions: int) -> None: ...


class Expansion:
    """One function of a world. It is compiled once for any values of the world's float and array fields."""

    def __init__(self, world: World, function: WorldFunction, state: Any) -> None:
        """Traces `function` once, to find its draws. `state` needs only shapes and dtypes."""
        leaves, structure = jax.tree.flatten(world)
        self._apply = functools.partial(_apply, function, structure)
        self._arguments = leaves, (state, np.int32(0))

        def record_draws(leaves: list, inputs: tuple) -> tuple:
            chance = Enumerator()
            result = self._apply(leaves, inputs, chance)
            self._draws = chance.draws
            return result, [draw.probability for draw in chance.draws]

        self.fingerprint = fingerprint(record_draws, *self._arguments)
        self.arities = tuple(arity for draw in self._draws for arity in draw.arities)
        check_count(math.prod(self.arities))

    @functools.cached_property
    def _stages(self) -> list[Outcomes]:
        *earlier, last = stages.split(self._apply, *self._arguments, self._draws)
        return [*map(Outcomes, earlier), Outcomes(last, identity=lambda node: (node.states, node.terminal))]

    @property
    def count(self) -> int:
        """The number of joint outcomes of a row, as far as it is known."""
        return math.prod(stage.count for stage in self._stages)

    def rows(self, search: Search, states: Any, actions: np.ndarray) -> Iterator[Rows]:
        """A row for each of `states` and `actions`, some at a time."""
        return _rows(self._stages, search, (states, actions.astype(np.int32)))


def _rows(stages: list[Outcomes], search: Search, inputs: Any) -> Iterator[Rows]:
    stage, *later = stages
    batches = stage.arrivals(search.leaves, inputs)
    for arrivals in _gathered(batches) if later else batches:
        keys, example, inverse = np.unique(arrivals.key, return_index=True, return_inverse=True)
        results_at = functools.partial(_results_at, stage, search.leaves, inputs, arrivals, example)
        lengths = np.bincount(arrivals.row - arrivals.first, minlength=len(arrivals.rewards))
        if later:
            rest = _joined(_rows(later, search, results_at(np.arange(keys.size))), search)
            yield from _product(Rows(lengths, inverse.astype(np.int32), arrivals.probability, arrivals.rewards), rest)
        else:
            yield Rows(lengths, search.number(keys, results_at)[inverse], arrivals.probability, arrivals.rewards)


def _results_at(
    stage: Outcomes, leaves: list, inputs: Any, arrivals: Arrivals, example: np.ndarray, positions: np.ndarray
) -> Any:
    entries = example[positions]
    return stage.results(leaves, inputs, arrivals.row[entries], arrivals.values[:, arrivals.outcome[entries]])


def _gathered(batches: Iterator[Arrivals]) -> Iterator[Arrivals]:
    """Larger batches, in which more rows share their results."""
    group: list[Arrivals] = []
    n_keys = 0
    for batch in batches:
        is_full = n_keys >= _GATHERED_KEYS or sum(each.key.size for each in group) >= _GATHERED_ARRIVALS
        if group and (is_full or batch.values is not group[0].values):
            yield Arrivals.joined(group)
            group = []
            n_keys = 0
        group.append(batch)
        n_keys += pd.unique(batch.key).size
    if group:
        yield Arrivals.joined(group)


def _joined(parts: Iterator[Rows], search: Search) -> Rows:
    kept = []
    size = 0
    for part in parts:
        kept.append(part[:4])
        size += part.columns.size
        search.check_limits(size)
    lengths, columns, probabilities, rewards = map(np.concatenate, zip(*kept, strict=True))
    return Rows(lengths, columns, probabilities, rewards)


def _product(first: Rows, second: Rows) -> Iterator[Rows]:
    """The columns of the first are the rows of the second."""
    left, right = first.matrix(), second.matrix()
    rewards = first.rewards + left @ second.rewards
    terms_before = np.append(0, second.lengths[first.columns].cumsum())[left.indptr[:-1]]
    _, starts = np.unique(terms_before // _PRODUCT_TERMS, return_index=True)
    for start, stop in itertools.pairwise([*starts, first.lengths.size]):
        part = left[start:stop]
        product = part @ right
        yield Rows(np.diff(product.indptr), product.indices, product.data, rewards[start:stop], (part, right))


def _apply(function: WorldFunction, structure: Any, leaves: list, inputs: tuple, chance: Chance) -> tuple[Nodes, Array]:
    """The successor and the reward, in the world that has this pytree structure and these leaves."""
    world = CheckedWorld(jax.tree.unflatten(structure, [as_array(leaf, "a field") for leaf in leaves]))
    state, action = inputs
    step = function(world, state, action, chance)
    fields: tuple = jnp.asarray(step.terminated), world.observe(step.state), world.allowed(step.state)
    return Nodes(step.state, *fields), step.reward
