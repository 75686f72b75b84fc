"""Whole populations of tabular reinforcement learners at once."""

from batchq import learners, worlds
from batchq.core.chance import Chance
from batchq.core.component import Component
from batchq.core.errors import BatchqError, Fault
from batchq.core.fields import Axis, Probability, Range
from batchq.core.learner import Learner, Observation, Transition
from batchq.core.recorders import Snapshot, Sum
from batchq.core.rollout import rollout
from batchq.core.world import Step, World
from batchq.sweeps.store import load
from batchq.sweeps.sweep import sweep

__all__ = [
    "Axis",
    "BatchqError",
    "Chance",
    "Component",
    "Fault",
    "Learner",
    "Observation",
    "Probability",
    "Range",
    "Snapshot",
    "Step",
    "Sum",
    "Transition",
    "World",
    "learners",
    "load",
    "rollout",
    "sweep",
    "worlds",
]
