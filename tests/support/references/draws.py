"""Random draws, made from the same raw words as batchq's."""

import math

import numpy as np

from batchq.step.threefry import threefry

INIT, ACT, UPDATE, REPLAN = 1, 2, 4, 6
BLOCKS_A_STREAM = 4096
LARGE_DRAW = 64


def hashed(key, low, high):
    """Two words for each counter, in one row."""
    counter = np.broadcast_arrays(np.array(low, np.uint32), np.array(high, np.uint32))
    return np.column_stack(threefry(key, counter)).ravel()


class Draws:
    """One stream of one step. Each draw takes the next word."""

    def __init__(self, key, time, stream):
        addresses = stream * BLOCKS_A_STREAM + np.arange(LARGE_DRAW)
        self.unused = iter(hashed(key, time, addresses))

    def new_key(self):
        return next(self.unused), next(self.unused)

    def words(self, count):
        if count > LARGE_DRAW:
            return hashed(self.new_key(), np.arange(count), 0)[:count]
        return np.array([next(self.unused) for _ in range(count)])

    def turns(self, count):
        """Fresh draws for each turn of a loop."""
        key = self.new_key()
        return [Draws(key, turn, stream=0) for turn in range(count)]

    def bernoulli(self, p):
        return int(next(self.unused)) < math.floor(p * 2**32)

    def integer(self, n):
        return int(next(self.unused)) * n // 2**32

    def one_of(self, options):
        return options[self.integer(len(options))]

    def uniform(self, shape=()):
        return (self.words(math.prod(shape)).reshape(shape) + 0.5) / 2**32

    def categorical(self, weights):
        edges = np.cumsum(weights)
        return int(np.searchsorted(edges, self.uniform() * edges[-1], side="right"))

    def normal(self, shape):
        """By Box and Muller's method."""
        radius = np.sqrt(-2 * np.log(self.uniform(shape)))
        angle = np.pi * (self.uniform(shape) - 0.5)
        return radius * np.sin(angle)

    def dirichlet(self, weights):
        """Along the last axis. Gamma(w) is Gamma(w + 1) * U^(1 / w), and a Dirichlet is gammas over their sum."""
        normals = self.normal((3, *weights.shape))
        uniforms = self.uniform((4, *weights.shape))
        gammas = uniforms[0] ** (1 / weights)
        for cell in np.ndindex(weights.shape):
            gammas[cell] *= gamma_variate(weights[cell] + 1, normals[:, *cell], uniforms[1:, *cell])
        return gammas / gammas.sum(axis=-1, keepdims=True)


def gamma_variate(shape, normals, uniforms):
    """Marsaglia and Tsang (2000). The attempts are read from the last, and the mode stands in if all fail."""
    d = shape - 1 / 3
    for x, u in zip(normals[::-1], uniforms[::-1], strict=True):
        v = (1 + x / math.sqrt(9 * d)) ** 3
        if v > 0 and math.log(u) < x**2 / 2 + d - d * v + d * math.log(v):
            return d * v
    return d
