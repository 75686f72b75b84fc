"""A 64-bit rollout that is compiled with little optimization. That halves its time, and leaves its bits alone."""

import functools

import jax

import batchq as bq

OPTIONS = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


@functools.cache
def xla_knows(option):
    try:
        jax.jit(lambda: 0, compiler_options={option: OPTIONS[option]})()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def quick_rollout(world, learner, seed, steps):
    options = {option: value for option, value in OPTIONS.items() if xla_knows(option)}
    rollout = jax.jit(functools.partial(bq.rollout, seed=seed, steps=steps), compiler_options=options)
    with jax.enable_x64(True):
        run = jax.device_get(rollout(world, learner))
    assert run.fault.code == 0
    return run
