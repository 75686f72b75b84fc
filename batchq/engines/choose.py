"""Which engine runs a program."""

from typing import Any

from batchq.api.errors import BatchqError
from batchq.engines.base import Engine, Unsupported
from batchq.engines.scan import Scan, UnrolledScan
from batchq.step.program import Program

ENGINES = ("auto", "scan", "fused")


def choose(asked: str, program: Program, lockstep: bool, device: Any, share: int) -> tuple[Engine, str]:
    """An engine for devices like this one, and the reason for it. `share` is how many runs each thread has to do."""
    on_cpu = device.platform == "cpu"
    scan = Scan(program, lockstep) if on_cpu else UnrolledScan(program, lockstep, device)
    if asked == "scan":
        return scan, "asked for"
    if asked == "auto" and not on_cpu:
        return scan, "the fused engine's CUDA kernel has not yet been checked on a real card"
    from batchq.engines.fused.engine import FusedOnCard, FusedOnCpu  # here, because it loads LLVM

    try:
        fused = FusedOnCpu(program, lockstep, share) if on_cpu else FusedOnCard(program, lockstep, device)
    except Unsupported as error:
        reason = f"the step of {program.world.name} and {type(program.learner).__name__} does not lower: {error}"
        if asked == "fused":
            raise BatchqError(f"engine='fused': {reason}. Use engine='auto' or 'scan'") from None
        return scan, reason
    return fused, "asked for" if asked == "fused" else "the step lowers"
