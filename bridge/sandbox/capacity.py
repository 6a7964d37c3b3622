"""How large the pool is: as configured, or else to fit the container or machine."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ..config.models import MB, Limits

# About what a process takes before its scripts have kept any data.
PROCESS_BYTES = 6 * MB
SANDBOXES_PER_CPU, FEWEST_SANDBOXES = 8, 48
RUNNING_PER_CPU = 4


@dataclass(frozen=True)
class Capacity:
    memory_bytes: int
    sandboxes: int
    running_scripts: int


def capacity(limits: Limits, root: Path = Path("/")) -> Capacity:
    cpus = cpu_count(root)
    memory = limits.sandbox_memory_bytes or memory_limit(root) // 2
    fitting = max(memory // (3 * PROCESS_BYTES), 2)
    sandboxes = limits.sandboxes or min(fitting, max(FEWEST_SANDBOXES, SANDBOXES_PER_CPU * cpus))
    return Capacity(memory, sandboxes, limits.running_scripts or RUNNING_PER_CPU * cpus)


def memory_limit(root: Path) -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")] if hasattr(os, "sysconf") else []
    for folder in cgroup_folders(root, "memory"):
        limits += numbers(folder / "memory.max") + numbers(folder / "memory.limit_in_bytes")
    return min(limits, default=0)


def cpu_count(root: Path) -> int:
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in cgroup_folders(root, "cpu"):
        version_1 = numbers(folder / "cpu.cfs_quota_us") + numbers(folder / "cpu.cfs_period_us")
        match numbers(folder / "cpu.max") or version_1:
            case [quota, period]:
                counts.append(math.ceil(quota / period))
    return min(counts)


def cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and all above it, in version 1 or 2. The lowest limit among them holds."""
    for line in read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controllers and controller)
            own = PurePosixPath(path.lstrip("/"))
            yield from (mount / folder for folder in (own, *own.parents))


def numbers(path: Path) -> list[int]:
    """`max` and -1, which stand for no limit, are left out."""
    return [int(word) for word in read(path).split() if word.isdigit()]


def read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text()
    return ""
