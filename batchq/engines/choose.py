"""Which engine runs a program."""

import jax

from batchq.api.errors import BatchqError
from batchq.engines.base import Engine, Unsupported
from batchq.engines.scan import Scan, UnrolledScan
from batchq.step.program import Program

ENGINES = ("auto", "scan", "fused")


def choose(asked: str, program: Program, lockstep: bool, device: jax.Device, runs_a_thread: int) -> tuple[Engine, str]:
    """An engine for devices like this one, and the reason for it."""
    on_cpu = device.platform == "cpu"
    scan = Scan(program, lockstep) if on_cpu else UnrolledScan(program, lockstep, device)
    if asked == "scan":
        return scan, "asked for"
    if asked == "auto" and not on_cpu:
        return scan, "the fused engine's CUDA kernel has not yet been checked on a real GPU"

    from batchq.engines.fused.engine import FusedOnCpu, FusedOnGpu  # here, because it loads LLVM

    fused: Engine
    try:
        if on_cpu:
            fused = FusedOnCpu.lower(program, lockstep, runs_a_thread)
        else:
            fused = FusedOnGpu.lower(program, lockstep, device)
    except Unsupported as error:
        learner = type(program.learner).__name__
        reason = f"the step of {program.world.name} and {learner} does not lower: {error}"
        if asked == "fused":
            raise BatchqError(f"engine='fused': {reason}. Use engine='auto' or 'scan'") from None
        return scan, reason
    return fused, "asked for" if asked == "fused" else "the step lowers"
