"""Whole populations of tabular reinforcement learners at once.

Start with `sweep`, which runs a learner from `batchq.learners` in a world from `batchq.worlds`, for many seeds and
settings. `batchq.stats` and `batchq.plot` read its result, and `solve` gives the exact values to compare it with.
"""

import importlib
from typing import TYPE_CHECKING, Any

from batchq import learners, schedules, worlds
from batchq.api.chance import Chance
from batchq.api.component import Component
from batchq.api.errors import BatchqError, Fault, RunWarning
from batchq.api.fields import Axis, Probability, Range
from batchq.api.learner import FixedPoint, Learner, Observation, Transition
from batchq.api.recorders import Snapshot, Sum
from batchq.api.world import Step, World
from batchq.learners import UCB, Boltzmann, FixedPolicy
from batchq.store.loading import load
from batchq.sweeps.check import check
from batchq.sweeps.estimate import estimate
from batchq.sweeps.exact_metrics import PolicyValue, QError, Regret
from batchq.sweeps.merge import merge
from batchq.sweeps.rollout import rollout
from batchq.sweeps.sweep import sweep
from batchq.worlds import WithMemory

if TYPE_CHECKING:
    from batchq import plot, stats
    from batchq.analysis.export import to_csv
    from batchq.analysis.replay import replay
    from batchq.analysis.report import report
    from batchq.exact.solve import best_reward_rate, solve
    from batchq.stats.evaluate import evaluate

# These need SciPy, xarray or matplotlib, which load when first used.
_MODULE_OF_LAZY_NAME = {
    "best_reward_rate": "exact.solve",
    "evaluate": "stats.evaluate",
    "solve": "exact.solve",
    "replay": "analysis.replay",
    "report": "analysis.report",
    "to_csv": "analysis.export",
}


def __getattr__(name: str) -> Any:
    if name in ("plot", "stats"):
        return importlib.import_module(f"batchq.{name}")
    if name not in _MODULE_OF_LAZY_NAME:
        raise AttributeError(f"module 'batchq' has no attribute {name!r}")
    module = importlib.import_module(f"batchq.{_MODULE_OF_LAZY_NAME[name]}")
    return getattr(module, name)


def __dir__() -> list[str]:
    return __all__


__all__ = [
    "UCB",
    "Axis",
    "BatchqError",
    "Boltzmann",
    "Chance",
    "Component",
    "Fault",
    "FixedPoint",
    "FixedPolicy",
    "Learner",
    "Observation",
    "PolicyValue",
    "Probability",
    "QError",
    "Range",
    "Regret",
    "RunWarning",
    "Snapshot",
    "Step",
    "Sum",
    "Transition",
    "WithMemory",
    "World",
    "best_reward_rate",
    "check",
    "estimate",
    "evaluate",
    "learners",
    "load",
    "merge",
    "plot",
    "replay",
    "report",
    "rollout",
    "schedules",
    "solve",
    "stats",
    "sweep",
    "to_csv",
    "worlds",
]
