"""Neal's own three runs, replayed: batchq's step is handed the random numbers that R gave him."""

import csv
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from neal_spread import LECTURE

import batchq as bq
from batchq.step import step
from batchq.step.checked import CheckedWorld
from batchq.step.sampler import Sampler, Stream

EPSILON, SLIP = 0.1, 0.05


def r_words(count):
    """The Mersenne Twister's output after R's `set.seed(1)`."""
    x, scrambled = 1, []
    for _ in range(51 + 624):
        x = (69069 * x + 1) % 2**32
        scrambled.append(x)
    twister = np.random.MT19937()
    twister.state = {"bit_generator": "MT19937", "state": {"key": np.array(scrambled[51:], "uint32"), "pos": 624}}
    return twister.random_raw(count).astype("uint32")


def scripted(words):
    return Sampler(lambda start, stop: words[start:stop])


def replay(world, alpha, steps):
    learner = bq.learners.ExpectedSarsa(alpha=alpha, epsilon=EPSILON, gamma=0.95, ties="last")
    checked, rules = CheckedWorld(world), step.Rules(float, episodic=False)

    # We make every draw on every step, and he made only those he needed. So each of ours looks at the
    # word that he would use next, and we move on only if he did use it.
    def advance(words, run, at):
        act = jax.lax.dynamic_slice(words, (at,), (2,))
        at += 1 + (act[0] < EPSILON * 2.0**32)
        slip = jax.lax.dynamic_slice(words, (at,), (2,))
        at += 1 + (slip[0] < SLIP * 2.0**32)
        move = jnp.concatenate([slip, jax.lax.dynamic_slice(words, (at,), (10,))])
        chance = {Stream.ACT: scripted(act), Stream.WORLD: scripted(move), Stream.UPDATE: scripted(())}
        run, transition = step.step(checked, learner, rules, run, chance)
        return run, at + (transition.action != 1 if isinstance(world, bq.worlds.Track) else world.n_states)

    @jax.jit
    def whole_run(words):
        run = step.begin(checked, learner, rules, {Stream.START: scripted(words), Stream.INIT: scripted(())})
        return jax.lax.fori_loop(0, steps, lambda _, carry: advance(words, *carry), (run, 1))[0]

    return whole_run(r_words(steps * (world.n_states + 3)))


def test_the_generator_is_r_s():
    assert (r_words(2) / 2**32).round(4).tolist() == [0.2655, 0.3721]


@pytest.mark.parametrize("name", LECTURE)
def test_his_table_and_mean_reward_to_every_printed_digit(name, x64):
    world, alpha, steps, his_reward = LECTURE[name]
    with (Path(__file__).parent / "data/neal_tables.csv").open() as file:
        printed = [[cell for cell in row[2:] if cell] for row in csv.reader(file) if row[0] == name]

    run = replay(world, alpha, steps)

    assert [[f"{value:.2f}" for value in row] for row in np.asarray(run.memory.q)] == printed
    assert round(float(run.earned) / steps, 6) == his_reward
