"""`check`: what is wrong with a world, and what its author may not have meant."""

import numpy as np

from batchq.api.errors import BatchqError
from batchq.api.world import World
from batchq.learners import FixedPolicy, QLearning
from batchq.step.checked import CheckedWorld
from batchq.step.program import check_role
from batchq.sweeps.sweep import sweep

_SEEDS, _STEPS, _SMALL = 64, 2000, 10**5


class Findings(list[str]):
    """Sentences about a world that has no faults."""

    def __repr__(self) -> str:
        return "\n".join(self)


def check(world: World) -> Findings:
    """Try a world under random actions, and in every reachable state if it can be enumerated.

    The first fault is raised, with its cause. Otherwise the result says what the world can and cannot do.
    """
    from batchq.exact import search
    from batchq.exact.enumerator import NotEnumerable

    check_role(world, World)
    world = world.at({path: axis.values[0] for path, axis in world.axes().items()})
    checked = CheckedWorld(world)
    for kind, size in (("state", checked.n_states), ("action", checked.n_actions)):
        if size <= _SMALL and len(labels := getattr(world, f"{kind}_labels")) != size:
            raise BatchqError(f"{checked.name}.{kind}_labels has {len(labels)} names, for {size} {kind}s")

    seeds = max(1, min(_SEEDS, 10**7 // (checked.n_states * checked.n_actions)))
    result = sweep(world, QLearning(explore=FixedPolicy()), seeds=seeds, steps=_STEPS, device="cpu", progress=False)
    found = Findings([f"{checked.name} made {seeds * _STEPS:,} random steps with no fault."])
    if "episodes_run" not in result:
        found.append("It has no ending and no step limit, so it takes a budget of steps.")
    elif (result.episodes_run == result.truncations).all():
        found.append("No episode terminated in those steps.")
    if not result.q.any():
        found.append("Every reward in those steps was 0.")
    found.append(f"It runs on the {result.engine} engine: {result.engine_reason}.")

    try:
        model = search.model(world)
    except NotEnumerable as error:
        return Findings([*found, f"{error}."])
    found.append(f"It has an exact model of {model.size:,} states{', some hidden from the learner' * model.hidden}.")
    if (never := np.setdiff1d(np.arange(checked.n_states), model.observed)).size:
        found.append(f"{never.size:,} of its states cannot be reached, such as {never[:5].tolist()}.")
    return found
