"""The built-in learners, and their parts."""

from batchq.learners.exploration import EpsilonGreedy, Exploration, FixedPolicy
from batchq.learners.initial import RandomTable
from batchq.learners.model_based import InitialModel, ModelBased
from batchq.learners.td import ExpectedSarsa, QLearning, Sarsa, TDLearner
from batchq.learners.td0 import TD0

__all__ = [
    "TD0",
    "EpsilonGreedy",
    "ExpectedSarsa",
    "Exploration",
    "FixedPolicy",
    "InitialModel",
    "ModelBased",
    "QLearning",
    "RandomTable",
    "Sarsa",
    "TDLearner",
]
