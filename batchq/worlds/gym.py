"""A world from a Gymnasium environment's table of transitions."""

from typing import Any

import numpy as np

from batchq.core.calls import Call
from batchq.core.errors import BatchqError
from batchq.worlds.tabular import Entries, Tabular, tabulate

_CHECKED_STEPS = 5000


def from_gymnasium(id: Any, **kwargs: Any) -> Tabular:
    """Any environment with a `P` table, by its id or as an object, with its start distribution and step limit.

    The real environment is run for a few thousand random steps, and refused if it does what its table does not say.
    """
    try:
        import gymnasium
    except ImportError:
        raise BatchqError('from_gymnasium needs Gymnasium: pip install ".[gymnasium]"') from None
    try:
        env = gymnasium.make(id, **kwargs) if isinstance(id, str) else id
    except (gymnasium.error.Error, TypeError, KeyError) as error:
        raise BatchqError(f"Gymnasium cannot make {id}: {error}") from None
    name, table = env.spec.id if env.spec else type(env.unwrapped).__name__, getattr(env.unwrapped, "P", None)
    spaces: Any = env.observation_space, env.action_space
    if table is None or not all(isinstance(space, gymnasium.spaces.Discrete) and space.start == 0 for space in spaces):
        raise BatchqError(f"{name} has no table of transitions (P) over states and actions that count from 0")

    n_states, n_actions = (int(space.n) for space in spaces)
    listed = [(s, a, t, p, r, end) for s in range(n_states) for a in range(n_actions) for p, t, r, end in table[s][a]]
    kinds = (int, int, int, float, float, bool)
    entries = Entries(*(np.array(column, kind) for column, kind in zip(zip(*listed, strict=True), kinds, strict=True)))
    start = getattr(env.unwrapped, "initial_state_distrib", getattr(env.unwrapped, "isd", None))
    if start is None:
        seen = {int(env.reset(seed=seed)[0]) for seed in range(200)}
        if len(seen) > 1:
            raise BatchqError(f"{name} starts at random, and has no initial_state_distrib to say how")
        start = seen.pop()

    limit = env.spec.max_episode_steps if env.spec else None
    origin = (
        f"gymnasium:{name}" if isinstance(id, str) and not kwargs else f"{name} with {kwargs or 'its own settings'}"
    )
    world = tabulate(entries, n_states, n_actions, start, max_episode_steps=limit, origin=origin)
    _check_behaviour(env, name, {entry[:3] + entry[4:] for entry in listed if entry[3] > 0}, limit, n_actions)
    return world.remembering(Call("worlds.from_gymnasium", (id,), kwargs)) if isinstance(id, str) else world


def _check_behaviour(env: Any, name: str, possible: set[tuple], limit: int | None, n_actions: int) -> None:
    if getattr(env.unwrapped, "fickle_passenger", False):  # too rare under random actions to count on seeing
        raise BatchqError(f"{name} does something that its table leaves out: its fickle passenger changes destination")
    state, length = env.reset(seed=0)[0], 0
    for action in np.random.default_rng(0).integers(n_actions, size=_CHECKED_STEPS).tolist():
        after, reward, terminated, truncated, _ = env.step(action)
        length += 1
        if (state, action, after, reward, terminated) not in possible or (truncated and length != limit):
            raise BatchqError(
                f"{name} does something that its table leaves out: action {action} in state {state} gave "
                f"state {after}, reward {reward}, terminated={terminated}, truncated={truncated}"
            )
        state, length = (env.reset()[0], 0) if terminated or truncated else (after, length)
