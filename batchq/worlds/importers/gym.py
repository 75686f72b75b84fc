"""A world from a Gymnasium environment's table of transitions."""

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from batchq.api.calls import Call
from batchq.api.errors import BatchqError
from batchq.api.fields import Axis, is_sequence
from batchq.worlds import transitions
from batchq.worlds.importers import gym_wrappers
from batchq.worlds.importers.family import Family
from batchq.worlds.importers.gym_check import check_behaviour, reset
from batchq.worlds.importers.numerals import as_bool
from batchq.worlds.tabular import Tabular, tabulate
from batchq.worlds.transitions import Entries

_FORM = "P[state][action] must be a list of (probability, next state, reward, terminated)"
_OWN_WORLD = "Write its rules as a bq.World: docs/worlds.md has an example"


def from_gymnasium(id: Any, **kwargs: Any) -> Any:
    """An environment that has a table `P`, with its start distribution, its step limit and its wrappers.

    The real environment is run for a few thousand steps, and refused if it does what its table does not say.

    Args:
        id: an id, an environment of Gymnasium or of the old gym, or a table `P[state][action]` by itself.
        kwargs: with an id, the environment's options, in which a list is an axis. Any source takes
            `max_episode_steps`, and `start`, which is a state or a probability for each.
    """
    if isinstance(id, str):
        return Call("worlds.from_gymnasium", (id,), kwargs).made(_by_id(id, kwargs))
    for name in kwargs.keys() - {"max_episode_steps", "start"}:
        raise BatchqError(f"{name} cannot change an environment that is made already: give its id, or remake it")
    if isinstance(id, Mapping | list | tuple):
        return _of_a_table(id, **kwargs)
    if not hasattr(id, "step"):
        raise BatchqError(f"from_gymnasium takes an id, an environment or its table P, got a {type(id).__name__}")
    return _of_an_environment(id, "its own settings", **kwargs)


def _by_id(id: str, options: dict[str, Any]) -> Any:
    try:
        import gymnasium
    except ImportError:
        raise BatchqError('from_gymnasium needs Gymnasium: pip install ".[gymnasium]"') from None
    options = {name: x for name, x in options.items() if name != "render_mode"}  # which changes no transition
    defaults = _defaults(gymnasium, id)
    start = None if "start" in defaults else options.pop("start", None)
    axes = {name: axis for name, x in options.items() if (axis := _axis(name, x, defaults.get(name))) is not None}

    def make(**cell: Any) -> Tabular:
        given = {name: _option(name, x, defaults.get(name)) for name, x in (options | cell).items()}
        try:
            env = gymnasium.make(id, **given)
        except (gymnasium.error.Error, TypeError, KeyError, ValueError, IndexError, AssertionError) as error:
            raise BatchqError(f"Gymnasium cannot make {id}: {error}") from None
        return _of_an_environment(env, given, start)

    return Family.of(make, axes) if axes else make()


def _defaults(gymnasium: Any, id: str) -> dict[str, Any]:
    """Of an environment's options, as far as they can be found. They show what kind of value each takes."""
    found: dict[str, Any] = {"max_episode_steps": 0}
    try:
        spec = gymnasium.spec(id)
        creator = spec.entry_point
        creator = gymnasium.envs.registration.load_env_creator(creator) if isinstance(creator, str) else creator
    except gymnasium.error.Error:  # making it will say why
        return found
    parameters = inspect.signature(creator).parameters.values()
    return found | {x.name: x.default for x in parameters if x.default is not x.empty} | spec.kwargs


def _axis(name: str, value: Any, default: Any) -> Axis | None:
    """A list is an axis, unless the option takes a list. Then a list of lists is."""
    if not isinstance(value, Axis) and not is_sequence(value):
        return None
    values = value.values if isinstance(value, Axis) else value
    values = _frozen(values)
    if isinstance(value, Axis) or isinstance(default, bool | int | float | str):
        return Axis(getattr(value, "name", None), values)
    is_nested = bool(values) and all(isinstance(item, tuple) for item in values)
    if name == "desc":  # a map is rows of text, or rows of characters
        is_nested = is_nested and any(len(row) > 1 for row in values[0])
    elif not isinstance(default, list | tuple) or any(map(is_sequence, default)):
        is_nested = False
    return Axis(None, values) if is_nested else None


def _frozen(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_frozen, value)) if is_sequence(value) else value


def _option(name: str, value: Any, default: Any) -> Any:
    """Python takes the text "no" for true, and a map of one row for a column."""
    if isinstance(default, bool):
        value = as_bool(value)
        if value not in (True, False):
            raise BatchqError(f"{name} must be true or false, got {value!r}")
    return value.split() if name == "desc" and isinstance(value, str) else value


def _of_an_environment(env: Any, options: Any, start: Any = None, max_episode_steps: int | None = None) -> Tabular:
    layers = gym_wrappers.layers(env)
    name = getattr(getattr(layers[-1], "spec", None), "id", type(layers[-1]).__name__)
    holder = next((layer for layer in layers if gym_wrappers.own(layer, "P") is not None), None)
    if holder is None:
        raise BatchqError(f"{name} has no table of transitions (P). {_OWN_WORLD}")
    limit, paid = gym_wrappers.effects(layers, holder)
    spaces = env.observation_space, env.action_space
    if not all(type(space).__name__ == "Discrete" and getattr(space, "start", 0) == 0 for space in spaces):
        raise BatchqError(f"{name} has states or actions that are not numbers from 0. {_OWN_WORLD}")

    n_states, n_actions = (int(space.n) for space in spaces)
    entries = _entries(holder.P, range(n_states), range(n_actions))
    distinct, which = np.unique(entries.reward, return_inverse=True)
    entries = entries._replace(reward=np.array([paid(reward) for reward in distinct.tolist()], float)[which])
    entries = transitions.checked(entries, n_states, n_actions)

    own_start = _start(env, layers, name) if start is None else None
    check_behaviour(env, layers[-1], name, entries, limit, own_start)
    origin = f"{name} with {options}" if options else f"gymnasium:{name}"
    fields: dict[str, Any] = {"max_episode_steps": max_episode_steps or limit, "origin": origin}
    return tabulate(entries, n_states, n_actions, own_start if start is None else start, **fields)


def _start(env: Any, layers: list[Any], name: str) -> Any:
    for layer in layers:
        for attribute in ("initial_state_distrib", "isd"):
            if (start := gym_wrappers.own(layer, attribute)) is not None:
                return start
    seen = {reset(env, seed) for seed in range(200)}
    if len(seen) > 1:
        raise BatchqError(f"{name} starts at random, and has no initial_state_distrib to say how: give start")
    return seen.pop()


def _of_a_table(table: Any, start: Any = None, max_episode_steps: int | None = None) -> Tabular:
    """Its states and actions may be numbers from 0, or any other keys."""
    try:
        rows = _keyed(table)
        actions = _in_order({action: None for row in rows.values() for action in _keyed(row)})
        outcomes = [x for row in rows.values() for listed in _keyed(row).values() for x in listed]
        states = _in_order(dict.fromkeys([*rows, *(_key(x[1]) for x in outcomes)]))
        strays = [x[1] for x in outcomes if _key(x[1]) not in rows and not (len(x) > 3 and x[3] in (True, 1))]
    except (TypeError, IndexError, KeyError):
        raise _bad_table() from None
    if strays:
        raise BatchqError(f"P leads to {strays[0]!r}, which is not one of its states, and is not terminated. {_FORM}")
    entries = transitions.checked(_entries(table, states, actions), len(states), len(actions))
    ends = transitions.absorbing(entries, len(states)) | ~entries.has_actions(len(states))

    fields: dict[str, Any] = {"max_episode_steps": max_episode_steps, "starts_anywhere": start is None}
    fields["origin"] = "a table P"
    if not (isinstance(states, range) and isinstance(actions, range)):
        fields["labels"] = tuple(map(str, states)), tuple(map(str, actions))
    if start is None:
        start = transitions.first_start(entries, ends)
    elif not isinstance(start, list | np.ndarray) and start in states:
        start = states.index(start)
    return tabulate(transitions.ending_at(entries, ends), len(states), len(actions), start, **fields)


def _in_order(keys: dict[Any, None]) -> Sequence[Any]:
    if not all(isinstance(key, int | np.integer) for key in keys):
        return list(keys)
    return range(len(keys)) if sorted(keys) == list(range(len(keys))) else sorted(keys)


def _keyed(items: Any) -> Mapping[Any, Any]:
    return {_key(key): item for key, item in items.items()} if isinstance(items, Mapping) else dict(enumerate(items))


def _key(key: Any) -> Any:
    """JSON turns the numbers among its keys into text."""
    return int(key) if isinstance(key, str) and re.fullmatch(r"0|-?[1-9][0-9]*", key) else key


def _entries(table: Any, states: Sequence[Any], actions: Sequence[Any]) -> Entries:
    """An action that the table leaves out of a state is forbidden there."""
    state_of, action_of = ({key: index for index, key in enumerate(keys)} for keys in (states, actions))
    try:
        listed = [
            (
                state_of[state],
                action_of[action],
                state_of[_key(after)],
                float(p),
                float(reward),
                bool(ended and ended[0]),
            )
            for state, row in _keyed(table).items()
            for action, outcomes in _keyed(row).items()
            for p, after, reward, *ended in outcomes
        ]
    except (TypeError, ValueError, KeyError):
        raise _bad_table() from None
    if not listed:
        raise _bad_table()
    return Entries(*map(np.array, zip(*listed, strict=True)))


def _bad_table() -> BatchqError:
    return BatchqError(f"{_FORM}, over the environment's states and actions. For arrays, use from_arrays")
