"""Which engine runs a program."""

import jax

from batchq.core.errors import BatchqError
from batchq.core.program import Program
from batchq.engines.base import Engine, Unsupported
from batchq.engines.scan import Scan

ENGINES = ("auto", "scan", "fused")


def choose(asked: str, program: Program, lockstep: bool, share: int) -> tuple[Engine, str]:
    """An engine, and the reason for it. `share` is how many runs each thread has to do."""
    if asked == "scan":
        return Scan(program, lockstep), "asked for"
    if asked == "auto" and jax.default_backend() != "cpu":
        return Scan(program, lockstep), "the fused engine runs on the CPU"
    from batchq.engines.fused.engine import Fused  # here, because it loads LLVM

    try:
        return Fused(program, lockstep, share), "asked for" if asked == "fused" else "the step lowers"
    except Unsupported as error:
        reason = f"the step of {program.world.name} and {type(program.learner).__name__} does not lower: {error}"
        if asked == "fused":
            raise BatchqError(f"engine='fused': {reason}. Use engine='auto' or 'scan'") from None
        return Scan(program, lockstep), reason
