"""The fused engine, as a sweep sees it."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from batchq.core.program import Inputs, Limit, Program
from batchq.core.sampler import blocks, in_order
from batchq.core.step import Run
from batchq.engines.fused.cpu import Compiled, Machine
from batchq.engines.fused.kernel import Loop, Target

LANES = 16  # beats 8 and 32, with AVX2 and with AVX-512


def loop_of(program: Program, lockstep: bool) -> Loop:
    """A program's step with its generator inline, and its array fields as constants."""

    def step(fixed: tuple[Inputs, Limit | None], run: Run, words: Any) -> Run:
        return program.step(fixed[0]._replace(arrays=program.inputs.arrays), run, words)[0]

    def draw(fixed: tuple[Inputs, Limit | None], run: Run, ahead: Any) -> Any:
        parts = np.array_split(program.addresses, max(1, math.ceil(program.addresses.size / 4)))  # to fit in registers
        return jnp.concatenate([in_order(blocks(fixed[0].key, run.time + ahead, part)) for part in parts])

    def going(fixed: tuple[Inputs, Limit], run: Run) -> Any:
        return ~fixed[1].reached(run)

    time = program.shapes.time
    fixed = _fixed(jax.tree.map(np.asarray, program.inputs), Limit(time, time), lockstep)
    return Loop(step, draw, None if lockstep else going, fixed, program.shapes)


def _fixed(inputs: Inputs, limit: Limit, lockstep: bool) -> tuple[Inputs, Limit | None]:
    return inputs._replace(arrays=()), None if lockstep else limit


class Fused:
    """Raises `Unsupported` if the step does not lower. `share` is how many runs each thread has to do."""

    name = "fused"
    largest_block = 2048

    def __init__(self, program: Program, lockstep: bool, share: int) -> None:
        self._machine, self._lockstep = Machine.host(), lockstep
        self.multiple = min(LANES, 2 ** math.ceil(math.log2(share)))
        self._kernel = loop_of(program, lockstep).kernel(Target(self.multiple))
        self._sums = [
            i for i, (path, _) in enumerate(jax.tree.leaves_with_path(program.shapes)) if path[0].name == "sums"
        ]
        self.most_legs = 1 + 512 // sum(slot.size for slot in self._kernel.carried if not slot.table)

    def compile(self, inputs: Inputs, run: Run) -> None:
        self._compiled = Compiled(self._kernel, self.multiple, self._machine)

    def advance(self, inputs: Inputs, run: Run, limit: Limit, legs: list[int]) -> list[Run]:
        leaves, structure = jax.tree.flatten(run)
        fixed = jax.tree.leaves(_fixed(inputs, limit, self._lockstep))
        return [jax.tree.unflatten(structure, after) for after in self._compiled(fixed, leaves, legs, self._sums)]
