"""Worlds that are a table of transitions. A step takes one draw from an alias table, whatever the table's size."""

import functools
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from batchq.api.calls import Call
from batchq.api.chance import Chance
from batchq.api.errors import BatchqError
from batchq.api.fields import Range
from batchq.api.world import Step, World
from batchq.worlds.transitions import Entries, Namer, by_numbers, check_size

_START_TOLERANCE = 2e-3  # so that three times 0.333 will do
_ALIAS_PART = 2**14  # rows at a time, since Python's lists take far more memory than arrays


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
    starts_anywhere: bool = False
    """Whether exact answers cover the states that the start does not lead to. They do if no start was given."""
    endings: tuple = ()
    """The terminal states that have entries all the same, which no run uses."""

    made_by: ClassVar[Call | None] = None
    """The importer's call, if repeating it gives this world. It is no field, and no part of the world's identity."""

    def replace(self, **changes: Any) -> Self:
        changed = super().replace(**changes)
        return Call("replace", (self,), changes).made(changed) if self.made_by else changed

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

    def allowed_by_state(self) -> Any:
        return self.mask

    def any_state(self, chance: Chance) -> Step:
        state = chance.integer(self.n_states)
        counts = jnp.asarray(self.spans)[:-1, 1].reshape(self.n_states, self.n_actions)
        is_an_ending = np.isin(np.arange(self.n_states), self.endings)
        return Step(state, terminated=(counts[state].sum() == 0) | jnp.asarray(is_an_ending)[state])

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


def tabulate(
    entries: Entries, n_states: int, n_actions: int, start: Any, name: Namer = by_numbers, **fields: Any
) -> Tabular:
    """A world from entries that are `checked`. A pair with no entries is forbidden.

    `start` is a state, or a probability for each.
    """
    has_actions = entries.has_actions(n_states)
    if (lost := ~entries.terminated & ~has_actions[entries.next_state]).any():
        culprit = name(entries.take([lost.argmax()]))
        raise BatchqError(
            f"{culprit}: it leads to a state that has no actions, and is not terminated. "
            "Check the next state, or mark the ending"
        )

    start = _start(start, has_actions)
    pairs, starts = entries.pairs(n_actions), np.flatnonzero(start)
    order = np.argsort(pairs, kind="stable") if (np.diff(pairs) < 0).any() else slice(None)
    counts = np.append(np.bincount(pairs, minlength=n_states * n_actions), starts.size).astype(np.int32)
    spans = np.column_stack([np.cumsum(counts, dtype=np.int32) - counts, counts])
    mask = counts[:-1].reshape(n_states, n_actions) > 0
    p = np.append((entries.probability / np.bincount(pairs, entries.probability)[pairs])[order], start[starts])
    keep, alias = _alias_tables(p, spans)
    return Tabular(
        spans=spans,
        keep=keep,
        alias=alias,
        arrival=np.append((2 * entries.next_state + entries.terminated)[order], 2 * starts).astype(np.int32),
        reward=np.asarray(entries.reward[order], float),
        shape=(int(n_states), int(n_actions), bool(entries.terminated.any())),
        mask=None if mask[has_actions].all() else mask,
        certain=bool((counts[:-1] == 1).all()),
        **fields,
    )


def _start(start: Any, has_actions: np.ndarray) -> np.ndarray:
    wanted = f"start must be a state from 0 to {has_actions.size - 1}, or a probability for each state"
    try:
        given = np.asarray(start, float)
    except (TypeError, ValueError):
        raise BatchqError(wanted) from None
    weights = 1.0 * (np.arange(has_actions.size) == given) if given.ndim == 0 else given.ravel()
    if weights.shape != has_actions.shape or not ((weights >= 0).all() and abs(weights.sum() - 1) <= _START_TOLERANCE):
        raise BatchqError(wanted)
    if weights[~has_actions].any():
        raise BatchqError("start must not be a state that has no actions")
    return weights / weights.sum()


def _alias_tables(p: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Walker's method: entries below their row's mean are topped up from one above it, until all are level."""
    keep, alias = p * np.repeat(spans[:, 1], spans[:, 1]), np.arange(p.size, dtype=np.int32)
    for counts, first in ((spans[at : at + _ALIAS_PART, 1], spans[at, 0]) for at in range(0, len(spans), _ALIAS_PART)):
        part = slice(first, first + counts.sum())
        keep[part], own = _level(keep[part].tolist(), counts)
        alias[part] = first + np.array(own, np.int32)
    return keep.clip(0, 1, out=keep), alias


def _level(keep: list[float], counts: np.ndarray) -> tuple[list[float], list[int]]:
    alias, ends = list(range(len(keep))), np.cumsum(counts)
    for first, end in np.column_stack([ends - counts, ends])[counts > 1].tolist():
        low = [i for i in range(first, end) if keep[i] < 1]
        high = [i for i in range(first, end) if keep[i] >= 1]
        while low and high:
            short, donor = low.pop(), high[-1]
            alias[short] = donor
            keep[donor] -= 1 - keep[short]
            if keep[donor] < 1:
                low.append(high.pop())
    return keep, alias


class Garnet(World):
    """A random MDP, the same for every run.

    States:  the start is 0. Each state and action leads to `branching` states, with random probabilities.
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
