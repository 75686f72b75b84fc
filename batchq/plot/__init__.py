"""Plots of a result. Each draws on `ax`, or on a new figure, and returns the axes."""

from batchq.plot.runs import curves, distribution
from batchq.plot.settings import heatmap, sensitivity, variance
from batchq.plot.tables import policy, q_table
from batchq.plot.trace import run

__all__ = ["curves", "distribution", "heatmap", "policy", "q_table", "run", "sensitivity", "variance"]
