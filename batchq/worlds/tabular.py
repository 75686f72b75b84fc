"""Worlds that are a table of transitions. A step takes one draw from an alias table, whatever the table's size."""

import functools
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from batchq.core.calls import Call
from batchq.core.chance import Chance
from batchq.core.errors import BatchqError
from batchq.core.fields import Range
from batchq.core.world import Step, World

MAX_PAIRS, MAX_ENTRIES = 10_000_000, 20_000_000
SUM_TOLERANCE = 2e-4  # so that three times 0.3333 will do


class Entries(NamedTuple):
    """One entry for each way that a step can go. A successor may appear twice, with different rewards."""

    state: np.ndarray
    action: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray


class Tabular(World):
    """A table of transitions that all runs share: what `from_gymnasium`, `from_arrays` and `from_csv` return."""

    spans: np.ndarray
    """(state * n_actions + action, 2): its first entry, and how many it has. One more row is the start's."""
    keep: np.ndarray
    """An entry that is drawn is kept with this probability, and otherwise gives way to its `alias`."""
    alias: np.ndarray
    arrival: np.ndarray
    """The entry's next state, times 2, plus 1 if the episode ends."""
    reward: np.ndarray
    shape: tuple
    """The numbers of states and of actions, and whether any entry ends an episode."""
    mask: np.ndarray | None = None
    certain: bool = False
    """Whether every state and action has just one entry, which is then at its own index."""
    max_episode_steps: int | None = None  # type: ignore[misc]
    labels: tuple | None = None
    origin: str = "arrays"

    made_by: ClassVar[Call | None] = None
    """The importer's call, if repeating it gives this world. It is no field, and no part of the world's identity."""

    def remembering(self, call: Call) -> Self:
        vars(self)["made_by"] = call
        return self

    def replace(self, **changes: Any) -> Self:
        changed = super().replace(**changes)
        return changed.remembering(Call("replace", (self,), changes)) if self.made_by else changed

    def __repr__(self) -> str:
        return f"Tabular({self.origin}: {self.n_states:,} states, {self.n_actions:,} actions)"

    @property
    def n_states(self) -> int:
        return self.shape[0]

    @property
    def n_actions(self) -> int:
        return self.shape[1]

    @property
    def state_labels(self) -> Sequence[str]:
        return self.labels[0] if self.labels else super().state_labels

    @property
    def action_labels(self) -> Sequence[str]:
        return self.labels[1] if self.labels else super().action_labels

    @property
    def has_masks(self) -> bool:
        return self.mask is not None

    def _entry(self, row: Any, chance: Chance) -> Array:
        first, count = jnp.asarray(self.spans)[row]
        drawn = first + chance.integer(count)
        return jnp.where(chance.bernoulli(jnp.asarray(self.keep)[drawn]), drawn, jnp.asarray(self.alias)[drawn])

    def start(self, chance: Chance) -> Array:
        return jnp.asarray(self.arrival)[self._entry(-1, chance)] >> 1

    def allowed(self, state: Array) -> Any:
        return super().allowed(state) if self.mask is None else jnp.asarray(self.mask)[state]

    def step(self, state: Array, action: Array, chance: Chance) -> Step:
        row = state * self.n_actions + action
        entry = row if self.certain else self._entry(row, chance)
        arrival = jnp.asarray(self.arrival)[entry]
        return Step(arrival >> 1, jnp.asarray(self.reward)[entry], self.shape[2] and arrival & 1 == 1)


def check_size(n_states: int, n_actions: int, entries: int = 0) -> None:
    if n_states * n_actions > MAX_PAIRS or entries > MAX_ENTRIES:
        raise BatchqError(f"a table may have {MAX_PAIRS:,} pairs of state and action, and {MAX_ENTRIES:,} transitions")


def tabulate(
    entries: Entries,
    n_states: int,
    n_actions: int,
    start: Any,
    name: Callable[[np.ndarray], str] | None = None,
    **fields: Any,
) -> Tabular:
    """Check a table, and make it a world. A pair with no entries is forbidden.

    `start` is a state, or a probability for each. `name(indices)` says which state and action some entries are of.
    """
    check_size(n_states, n_actions, entries.state.size)
    name = name or (lambda at: f"state {entries.state[at[0]]}, action {entries.action[at[0]]}")
    p, rows = entries.probability, entries.state.astype(np.int64) * n_actions + entries.action
    for at in np.flatnonzero(~((p >= 0) & (p <= 1 + SUM_TOLERANCE))):
        raise BatchqError(f"{name(np.array([at]))}: a probability must be between 0 and 1, got {p[at]}")
    for at in np.flatnonzero(~np.isfinite(entries.reward) & (p > 0)):
        raise BatchqError(f"{name(np.array([at]))}: a reward must be finite, got {entries.reward[at]}")
    totals, mask = np.bincount(rows, p, n_states * n_actions), np.bincount(rows, minlength=n_states * n_actions) > 0
    for row in np.flatnonzero(mask & (abs(totals - 1) > SUM_TOLERANCE)):
        raise BatchqError(f"{name(np.flatnonzero(rows == row))}: the probabilities sum to {totals[row]:.6g}, not 1")
    mask = mask.reshape(n_states, n_actions)
    has_actions = np.asarray(mask.any(axis=1))
    for at in np.flatnonzero((p > 0) & ~entries.terminated & ~has_actions[entries.next_state]):
        raise BatchqError(f"{name(np.array([at]))}: it leads to a state that has no actions, and is not terminated")

    start = _start(start, has_actions)
    order, starts = np.flatnonzero(p > 0), np.flatnonzero(start)
    order = order[np.argsort(rows[order], kind="stable")]
    counts = np.append(np.bincount(rows[order], minlength=mask.size), starts.size)
    spans = np.column_stack([np.cumsum(counts) - counts, counts]).astype(np.int32)
    keep, alias = _alias_tables(np.append(p[order] / totals[rows[order]], start[starts]), spans)
    return Tabular(
        spans=spans,
        keep=keep,
        alias=alias,
        arrival=np.append(2 * entries.next_state[order] + entries.terminated[order], 2 * starts).astype(np.int32),
        reward=entries.reward[order].astype(float),
        shape=(int(n_states), int(n_actions), bool(entries.terminated[order].any())),
        mask=None if mask[has_actions].all() else mask,
        certain=bool((counts[:-1] == 1).all()),
        **fields,
    )


def _start(start: Any, has_actions: np.ndarray) -> np.ndarray:
    given = np.asarray(start)
    weights = 1.0 * (np.arange(has_actions.size) == given) if given.ndim == 0 else given.astype(float)
    if weights.shape != has_actions.shape or not ((weights >= 0).all() and abs(weights.sum() - 1) <= SUM_TOLERANCE):
        raise BatchqError(f"start must be a state from 0 to {has_actions.size - 1}, or a probability for each state")
    if weights[~has_actions].any():
        raise BatchqError("start must not be a state that has no actions")
    return weights / weights.sum()


def _alias_tables(p: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Walker's method: entries below their row's mean are topped up from one above it, until all are level."""
    keep, alias = (p * np.repeat(spans[:, 1], spans[:, 1])).tolist(), list(range(p.size))
    for first, count in spans[spans[:, 1] > 1].tolist():
        low, high = ([i for i in range(first, first + count) if (keep[i] < 1) == side] for side in (True, False))
        while low and high:
            short, alias_of_short = low.pop(), high[-1]
            alias[short] = alias_of_short
            keep[alias_of_short] -= 1 - keep[short]
            if keep[alias_of_short] < 1:
                low.append(high.pop())
    return np.clip(keep, 0, 1), np.array(alias, np.int32)


class Garnet(World):
    """A random MDP, the same for every run.

    States:  the start is 0. Each state and action leads to `branching` others, with random probabilities.
    Reward:  for each state and action, drawn once from U(0, 1). `layout` seeds all of that.
    Source:  Archibald, McKinnon and Thomas (1995).
    """

    states: Annotated[int, Range(1)] = 20
    actions: Annotated[int, Range(1)] = 4
    branching: Annotated[int, Range(1)] = 3
    layout: Annotated[int, Range(0, 2**32 - 1)] = 0

    def __post_init__(self) -> None:
        check_size(self.states, self.actions, self.states * self.actions * self.branching)
        if self.branching > self.states:
            raise BatchqError(f"Garnet: branching must be at most states, {self.states}, got {self.branching}")

    @property
    def n_states(self) -> int:
        return self.states

    @property
    def n_actions(self) -> int:
        return self.actions

    def start(self, chance: Chance) -> int:
        return 0

    def step(self, state: Array, action: Array, chance: Chance) -> Step:
        return _garnet(self.states, self.actions, self.branching, self.layout).step(state, action, chance)


@functools.lru_cache(maxsize=4)
def _garnet(states: int, actions: int, branching: int, seed: int) -> Tabular:
    random, pairs = np.random.RandomState(seed), states * actions  # this generator's stream never changes
    successors = np.empty((pairs, branching), np.int64)
    for k, top in enumerate(range(states - branching, states)):  # Floyd's way to draw without replacement
        drawn = random.randint(top + 1, size=pairs, dtype=np.int64)
        successors[:, k] = np.where((successors[:, :k] == drawn[:, None]).any(axis=1), top, drawn)
    p, reward = random.dirichlet(np.ones(branching), pairs), np.repeat(random.random_sample(pairs), branching)
    state, action = np.divmod(np.repeat(np.arange(pairs), branching), actions)
    entries = Entries(state, action, successors.ravel(), p.ravel(), reward, np.zeros(p.size, bool))
    return tabulate(entries, states, actions, start=0)
