"""What the wrappers of a Gymnasium environment do to its table. They are known by name, as the old gym's are."""

import inspect
from collections.abc import Callable
from typing import Any

from batchq.api.errors import BatchqError

_HARMLESS = {
    *("OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "Monitor"),
    *("RecordVideo", "RenderCollection", "HumanRendering", "StepAPICompatibility"),
}
_OF_REWARDS = {"TransformReward", "ClipReward"}


def own(layer: Any, name: str) -> Any:
    """An attribute of this very layer, or None. The old gym's wrappers pass on those of the layers within."""
    return None if inspect.getattr_static(layer, name, None) is None else getattr(layer, name)


def layers(env: Any) -> list[Any]:
    """The wrappers, from the outside in, and then the environment itself."""
    found = [env]
    while hasattr(inner := own(found[-1], "env"), "step") and not any(inner is layer for layer in found):
        found.append(inner)
    return found


def effects(layers: list[Any], holder: Any) -> tuple[int | None, Callable[[float], float]]:
    """The step limit, and what a reward of the `holder`'s table becomes. Any other effect is refused."""
    depth = next(index for index, layer in enumerate(layers) if layer is holder)
    limits = [layer._max_episode_steps for layer in layers if _kind(layer) == "TimeLimit"]
    for wrapper in layers[:depth]:
        if _kind(wrapper) not in {"TimeLimit", *_HARMLESS, *_OF_REWARDS}:
            raise BatchqError(
                f"the wrapper {type(wrapper).__name__} may change what the table says, and batchq does not know how. "
                "Leave it out, give it a table P of its own, or write the world as a bq.World. "
                "TimeLimit, TransformReward and ClipReward are understood"
            )
    shapers = [wrapper for wrapper in layers[:depth] if _kind(wrapper) in _OF_REWARDS]

    def paid(reward: float) -> float:
        for wrapper in reversed(shapers):
            refusal = BatchqError(f"the wrapper {type(wrapper).__name__} is not a function of the reward alone")
            try:
                shaped, again = float(wrapper.reward(reward)), float(wrapper.reward(reward))
            except AttributeError as error:  # it reads the state of an environment that has not been reset
                raise refusal from error
            if shaped != again:
                raise refusal
            reward = shaped
        return reward

    return min(filter(None, limits), default=None), paid


def _kind(layer: Any) -> str | None:
    """The name of one of the library's own wrappers. A user's subclass could do anything."""
    cls = type(layer)
    return cls.__name__ if cls.__module__.startswith(("gymnasium.wrappers", "gym.wrappers")) else None
