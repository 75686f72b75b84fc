"""Seeded random step functions, with wild indices, NaNs, stale reads and loops: the kernel must match XLA or refuse."""

import contextlib
import random
import types

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from lowered import GENERIC, HOST, assert_same_bits, by_xla, fused

from batchq.engines.base import Unsupported
from batchq.engines.fused import launch
from batchq.engines.fused.tables import PADDING

RUNS = 32
CANARY = 0x5A
LOOKUP = np.arange(40.0).reshape(8, 5)


def random_step(seed, depth=0):
    """Each statement draws its operands from every value so far, old versions of the table included."""

    def step(fixed, carry):
        draw = random.Random(seed)
        table, x, i = carry
        tables, xs, indices = [table], [x, fixed[0]], [i, fixed[1]]

        def number():
            return draw.choice(xs)

        def index():
            return draw.choice(indices)

        def some_table():
            return tables[-1] if draw.random() < 0.75 else draw.choice(tables)

        def inner():
            body = random_step(draw.random(), depth + 1)
            return lambda carry: body(fixed, carry)

        def nested(run):
            for pool, value in zip((tables, xs, indices), run((tables[-1], number(), index())), strict=True):
                pool.append(value)

        def loop(iterations, body):
            nested(lambda carry: lax.fori_loop(0, iterations, lambda _, carry: body(carry), carry))

        statements = [
            lambda: xs.append(some_table()[index(), index()]),
            lambda: xs.append(draw.choice([jnp.max, jnp.min, jnp.sum])(some_table()[index()])),
            lambda: xs.append(jnp.asarray(LOOKUP)[index(), index()]),
            lambda: xs.append(draw.choice([jnp.add, jnp.multiply, jnp.divide, jnp.maximum])(number(), number())),
            lambda: xs.append(number() * number() + number() / 7),
            lambda: indices.append(some_table()[index()].argmax().astype("int32")),
            lambda: indices.append(draw.choice([jnp.add, jnp.subtract, jnp.mod, jnp.floor_divide])(index(), index())),
            lambda: indices.append(number().astype("int32")),
            lambda: indices.append((index() + 1) % 5),
            lambda: tables.append(some_table().at[index(), index()].set(number())),
            lambda: tables.append(some_table().at[index(), index()].add(number())),
            lambda: tables.append(some_table().at[index()].set(some_table()[index()] + number())),
            lambda: tables.append(jnp.where(number() > 0, some_table(), some_table())),
        ]
        if depth < 1:
            statements += [
                lambda: nested(lambda carry: lax.cond(index() % 2 == 0, inner(), inner(), carry)),
                lambda: loop(index() % 3, inner()),
                lambda: loop(2, inner()),
            ]
        for _ in range(4 if depth else 14):
            draw.choice(statements)()
        return tables[-1], xs[-1], indices[-1]

    return step


@pytest.fixture
def canaries(monkeypatch):
    """Puts every array that the kernel may write between two walls, and checks the walls afterwards."""
    walls = []

    def zeros(shape, dtype):
        size = np.prod(shape, dtype=int) * np.dtype(dtype).itemsize
        buffer = np.full(size + 2**15, CANARY, np.uint8)
        walls.extend([buffer[: 2**14], buffer[-(2**14) :]])
        buffer[2**14 : -(2**14)] = 0
        return buffer[2**14 : -(2**14)].view(dtype).reshape(shape)

    monkeypatch.setattr(launch, "np", types.SimpleNamespace(**vars(np) | {"zeros": zeros}))
    yield
    assert walls and all((wall == CANARY).all() for wall in walls)


def arguments(seed, rows):
    generator = np.random.default_rng(seed)

    def floats(*shape):
        odd = generator.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e300], shape)
        return np.where(generator.random(shape) < 0.04, odd, generator.normal(size=shape) * 3)

    def integers():
        odd = generator.choice([-(2**31), 2**31 - 1, rows, rows + PADDING, -rows - 1, 10**6], RUNS)
        return np.where(generator.random(RUNS) < 0.2, odd, generator.integers(-1, 5, RUNS)).astype("int32")

    return (floats(RUNS), integers()), (floats(RUNS, rows, 3), floats(RUNS), integers())


TARGETS = [
    {"lanes": 16},
    {"lanes": 16, "machine": GENERIC},
    {"lanes": 2, "machine": HOST},
    {"lanes": 1, "runs_last": True},
]


@pytest.mark.parametrize("batch", range(len(TARGETS)))
@pytest.mark.slow
def test_random_steps(batch, canaries, x64):
    lowered = 0
    for seed in range(8 * batch, 8 * batch + 5):
        step = random_step(seed)
        fixed, carry = arguments(seed, rows=5 if seed % 4 == 0 else 200)
        with contextlib.suppress(Unsupported):
            ours = fused(step, fixed, carry, steps=5, **TARGETS[batch])
            assert_same_bits(ours, by_xla(step, fixed, carry, steps=5))
            lowered += 1
    assert lowered >= 3, "refusing everything would pass otherwise"
