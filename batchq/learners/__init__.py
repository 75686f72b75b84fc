"""The built-in learners."""

from batchq.learners.td import ExpectedSarsa, QLearning, Sarsa, TDLearner

__all__ = ["ExpectedSarsa", "QLearning", "Sarsa", "TDLearner"]
