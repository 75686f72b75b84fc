"""The cores and the RAM that this process may use. A container or a SLURM job has less than its host."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

OWN_GROUPS = Path("/proc/self/cgroup")
"""Where Linux lists the control groups of this process."""
GROUPS = Path("/sys/fs/cgroup")
"""Where it keeps their limits."""

_MEMORY_FILES = [
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
]
"""For each version of control groups: the limit, the usage, and the prefix of the keys in memory.stat."""


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups("cpu"):
        quota_and_period = _words(group / "cpu.max")
        if not quota_and_period:
            quota_and_period = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        match quota_and_period:
            case [quota, period] if quota.isdigit():  # no limit is "max", or -1
                count = min(count, math.ceil(int(quota) / int(period)))
    return max(1, count)


def free_memory() -> int:
    """In bytes. Cached files count as free, since the system gives them up."""
    host = psutil.virtual_memory()
    free = host.available
    for group in _groups("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            limit = _text(group / limit_file).strip()
            if limit.isdigit() and int(limit) < host.total:
                usage = int(_text(group / usage_file).strip() or 0)
                used = max(0, usage - _cached_bytes(group, prefix))
                free = min(free, int(limit) - used)
    return max(0, free)


def _cached_bytes(group: Path, prefix: str) -> int:
    words = _words(group / "memory.stat")
    statistics = dict(zip(words[::2], words[1::2], strict=True))
    return sum(int(statistics.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of all above it, in both versions of control groups."""
    for line in _text(OWN_GROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # version 2 has one tree for all controllers
            root = GROUPS
        elif controller in controllers.split(","):
            root = GROUPS / controller
        else:
            continue
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            yield root / group


def _words(file: Path) -> list[str]:
    return _text(file).split()


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
