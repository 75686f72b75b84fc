"""The built-in learners, and their parts."""

from batchq.learners.double import DoubleQ
from batchq.learners.dyna import DynaQ
from batchq.learners.exploration import UCB, Boltzmann, EpsilonGreedy, Exploration, FixedPolicy
from batchq.learners.initial import RandomTable
from batchq.learners.model_based import InitialModel, ModelBased
from batchq.learners.multistep import NStepSarsa, QLambda, SarsaLambda
from batchq.learners.optimists import PSRL, RMax
from batchq.learners.td import ExpectedSarsa, QLearning, Sarsa, TDLearner
from batchq.learners.td0 import TD0

__all__ = [
    "PSRL",
    "TD0",
    "UCB",
    "Boltzmann",
    "DoubleQ",
    "DynaQ",
    "EpsilonGreedy",
    "ExpectedSarsa",
    "Exploration",
    "FixedPolicy",
    "InitialModel",
    "ModelBased",
    "NStepSarsa",
    "QLambda",
    "QLearning",
    "RMax",
    "RandomTable",
    "Sarsa",
    "SarsaLambda",
    "TDLearner",
]
