import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import Corridor, sampler, within
from hypothesis import given
from hypothesis import strategies as st

import batchq as bq
from batchq.step.sampler import Sampler, Stream
from batchq.step.threefry import threefry

N = 200_000
TOP = 2**32 - 1


def always(word):
    return Sampler(lambda start, stop: jnp.full(stop - start, word, jnp.uint32))


@pytest.mark.parametrize("arrays", [np, jnp])
@pytest.mark.parametrize(
    ("counter", "key", "answer"),
    [  # Random123's known answers for Threefry-2x32-13
        ((0, 0), (0, 0), (0x9D1C5EC6, 0x8BD50731)),
        ((TOP, TOP), (TOP, TOP), (0xFD36D048, 0x2D17272C)),
        ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xBA3E4725, 0xF27D669E)),
    ],
)
def test_known_answers(arrays, counter, key, answer):
    key, counter = (tuple(arrays.array([word], "uint32") for word in pair) for pair in (key, counter))
    assert tuple(int(word[0]) for word in threefry(key, counter)) == answer


def test_seeds_times_streams_and_draws_never_share_words(x64):
    places = [(seed, time, stream) for seed in (0, 1, 2**32, 2**63 - 1) for time in (0, 1, 2**32) for stream in Stream]
    words = np.concatenate([sampler(*place).words((6,)) for place in places])
    assert len(set(words.tolist())) == words.size


def test_neighbouring_seeds_are_uncorrelated_at_any_small_lag(x64):
    def uniforms(seed):
        return jax.vmap(lambda time: sampler(seed, time).uniform())(jnp.arange(N))

    a, b = uniforms(0), uniforms(1)
    assert within([np.corrcoef(a, np.roll(b, lag))[0, 1] for lag in range(-2, 3)], 0, N**-0.5)


@pytest.mark.parametrize("wide", [False, True])
def test_distributions(wide):
    with jax.enable_x64(wide):
        chance = sampler()
        draws = {
            (0.7, 0.3): chance.bernoulli(0.3, N),
            (0.2,) * 5: chance.integer(5, N),
            (0.25, 0, 0.75, 0): chance.categorical([1, 0, 3, 0], N),
            (0.1,) * 10: chance.uniform(N) * 10,
        }
        normal = np.asarray(chance.normal(N))
    for probabilities, drawn in draws.items():
        p = np.array(probabilities)
        assert within(np.bincount(np.asarray(drawn, int), minlength=p.size) / N, p, np.sqrt(p * (1 - p) / N))
    for z in (-3, -1, 0, 0.5, 2):
        p = (1 + math.erf(z / 2**0.5)) / 2
        assert within(np.mean(normal < z), p, math.sqrt(p * (1 - p) / N))


@given(st.integers(0, TOP), st.integers(1, 2**31 - 1))
def test_integer_uses_the_whole_word(word, n):
    assert always(word).integer(n) == word * n >> 32


@pytest.mark.parametrize("wide", [False, True])
def test_extreme_words(wide):
    with jax.enable_x64(wide):
        assert always(428).bernoulli(1e-7) and not always(430).bernoulli(1e-7)  # 1e-7 * 2**32 = 429.5
        for chance in (always(0), always(TOP)):
            assert chance.bernoulli(1.0) and not chance.bernoulli(0.0)
            assert 0 < chance.uniform() < 1
            assert np.isfinite(chance.normal())
            assert chance.categorical([0, 0.3, 0.3, 0]) in (1, 2)


def test_a_loop_gets_fresh_draws_in_each_iteration_however_nested():
    def outer(i, seen, chance):
        return chance.loop(3, lambda j, seen, chance: seen.at[i, j].set(chance.uniform()), seen)

    seen = jax.jit(lambda n: sampler().loop(n, outer, jnp.zeros((4, 3))))(4)
    assert np.unique(seen).size == 12
    assert sampler().loop(5, lambda total, chance: total + chance.bernoulli(1.0), 0) == 5


@pytest.mark.parametrize(
    "misuse",
    [
        lambda chance: jax.lax.fori_loop(0, 3, lambda i, x: x + chance.uniform(), 0.0),
        lambda chance: jax.lax.scan(lambda x, _: (x + chance.uniform(), None), 0.0, length=3)[0],
        lambda chance: jax.lax.cond(True, chance.uniform, lambda: 0.0),
        lambda chance: jax.vmap(lambda x: x + chance.uniform())(jnp.zeros(2))[0],
        lambda chance: jax.jit(lambda: chance.uniform())(),
        lambda chance: chance.loop(3, lambda x, fresh: x + chance.uniform(), 0.0),
    ],
)
def test_a_draw_inside_a_jax_loop_is_refused(misuse):
    class Looping(Corridor):
        def step(self, state, action, chance):
            return bq.Step(state, misuse(chance))

    with pytest.raises(bq.BatchqError, match=r"silently repeat.*chance\.loop"):
        bq.sweep(Looping(), bq.learners.QLearning(), seeds=1, steps=1)
