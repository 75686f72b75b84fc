"""Inspecting a live Gymnasium environment: what its wrappers do, and whether it behaves as its table says.

All of this also works on the old gym, so nothing here imports either library.
"""

import inspect
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from batchq.api.errors import BatchqError
from batchq.worlds.transitions import Entries

Environment: TypeAlias = Any
"""An environment or a wrapper."""

_REWARD_WRAPPERS = {"TransformReward", "ClipReward"}
_KNOWN_WRAPPERS = _REWARD_WRAPPERS | {
    "TimeLimit",
    # These only check, record or render.
    "HumanRendering",
    "Monitor",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "StepAPICompatibility",
}
_TRIAL_STEPS = 5000
_MAX_LOG_LIKELIHOOD_RATIO = 25  # by Chernoff's bound, a true probability fails with a chance near exp(-25)


def own_attribute(layer: Environment, name: str) -> Any:
    """An attribute of this very layer, or None. The old gym's wrappers forward those of the layers within."""
    return None if inspect.getattr_static(layer, name, None) is None else getattr(layer, name)


def layers_of(env: Environment) -> list[Environment]:
    """The wrappers, from the outside in, and then the environment itself."""
    layers = [env]
    while True:
        inner = own_attribute(layers[-1], "env")
        if not hasattr(inner, "step") or any(inner is layer for layer in layers):
            return layers
        layers.append(inner)


def check_wrappers(wrappers: list[Environment]) -> None:
    for wrapper in wrappers:
        if _library_name(wrapper) not in _KNOWN_WRAPPERS:
            raise BatchqError(
                f"the wrapper {type(wrapper).__name__} may change what the table says, and batchq does not "
                "know how. Leave it out, give it a table P of its own, or write the world as a bq.World. "
                "TimeLimit, TransformReward and ClipReward are understood"
            )


def step_limit(layers: list[Environment]) -> int | None:
    limits = [layer._max_episode_steps for layer in layers if _library_name(layer) == "TimeLimit"]
    return min(filter(None, limits), default=None)


def wrapped_reward(wrappers: list[Environment], reward: float) -> float:
    """What a reward becomes on its way out through the wrappers."""
    for wrapper in reversed(wrappers):
        if _library_name(wrapper) in _REWARD_WRAPPERS:
            message = f"the wrapper {type(wrapper).__name__} is not a function of the reward alone"
            try:
                first, second = float(wrapper.reward(reward)), float(wrapper.reward(reward))
            except AttributeError as error:  # it reads the state of an environment that has not been reset
                raise BatchqError(message) from error
            if first != second:
                raise BatchqError(message)
            reward = first
    return reward


def _library_name(layer: Environment) -> str | None:
    """The name of one of the library's own wrappers. None for a user's subclass, which could do anything."""
    cls = type(layer)
    return cls.__name__ if cls.__module__.startswith(("gymnasium.wrappers", "gym.wrappers")) else None


def reset(env: Environment, seed: int | None = None) -> int:
    """The first state, from Gymnasium or from any version of the old gym."""
    inner: Environment = getattr(env, "unwrapped", env)
    takes_a_seed = "seed" in inspect.signature(inner.reset).parameters
    first = env.reset(seed=seed) if takes_a_seed and seed is not None else env.reset()
    return int(first[0] if isinstance(first, tuple) else first)


def _step(env: Environment, action: int) -> tuple[int, float, bool | None, bool]:
    """The next state, the reward, `terminated` and `truncated`.

    The old gym has one flag for both kinds of ending. At the step limit, `terminated` is then unknown: None.
    """
    next_state, reward, done, *rest = env.step(action)
    if len(rest) == 2:
        return int(next_state), float(reward), bool(done), bool(rest[0])
    truncated = "TimeLimit.truncated" in rest[0]
    return int(next_state), float(reward), None if truncated else bool(done), truncated


def check_behaviour(env: Environment, name: str, entries: Entries, start: Any) -> None:
    """Run the environment, and refuse it if it does not follow its table or its `start` distribution."""
    layers = layers_of(env)
    inner = layers[-1]
    if getattr(inner, "fickle_passenger", False):  # too rare under random actions to count on seeing
        raise BatchqError(f"{name} does something that its table leaves out: its fickle passenger changes destination")
    trial = _Trial(env, name, entries, step_limit(layers), start)
    random = np.random.default_rng(0)
    state = trial.reset(seed=0)
    can_set_state = isinstance(own_attribute(inner, "s"), int | np.integer) and inner.s == state
    trial.walk(state, random)
    if can_set_state:
        trial.try_pairs(inner, random)
    trial.check_frequencies()


class _Trial:
    """Takes steps in a real environment, and compares each with the table."""

    def __init__(self, env: Environment, name: str, entries: Entries, limit: int | None, start: Any) -> None:
        self._env, self._name, self._entries, self._limit, self._start = env, name, entries, limit, start
        self._counts: dict[tuple[int, int], Counter[int]] = defaultdict(Counter)
        """How often each state and action has led to each next state."""
        self._possible: dict[int, dict[int, set[tuple]]] = defaultdict(lambda: defaultdict(set))
        """[state][action]: each (next state, reward, terminated) that `_step` may give."""
        rows = _rows(entries.state, entries.action, entries.next_state, entries.reward, entries.terminated)
        for state, action, next_state, reward, terminated in rows:
            self._possible[state][action] |= {(next_state, reward, terminated), (next_state, reward, None)}

    def reset(self, seed: int | None = None) -> int:
        state = reset(self._env, seed)
        is_distribution = np.ndim(self._start) > 0
        if is_distribution and not (0 <= state < len(self._start) and self._start[state] > 0):
            raise BatchqError(
                f"{self._name} starts in state {state}, which its start distribution leaves out: give start"
            )
        return state

    def walk(self, state: int, random: np.random.Generator) -> None:
        """Take random actions, in one episode after another."""
        if state not in self._possible:
            return
        length = 0
        for draw in random.random(_TRIAL_STEPS).tolist():
            actions = list(self._possible[state])
            length += 1
            next_state = self._checked_step(state, actions[int(draw * len(actions))], length)
            if next_state is None:
                next_state = self.reset()
                length = 0
            state = next_state

    def try_pairs(self, inner: Environment, random: np.random.Generator) -> None:
        """Set the state `inner.s` directly, to try pairs of state and action that a walk would miss."""
        entered = set(self._entries.next_state[~self._entries.terminated].tolist())
        states = [state for state in self._possible if state in entered]
        pairs = [(state, action) for state in states for action in self._possible[state]]
        for index in random.permutation(len(pairs))[:_TRIAL_STEPS]:
            self.reset()
            inner.s, action = pairs[index]
            self._checked_step(inner.s, action, length=1)

    def _checked_step(self, state: int, action: int, length: int) -> int | None:
        """The next state, or None if the episode is over."""
        next_state, reward, terminated, truncated = _step(self._env, action)
        is_possible = (next_state, reward, terminated) in self._possible[state][action]
        if not is_possible or (truncated and length != self._limit):
            raise BatchqError(
                f"{self._name} does something that its table leaves out: action {action} in state {state} "
                f"gave state {next_state}, reward {reward}, terminated={terminated}, truncated={truncated}"
            )
        self._counts[state, action][next_state] += 1
        return None if terminated or truncated or next_state not in self._possible else next_state

    def check_frequencies(self) -> None:
        """Compare how often each next state came with its probability, by a likelihood ratio test."""
        entries = self._entries
        stated: dict[tuple[int, int, int], float] = defaultdict(float)
        rows = _rows(entries.state, entries.action, entries.next_state, entries.probability)
        for state, action, next_state, probability in rows:
            stated[state, action, next_state] += probability

        for (state, action, next_state), probability in stated.items():
            counts = self._counts.get((state, action))
            if not counts or probability >= 0.999:
                continue
            hits, total = counts[next_state], counts.total()
            if total * _kl_divergence(hits / total, probability) > _MAX_LOG_LIKELIHOOD_RATIO:
                raise BatchqError(
                    f"{self._name} does not follow its table: action {action} in state {state} led to state "
                    f"{next_state} in {hits} of {total} steps, "
                    f"and its probability is given as {probability:.3g}"
                )


def _rows(*columns: np.ndarray) -> Iterator[tuple]:
    return zip(*(column.tolist() for column in columns), strict=True)


def _kl_divergence(p: float, q: float) -> float:
    """Between two Bernoulli distributions."""
    return sum(x * math.log(x / y) for x, y in ((p, q), (1 - p, 1 - q)) if x)
