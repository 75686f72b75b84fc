"""Running any function through the fused engine and through XLA, a run for each row of its arguments."""

import jax
import numpy as np

from batchq.engines.fused import cpu
from batchq.engines.fused.kernel import Target, lower_loop, trace_loop
from batchq.tracing import portable
from batchq.tracing.compiling import jit

HOST = cpu.Machine.host()
GENERIC = cpu.Machine(HOST.triple)


def loop_of(step, fixed, carry):
    one_run = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), (fixed, carry))

    def step_without_draws(data, fixed, carry, words):
        return step(fixed, carry)

    return trace_loop(step_without_draws, lambda *_: np.zeros(0, "uint32"), None, *one_run)


def fused(step, fixed, carry, steps=1, lanes=16, machine=HOST, **target):
    kernel = lower_loop(loop_of(step, fixed, carry), Target(lanes, **target))
    leaves, structure = jax.tree.flatten(carry)
    (after,) = cpu.compile_kernel(kernel, machine)(jax.tree.leaves(fixed), leaves, [steps])
    return jax.tree.unflatten(structure, after)


def by_xla(step, fixed, carry, steps=1):
    advance = jit(jax.vmap(portable.for_xla(step)))
    for _ in range(steps):
        carry = advance(fixed, carry)
    return carry


def assert_same_bits(ours, theirs):
    """One NaN is as good as another, but 0 is not -0."""
    for (path, x), y in zip(jax.tree.leaves_with_path(ours), map(np.asarray, jax.tree.leaves(theirs)), strict=True):
        np.testing.assert_array_equal(x, y, jax.tree_util.keystr(path), strict=True)
        if x.dtype.kind == "f":
            np.testing.assert_array_equal(np.signbit(x)[x == x], np.signbit(y)[x == x], jax.tree_util.keystr(path))


def check(function, *arguments, **options):
    """`function` of each row gives the same in the kernel as in XLA, where nothing has been rewritten."""
    padding = -len(arguments[0]) % 16
    arguments = [np.concatenate([x, x[np.arange(padding) % len(x)]]) for x in arguments]
    expected = jax.device_get(jit(jax.vmap(function))(*arguments))
    ours = fused(lambda fixed, _: function(*fixed), arguments, jax.tree.map(np.zeros_like, expected), **options)
    assert_same_bits(ours, expected)
