"""A Dirichlet draw for each state and action, from the same raw words as batchq's."""

import itertools
import math

import numpy as np

from references.draws import hashed


def uniforms(key, item, turn):
    return (hashed(np.array(key, np.uint32), [item], turn) + 0.5) / 2**32


def normal(key, item, turn):
    """By Box and Muller's method."""
    first, second = uniforms(key, item, turn)
    return math.sqrt(-2 * math.log(first)) * math.sin(math.pi * (second - 0.5))


def normals(key, shape):
    return np.reshape([normal(key, item, 0) for item in range(math.prod(shape))], shape)


def gamma_variate(key, item, shape):
    """Marsaglia and Tsang (2000). Below 1, Gamma(w) is Gamma(w + 1) * U^(1 / w)."""
    if shape == 0:
        return 0
    d = (shape + 1 if shape < 1 else shape) - 1 / 3
    for turn in itertools.count(0, 2):
        x, (u, boost) = normal(key, item, turn), uniforms(key, item, turn + 1)
        v = (1 + x / math.sqrt(9 * d)) ** 3
        if v > 0 and math.log(u) < x**2 / 2 + d - d * v + d * math.log(v):
            return d * v * (boost ** (1 / shape) if shape < 1 else 1)


def dirichlet(counts, seen, prior_visits, gamma_key, stick_key):
    """`counts` are (state, action, outcome), and the last outcome is an ending. `seen` orders the others."""
    n_outcomes = counts.shape[2]
    pairs = list(np.ndindex(counts.shape[:2]))
    for_each_outcome = prior_visits / n_outcomes if prior_visits / n_outcomes >= 1 / 28 else 0
    items = itertools.count()

    def variate(shape):
        return gamma_variate(gamma_key, next(items), shape)

    shares = [variate(0 if for_each_outcome else prior_visits) for _ in pairs]
    gammas = np.zeros(counts.shape)
    for pair in pairs:
        gammas[pair][-1] = variate(counts[pair][-1] + for_each_outcome)
    for transition in seen:
        gammas[transition] += variate(counts[transition])
    for transition in np.ndindex(gammas[..., :-1].shape):
        gammas[transition] += variate(for_each_outcome)

    for item, (pair, left) in enumerate(zip(pairs, shares, strict=True)):
        total, stick = gammas[pair].sum() + left, 0
        while left:  # each stick takes a Beta(1, prior_visits) part of what is left
            length, outcome = uniforms(stick_key, item, stick)
            rest = left * length ** (1 / prior_visits)
            rest = rest if rest >= 1e-6 * total else 0
            gammas[pair][int(outcome * n_outcomes)] += left - rest
            left, stick = rest, stick + 1
    return gammas / gammas.sum(axis=-1, keepdims=True)
