"""The limits of this process's cgroups, as SLURM, systemd and Docker set them on Linux.

A limit may be set on the process's cgroup or on any ancestor, and the lowest one applies.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def read_memory_limits() -> list[int]:
    file_names = "memory.max", "memory.high", "memory.limit_in_bytes"
    paths = [directory / name for directory in _iter_cgroup_directories("memory") for name in file_names]
    return [limit for path in paths for limit in _read_integers(path)]


def read_cpu_limits() -> list[int]:
    """Each CPU quota, in cores. cgroup v2 has the quota and its period in one file, and v1 in a file each."""
    limits = []
    for directory in _iter_cgroup_directories("cpu"):
        file_names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        match [number for name in file_names for number in _read_integers(directory / name)]:
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return limits


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Each membership line is `id:controllers:path`. cgroup v2 lists no controllers, and has one hierarchy for all."""
    for line in _read_text_or_empty(_MEMBERSHIP_FILE).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            process_group = Path(path.lstrip("/"))
            yield from (_CGROUP_ROOT / controllers / group for group in (process_group, *process_group.parents))


def _read_integers(path: Path) -> list[int]:
    """Skips `max` and -1, which both mean unlimited."""
    return [int(token) for token in _read_text_or_empty(path).split() if token.isdigit()]


def _read_text_or_empty(path: Path) -> str:
    with suppress(OSError):
        return path.read_text()
    return ""
