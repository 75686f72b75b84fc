"""Refusing work that would not fit, before anything is allocated."""

import shutil
from pathlib import Path

from batchq.core.errors import BatchqError
from batchq.engines.limits import free_memory

_LESS = "use fewer seeds, cells or windows, or drop the tables with keep_q"


def amount(nbytes: float) -> str:
    """
    >>> amount(1536), amount(5 * 2**40)
    ('1.5 KiB', '5,120 GiB')
    """
    power = 1 + (nbytes >= 2**20) + (nbytes >= 2**30)
    size = nbytes / 1024**power
    return f"{size:,.{int(size < 100)}f} {'KMG'[power - 1]}iB"


def check_memory(runs: int, nbytes: int, advice: str = "") -> None:
    if nbytes > (free := free_memory()):
        raise BatchqError(
            f"this sweep of {runs:,} runs needs at least {amount(nbytes)} of memory, and {amount(free)} is free: "
            f"{advice}{_LESS}"
        )


def check_disk(runs: int, nbytes: int, path: Path) -> None:
    if nbytes > (free := shutil.disk_usage(path.parent).free):
        raise BatchqError(
            f"out: {runs:,} runs need {amount(nbytes)} of disk space, and {amount(free)} is free in {path.parent}: "
            f"make room, choose another disk, {_LESS}"
        )
