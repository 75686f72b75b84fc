"""The fused engine, as a sweep sees it."""

import math
from typing import Any

import jax
import numpy as np

from batchq.core.program import Inputs, Limit, Program
from batchq.core.step import Run
from batchq.engines.fused.cpu import Compiled, Machine
from batchq.engines.fused.kernel import Loop, Target


def loop_of(program: Program, lockstep: bool) -> Loop:
    """A program's step with its generator inline, and its array fields as constants."""

    def step(fixed: tuple[Inputs, Limit | None], run: Run) -> Run:
        inputs = fixed[0]._replace(arrays=program.inputs.arrays)
        return program.step(inputs, run, program.words(inputs, run.time))[0]

    def going(fixed: tuple[Inputs, Limit], run: Run) -> Any:
        return ~fixed[1].reached(run)

    time = program.shapes.time
    fixed = _fixed(jax.tree.map(np.asarray, program.inputs), Limit(time, time), lockstep)
    return Loop(step, None if lockstep else going, fixed, program.shapes)


def _fixed(inputs: Inputs, limit: Limit, lockstep: bool) -> tuple[Inputs, Limit | None]:
    return inputs._replace(arrays=()), None if lockstep else limit


class Fused:
    """Raises `Unsupported` if the step does not lower. `share` is how many runs each thread has to do."""

    name = "fused"
    largest_block = 4096

    def __init__(self, program: Program, lockstep: bool, share: int) -> None:
        self._machine, self._lockstep = Machine.host(), lockstep
        self.multiple = min(self._machine.lanes, 2 ** math.ceil(math.log2(share)))
        self._kernel = loop_of(program, lockstep).kernel(Target(self.multiple))

    def compile(self, inputs: Inputs, run: Run) -> None:
        self._compiled = Compiled(self._kernel, self.multiple, self._machine)

    def advance(self, inputs: Inputs, run: Run, limit: Limit, steps: int) -> Run:
        leaves, structure = jax.tree.flatten(run)
        fixed = jax.tree.leaves(_fixed(inputs, limit, self._lockstep))
        return jax.tree.unflatten(structure, self._compiled(fixed, leaves, steps))
