"""Initial tables."""

from typing import NamedTuple

import numpy as np

from references.draws import INIT


class RandomTable(NamedTuple):
    low: float
    high: float


def initial_table(run, given, shape):
    if isinstance(given, RandomTable):
        u = run.draws(0, INIT).uniform(shape)
        return (1 - u) * given.low + u * given.high
    return np.zeros(shape) + given
