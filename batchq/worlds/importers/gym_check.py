"""Running a real Gymnasium environment, to see that it does what its table says."""

import inspect
import math
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from batchq.api.errors import BatchqError
from batchq.worlds.importers.gym_wrappers import own
from batchq.worlds.transitions import Entries

_STEPS = 5000
_SURPRISE = 25


def reset(env: Any, seed: int | None = None) -> int:
    """The first state, from Gymnasium or from any version of the old gym."""
    takes_a_seed = "seed" in inspect.signature(getattr(env, "unwrapped", env).reset).parameters
    first = env.reset(seed=seed) if takes_a_seed and seed is not None else env.reset()
    return int(first[0] if isinstance(first, tuple) else first)


def _step(env: Any, action: int) -> tuple[int, float, bool | None, bool]:
    """The old gym has one flag for both kinds of ending. At the step limit, `terminated` is then unknown."""
    after, reward, done, *rest = env.step(action)
    if len(rest) == 2:
        return int(after), float(reward), bool(done), bool(rest[0])
    at_the_limit = "TimeLimit.truncated" in rest[0]
    return int(after), float(reward), None if at_the_limit else bool(done), at_the_limit


def check_behaviour(env: Any, inner: Any, name: str, entries: Entries, limit: int | None, start: Any) -> None:
    """Take random steps. Where the `inner` environment keeps its state in `s`, also try pairs that they would miss."""
    if getattr(inner, "fickle_passenger", False):  # too rare under random actions to count on seeing
        raise BatchqError(f"{name} does something that its table leaves out: its fickle passenger changes destination")
    outcomes: dict[int, dict[int, set[tuple]]] = defaultdict(lambda: defaultdict(set))
    columns = entries.state, entries.action, entries.next_state, entries.reward, entries.terminated
    for state, action, after, reward, terminated in zip(*(column.tolist() for column in columns), strict=True):
        outcomes[state][action] |= {(after, reward, terminated), (after, reward, None)}

    seen: dict[tuple[int, int], Counter[int]] = defaultdict(Counter)

    def begin(seed: int | None = None) -> int:
        state = reset(env, seed)
        if np.ndim(start) and not (0 <= state < len(start) and start[state] > 0):
            raise BatchqError(f"{name} starts in state {state}, which its start distribution leaves out: give start")
        return state

    def step(state: int, action: int, length: int) -> int | None:
        """The next state, or None if the episode is over."""
        after, reward, terminated, truncated = _step(env, action)
        if (after, reward, terminated) not in outcomes[state][action] or (truncated and length != limit):
            raise BatchqError(
                f"{name} does something that its table leaves out: action {action} in state {state} gave "
                f"state {after}, reward {reward}, terminated={terminated}, truncated={truncated}"
            )
        seen[state, action][after] += 1
        return None if terminated or truncated or after not in outcomes else after

    random, state, length = np.random.default_rng(0), begin(0), 0
    keeps_its_state = isinstance(own(inner, "s"), int | np.integer) and inner.s == state
    for draw in random.random(_STEPS).tolist() if state in outcomes else ():
        actions, length = list(outcomes[state]), length + 1
        after = step(state, actions[int(draw * len(actions))], length)
        state, length = (begin(), 0) if after is None else (after, length)

    if keeps_its_state:
        live = set(entries.next_state[~entries.terminated].tolist())
        pairs = [(state, action) for state, row in outcomes.items() if state in live for action in row]
        for index in random.permutation(len(pairs))[:_STEPS]:
            begin()
            inner.s, action = pairs[index]
            step(inner.s, action, 1)
    _check_frequencies(name, entries, seen)


def _check_frequencies(name: str, entries: Entries, seen: dict[tuple[int, int], Counter[int]]) -> None:
    """By Chernoff's bound, a true table fails for one successor with a probability below exp(-_SURPRISE)."""
    stated: dict[tuple[int, int, int], float] = defaultdict(float)
    for state, action, after, p in zip(*(column.tolist() for column in entries[:4]), strict=True):  # type: ignore[union-attr]
        stated[state, action, after] += p
    for (state, action, after), p in stated.items():
        counts = seen.get((state, action))
        if counts and p < 0.999:
            share = counts[after] / counts.total()
            divergence = sum(x * math.log(x / y) for x, y in ((share, p), (1 - share, 1 - p)) if x)
            if counts.total() * divergence > _SURPRISE:
                raise BatchqError(
                    f"{name} does not follow its table: action {action} in state {state} led to state {after} in "
                    f"{counts[after]} of {counts.total()} steps, and its probability is given as {p:.3g}"
                )
