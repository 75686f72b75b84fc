"""Statistics of a result. Runs are paired by seed, and none is dropped in silence.

`metric` is a variable's name, or any DataArray with one number for each run.
"""

from batchq.stats.choosing import Best, best, compare, seeds_needed
from batchq.stats.describing import policies, summary, variance, worst
from batchq.stats.intervals import Interval, bootstrap_interval, seeds_for_tolerance, tolerance_interval
from batchq.stats.scores import scores, troubles

__all__ = [
    "Best",
    "Interval",
    "best",
    "bootstrap_interval",
    "compare",
    "policies",
    "scores",
    "seeds_for_tolerance",
    "seeds_needed",
    "summary",
    "tolerance_interval",
    "troubles",
    "variance",
    "worst",
]
