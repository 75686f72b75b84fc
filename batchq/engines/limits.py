"""The cores and the memory that this process may use. A container or a SLURM job has less than its host."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
"""Where Linux lists the control groups of this process, and where it keeps their limits."""

_MEMORY_FILES = [("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")]


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups("cpu"):
        quota = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(quota) == 2 and quota[0].isdigit():  # no limit is "max", or -1
            count = min(count, math.ceil(int(quota[0]) / int(quota[1])))
    return max(1, count)


def free_memory() -> int:
    """In bytes. Cached files count as free, since the system gives them up."""
    free = psutil.virtual_memory().available
    for group in _groups("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            limit, usage = _words(group / limit_file), _words(group / usage_file)
            if limit and limit[0].isdigit() and int(limit[0]) < psutil.virtual_memory().total:
                words = _words(group / "memory.stat")
                statistics = dict(zip(words[::2], words[1::2], strict=True))
                cached = sum(int(statistics.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
                free = min(free, int(limit[0]) - max(0, sum(map(int, usage)) - cached))
    return max(0, free)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of all above it, in both versions of control groups."""
    for line in _text(OWN_GROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (GROUPS / (controllers and controller) / group for group in (own, *own.parents))


def _words(file: Path) -> list[str]:
    return _text(file).split()


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
