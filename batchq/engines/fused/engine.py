"""The fused engine, as a sweep sees it."""

import math
from abc import abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from batchq.engines.base import Advance, Engine
from batchq.engines.fused import cuda
from batchq.engines.fused.cpu import Machine, OnCpu
from batchq.engines.fused.kernel import Loop, Target
from batchq.engines.fused.launch import Launcher
from batchq.step.program import Inputs, Limit, Program
from batchq.step.sampler import blocks, in_order
from batchq.step.step import Run

LANES = 16  # beats 8 and 32, with AVX2 and with AVX-512


def loop_of(program: Program, lockstep: bool) -> Loop:
    """A program's step with its generator inline."""

    def step(arrays: tuple, fixed: tuple[Inputs, Limit | None], run: Run, words: Any) -> Run:
        return program.step(fixed[0]._replace(arrays=arrays), run, words)[0]

    def draw(fixed: tuple[Inputs, Limit | None], run: Run, ahead: Any) -> Any:
        parts = np.array_split(program.addresses, max(1, math.ceil(program.addresses.size / 4)))  # to fit in registers
        return jnp.concatenate([in_order(blocks(fixed[0].key, run.time + ahead, part)) for part in parts])

    def going(fixed: tuple[Inputs, Limit], run: Run) -> Any:
        return ~fixed[1].reached(run)

    time = program.shapes.time
    fixed = _fixed(jax.tree.map(np.asarray, program.inputs), Limit(time, time), lockstep)
    return Loop(step, draw, None if lockstep else going, fixed, program.shapes, program.inputs.arrays)


def _fixed(inputs: Inputs, limit: Limit, lockstep: bool) -> tuple[Inputs, Limit | None]:
    return inputs._replace(arrays=()), None if lockstep else limit


class _Fused(Engine):
    """Making one raises `Unsupported` if the step does not lower."""

    name = "fused"

    def __init__(self, program: Program, lockstep: bool, target: Target) -> None:
        self.multiple, self.kernel, self._lockstep = target.lanes, loop_of(program, lockstep).kernel(target), lockstep
        self.max_segments = 1 + 512 // sum(slot.size for slot in self.kernel.carried if not slot.table)
        paths = jax.tree.leaves_with_path(program.shapes)
        self._sums = [index for index, (path, _) in enumerate(paths) if path[0].name == "sums"]

    def home(self, device: Any) -> Any:
        return jax.local_devices(backend="cpu")[0]

    @abstractmethod
    def _launcher(self, device: Any) -> Launcher: ...

    def compile(self, inputs: Inputs, run: Run, device: Any) -> Advance:
        launcher = self._launcher(device)

        def advance(inputs: Inputs, run: Run, limit: Limit, segments: list[int]) -> list[Run]:
            leaves, structure = jax.tree.flatten(run)
            fixed = jax.tree.leaves(_fixed(inputs, limit, self._lockstep))
            return [jax.tree.unflatten(structure, after) for after in launcher(fixed, leaves, segments, self._sums)]

        return advance


class FusedOnCpu(_Fused):
    largest_block = 2048

    def __init__(self, program: Program, lockstep: bool, share: int) -> None:
        """Fewer runs to a thread than `LANES` get a narrower kernel, so that even they use every core."""
        self._machine = Machine.host()
        super().__init__(program, lockstep, Target(min(LANES, 2 ** math.ceil(math.log2(share)))))

    def _launcher(self, device: Any) -> Launcher:
        return OnCpu(self.kernel, self.multiple, self._machine)


class FusedOnCard(_Fused):
    largest_block = 2**20

    def __init__(self, program: Program, lockstep: bool, device: Any) -> None:
        super().__init__(program, lockstep, cuda.target(max(x.size for x in jax.tree.leaves(program.shapes))))
        self.block_bytes = cuda.Card(device.local_hardware_id).free_bytes() // 4  # JAX holds the rest of the card
        self.max_segments = min(self.max_segments, 8)

    def _launcher(self, device: Any) -> Launcher:
        return cuda.OnCard(self.kernel, cuda.Card(device.local_hardware_id))
